"""From the keys of a problem to the Log that reads its recorded data."""

import glob
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
from npe2storm.problem.schema import READING_KEYS, Data, DisturbanceKeys, Input, ProblemFile, StateVariable
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Region

if TYPE_CHECKING:
    from npe2storm.data.logs.reader import Log

RUN = "(run)"  # the column that numbers a list of runs


def build_log(
    keys: ProblemFile, folder: Path, domain: Grid, actions: Actions | None, regions: tuple[Region, ...]
) -> "Log | None":
    data = keys.data
    if not data.given("file", "table", "x"):
        return None
    from npe2storm.data.logs.reader import Log  # a simulator can do without polars

    own = {name: entry.column or name for name, entry in (keys.state | keys.inputs).items()}
    own |= {name: entry.column or name for name, entry in keys.disturbances.items()}
    disturbances = {own[name]: entry.named(name) for name, entry in keys.disturbances.items()}
    if len(disturbances) < len(keys.disturbances) or any(own[name] in disturbances for name in keys.inputs):
        raise InputError("a disturbance reads the column of an input or of another; give it its own")
    recalls = recalls_of(keys.state, keys.inputs, keys.disturbances)
    columns = tuple(recall.column for recall in recalls)
    if all(recall.clock for recall in recalls):
        raise InputError("the state has only clocks; add a variable that is read from the log")
    for recall, count in Counter(recalls).items():
        if count > 1 and recall.clock:
            raise InputError(f"two state variables have the clock {recall.clock!r}; remove one")
        if count > 1:
            raise InputError(
                f"two state variables read the column {recall.column!r}; give one another column, a lag or "
                "a memory"
            )
    if data.action is not None and keys.inputs:
        raise InputError("action has no effect under [inputs], which name their own columns; remove it")
    settings = data.model_dump(include=set(READING_KEYS))
    if data.x is not None:
        in_u = (*keys.inputs, *keys.disturbances)
        sources: tuple[Any, ...] = (_columns_of_arrays(data, _in_arrays(keys), in_u),)
        settings |= {"episode": RUN} if RUN in sources[0] else {}
    elif data.table is not None:
        sources = tuple(data.table) if isinstance(data.table, list | tuple) else (data.table,)
    else:
        sources = tuple(
            dict.fromkeys(path.resolve() for name in data.file for path in _matching(name, folder))
        )
    return Log(
        sources,
        domain,
        recalls,
        actions,
        input_columns=tuple(own[name] for name in keys.inputs),
        disturbances=disturbances,
        action=None if data.action is None else str(data.action) if data.x is None else "action",
        next=_next(data.next, len(columns)),
        missing=_missing(keys, own | dict(zip(keys.state, columns))),
        regions=regions,
        **settings,
    )


def recalls_of(
    state: Mapping[str, StateVariable],
    inputs: Mapping[str, Input],
    disturbances: Mapping[str, DisturbanceKeys],
) -> tuple[Recall, ...]:
    own = {
        name: entry.column or name for table in (state, inputs, disturbances) for name, entry in table.items()
    }
    input_columns, recalls = [own[name] for name in inputs], []
    for name, variable in state.items():
        if not (variable.lag or variable.memory):
            recalls.append(Recall("", clock=variable.clock) if variable.clock else Recall(own[name]))
            continue
        column = own.get(own[name], own[name])  # it may name a variable or an input in place of its column
        number = input_columns.index(column) if column in input_columns else None
        lag = variable.lag or int(number is not None)  # the present input is yet to be chosen
        recalls.append(Recall(column, lag, variable.memory, input=number))
    return tuple(recalls)


def _in_arrays(keys: ProblemFile) -> tuple[str, ...]:
    """The variables that `x` has columns for. A copy or a mean of another needs none, unless x has it."""
    names = tuple(
        name
        for name, variable in keys.state.items()
        if not (variable.clock or ((variable.lag or variable.memory) and variable.column))
    )
    x = keys.data.x
    return tuple(keys.state) if getattr(x, "shape", ())[1:] == (len(keys.state),) else names


def _next(names: tuple[str, ...] | None, variables: int) -> tuple[str, ...] | None:
    if names and len(names) == 1 and "{}" in names[0]:
        names *= variables
    if names and (len(names) != variables or "{}" in names):
        raise InputError(f'next must be a pattern such as "{{}}_new", or a list of {variables} columns')
    return names


def _missing(keys: ProblemFile, columns: dict[str, str]) -> dict[str, tuple[float | str, ...]]:
    """The codes of each column. `columns` are those of the variables and inputs, by name."""
    given = keys.data.missing
    if not isinstance(given, dict):  # a sensor's 0 may be missing where an input's is a level
        levels = {name: entry.choices for name, entry in keys.inputs.items()}
        levels |= {name: entry.values or () for name, entry in keys.disturbances.items()}
        given = {name: [code for code in given if code not in levels.get(name, ())] for name in columns}
    for name in given:
        if name not in (*columns, *columns.values()):
            raise InputError(f"missing: {name!r} is no variable or input; {suggest(name, columns)}")
    return {columns.get(name, name): tuple(codes) for name, codes in given.items() if codes}


def _matching(name: Any, folder: Path) -> list[Path]:
    if not isinstance(name, str | Path) or "\0" in str(name):
        raise InputError(f"file must be a name in quotes, not {name!r}")
    pattern = Path(name).expanduser()
    if (folder / pattern).exists():
        return [folder / pattern]
    found = sorted(glob.glob(str(pattern), root_dir=folder))  # noqa: PTH207 (the pattern may be absolute)
    return [folder / match for match in found or [str(pattern)]]


def _columns_of_arrays(data: Data, names: tuple[str, ...], inputs: tuple[str, ...]) -> dict[str, Any]:
    from npe2storm.data.logs.sources import index_columns

    if (data.u is None) == bool(inputs):
        raise InputError(
            "u and [inputs] go together, and u ends with any [disturbances]; give both or neither"
        )
    if _is_list_of_runs(data.x, len(names)):
        indices = [index_columns(run) for run in data.x]
        columns = {
            name: np.concatenate([each[name] for each in indices])
            for name in indices[0]
            if all(name in each for each in indices)
        }
        data, columns[RUN] = _joined_runs(data)
    else:
        columns = index_columns(data.x)
    columns |= {} if data.action is None else {"action": data.action}
    for key, headers in (("x", names), ("x_next", [f"{name}_next" for name in names]), ("u", inputs)):
        if (given := getattr(data, key)) is not None:
            array = _array(given, key)
            array = array[:, None] if array.ndim == 1 else array
            if array.shape[1:] != (len(headers),):
                raise InputError(
                    f"{key} has shape {array.shape}; it needs shape (n, {len(headers)})"
                    + ", or to be a list of runs" * (key == "x")
                )
            columns |= dict(zip(headers, array.T))
    return columns


def _array(given: Any, key: str) -> Any:
    try:
        has_mask = np.ma.isMaskedArray(given) or (
            isinstance(given, list) and any(map(np.ma.is_masked, given))
        )
        return np.ma.asarray(given) if has_mask else np.asarray(given)
    except ValueError:
        raise InputError(f"{key} has rows of different lengths; give one value for each variable") from None


def _is_list_of_runs(x: Any, variables: int) -> bool:
    """A list of rows is one run."""
    if getattr(x, "ndim", 0) == 3:
        return len(x) > 0
    if not (isinstance(x, list | tuple) or getattr(x, "dtype", None) == np.dtype(object)) or not len(x):
        return False
    depth = _array(x[0], "x").ndim
    return depth > 1 or (depth == variables == 1 and any(np.size(run) > 1 for run in x))


def _joined_runs(data: Data) -> tuple[Data, Any]:
    """With the runs end to end; and the number of each row's run."""
    lengths = [len(np.atleast_1d(_array(run, "x"))) for run in data.x]
    joined = {}
    for key in data.given("x", "x_next", "u", "action"):
        given = getattr(data, key)
        runs = [np.atleast_1d(_array(run, key)) for run in given] if np.iterable(given) else []
        if len(runs) != len(lengths):
            raise InputError(f"x is a list of {len(lengths)} runs, so {key} must be one too")
        for number, (run, length) in enumerate(zip(runs, lengths)):
            if key in ("u", "action") and data.x_next is None and len(run) == length - 1:
                # No action is needed in the last state, so any will do.
                filler = run[-1:] if len(run) else next((other[:1] for other in runs if len(other)), run)
                runs[number] = np.ma.concatenate([run, filler]) if len(run) else filler
            elif len(run) != length:
                raise InputError(f"run {number} has {length} rows in x, but {len(run)} in {key}")
        filled = [run.reshape(len(run), -1) for run in runs if len(run)]
        if len({run.shape[1] for run in filled}) != 1:
            raise InputError(f"the runs of {key} must have rows, and the same number of columns")
        joined[key] = np.ma.concatenate(filled)
    return data.model_copy(update=joined), np.repeat(np.arange(len(lengths)), lengths)

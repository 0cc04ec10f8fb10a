"""Checking and converting any interval or ordinary model, taken as it is."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.crosscheck import CrossCheck, CrossCheckEngine, EngineChoice, import_storm
from npe2storm.errors import InputError
from npe2storm.formats import changes_on_writing, format_of, read_model, write_model, writer
from npe2storm.formats.common import NotFlat
from npe2storm.formats.prism_annotations import reward_files
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.evaluate import evaluate, model_labels
from npe2storm.pctl.parser import MAX_CHARACTERS, Property, parse, parse_file
from npe2storm.pctl.syntax import Probability, labels_of, require_checkable, subformulas
from npe2storm.runtime.staging import staged

Constants = Mapping[str, float]
_STAND_IN = 1e-30  # exported abstractions have it in place of a lower bound of 0


@dataclass(frozen=True, eq=False)
class Checked:
    """One property's result, with an entry per state."""

    text: str
    name: str | None
    lower: Floats | None  # None for a threshold or Boolean property
    upper: Floats | None
    holds: Bools | None  # None for a query
    # policy[step, state] is the position of an action among the state's own; the last step applies from
    # then on. Only if asked for, for Pmax and Pmin on a model with several actions.
    policy: Ints | None
    iterations: int
    error: float  # how far an unbounded query's bounds may lie outside the model's exact values


@dataclass(frozen=True, eq=False)
class CheckResult:
    model: IntervalMDP
    results: tuple[Checked, ...]
    cross_check: CrossCheck
    remarks: tuple[str, ...]

    @property
    def holds(self) -> bool:
        """Whether every threshold property is shown to hold in every initial state."""
        return all(result.holds is None or result.holds[self.model.initial].all() for result in self.results)

    def as_json(self) -> dict[str, Any]:
        results = []
        for result in self.results:
            arrays = {
                "lower": result.lower,
                "upper": result.upper,
                "holds": result.holds,
                "policy": result.policy,
            }
            results.append(
                {"property": result.text, "name": result.name}
                | {key: array.tolist() for key, array in arrays.items() if array is not None}
                | {"iterations": result.iterations, "error": result.error}
            )
        return {
            "initial": self.model.initial.tolist(),
            "results": results,
            "cross_check": asdict(self.cross_check),
            "remarks": self.remarks,
        }


def check(
    model: IntervalMDP | Path | str,
    properties: str | Iterable[str] = (),
    props: Path | str | None = None,
    engine: EngineChoice = "both",
    constants: Constants | None = None,
    policies: bool = False,
) -> CheckResult:
    """Checks `properties`, and then those in the file `props`, in every state. `constants` gives values
    to undefined constants of the properties and of a PRISM program."""
    parsed = _read_properties([properties] if isinstance(properties, str) else properties, props, constants)
    model, file = (model, None) if isinstance(model, IntervalMDP) else _load(Path(model), constants)
    for entry in parsed:
        try:
            require_checkable(entry.formula, model_labels(model), model.several_actions)
        except InputError as error:
            raise InputError(f"{entry.text[:200]}: {error}") from None
    solver = CrossCheckEngine(model, file, engine, policies=policies)
    results, remarks = [], []
    for entry in parsed:
        bounds = evaluate(entry.formula, model, solver)
        lower, upper = (None, None) if bounds.truth else (bounds.lower, bounds.upper)
        holds, possibly = bounds.truth or (None, None)
        results.append(
            Checked(
                entry.text, entry.name, lower, upper, holds, bounds.policy, bounds.iterations, bounds.error
            )
        )
        if undecided := np.count_nonzero(holds != possibly):
            remarks.append(
                f"{entry.text}: in {undecided} states a value is too near its threshold to decide; "
                "there the property is not shown to hold."
            )
    return CheckResult(model, tuple(results), solver.summary(), (*remarks, *_cautions(model, parsed)))


def load_model(path: Path | str, constants: Constants | None = None) -> IntervalMDP:
    """From DRN, UMB, PRISM's explicit files or a PRISM program, by suffix."""
    return _load(Path(path), constants)[0]


def convert(
    model: IntervalMDP | Path | str, output: Path | str, constants: Constants | None = None
) -> list[Path]:
    """Writes the model in the format of `output`'s suffix, whole or not at all, and returns the files."""
    output = Path(output)
    if not isinstance(model, IntervalMDP):
        require_output(output, Path(model))
        model = load_model(model, constants)
    with staged(output.parent, partial(_refuse_old_rewards, output)) as scratch:
        written = [output.with_name(file.name) for file in write_model(model, scratch / output.name)]
    for change in changes_on_writing(model, output):
        logging.getLogger("npe2storm").warning(change)
    return written


def _refuse_old_rewards(output: Path, written: list[str]) -> list[str]:
    """They would pass for the new model's."""
    for file in chain.from_iterable(reward_files(output) if format_of(output) == ".tra" else ()):
        if file and file.name not in written:
            raise InputError(f"{file} holds another model's rewards; remove it, or choose another name")
    return []


def require_output(output: Path, source: Path) -> None:
    """Refuses, before any work, an output that has no known format or would replace its source."""
    writer(output)
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the model itself; choose another name")


def to_stormpy(model: IntervalMDP) -> Any:
    """The model as a stormpy sparse model, with the same states, labels and actions."""
    return _storm("a stormpy model").to_stormpy(model)


def from_stormpy(model: Any) -> IntervalMDP:
    """From a stormpy sparse MDP or chain, with or without intervals."""
    return _storm("a stormpy model").from_stormpy(model)


def _storm(purpose: str) -> ModuleType:
    if not (storm := import_storm()):
        raise InputError(f"{purpose} needs stormpy, which is not installed")
    return storm


def _load(path: Path, constants: Constants | None) -> tuple[IntervalMDP, Path | None]:
    """The model, and the file if Storm should read it for itself."""
    try:
        return read_model(path), path
    except NotFlat as error:
        _storm(f"{error}; such a program")
    from npe2storm.engines.storm_builder import build

    return build(path, constants or {}), None


def _read_properties(
    texts: Iterable[str], file: Path | str | None, constants: Constants | None
) -> list[Property]:
    parsed = []
    try:
        for number, text in enumerate(texts, 1):
            place = f"property {number}"
            parsed.append(Property(text, parse(text, constants)))
        if file:
            place = str(file)
            with Path(file).open(encoding="utf-8-sig") as stream:
                parsed += parse_file(stream.read(MAX_CHARACTERS + 1), constants)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: this is not UTF-8 text; save it as such") from None
    if not parsed:
        where = f"{file} has no property" if file else "there is nothing to check"
        raise InputError(f"""{where}; give one such as 'Pmax=? [ F<=10 "goal" ]'""")
    return parsed


def _cautions(model: IntervalMDP, properties: list[Property]) -> Iterable[str]:
    """Where plain PCTL on an exported abstraction says less than one might think."""
    if not np.any(model.labels.get("unknown")):
        return
    formulas = [entry.formula for entry in properties]
    if any("unknown" not in labels_of(formula) for formula in formulas):
        yield (
            'The model has a label "unknown" that a property ignores. If that state stands for missing '
            "knowledge, as in an exported abstraction, the values need not bound the real system; "
            "the exported property files account for it."
        )
    parts = (part for formula in formulas for part in subformulas(formula))
    if any(isinstance(part, Probability) and part.path.last is None for part in parts) and (
        _STAND_IN in model.lower
    ):
        yield "Lower bounds of 1e-30 are taken as they are, not as 0, which can matter without a step bound."

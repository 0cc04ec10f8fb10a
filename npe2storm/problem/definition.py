"""A validated problem."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from npe2storm.arrays import Floats
from npe2storm.data.environment import Environment
from npe2storm.data.equations import Equations, unclipped
from npe2storm.data.feedback import Feedback
from npe2storm.data.simulator import Simulator
from npe2storm.data.transitions import FEWEST_PAIRS, Actions, Disturbance, Transitions
from npe2storm.data.usercode import UserCode
from npe2storm.errors import InputError
from npe2storm.pctl.automaton import Progression
from npe2storm.pctl.evaluate import reward_of
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import (
    Expectation,
    Formula,
    PathProbability,
    asks_for_a_policy,
    is_query,
    names_no_policy,
    require_checkable,
    subformulas,
)
from npe2storm.problem.rewards import build_reward
from npe2storm.problem.schema import (
    EPISODES,
    LOG_KEYS,
    MAX_CELLS,
    MAX_SAMPLES,
    Assumptions,
    Estimator,
    Lipschitz,
    PolicyKeys,
    ProblemFile,
)
from npe2storm.solvers.forward.objective import Scene
from npe2storm.space.boundaries import settle_boundaries
from npe2storm.space.grid import Grid, shape_text
from npe2storm.space.initial import initial_box
from npe2storm.space.regions import Region
from npe2storm.space.rewards import StepReward
from npe2storm.space.starts import SeenStarts, StartLaw
from npe2storm.space.states import BUILT_IN_LABELS, TERMINATED, StateSpace, state_space
from npe2storm.space.whole_steps import with_values_found

if TYPE_CHECKING:
    from npe2storm.data.logs.reader import Log

MAX_SLOTS = 2 * MAX_CELLS  # the cells, and the pieces of space around them


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Build one with `load_problem` or `make_problem`."""

    name: str
    path: Path | None  # of the problem file
    folder: Path  # that the files it names are relative to
    keys: ProblemFile  # as written, with defaults
    domain: Grid  # the state ranges as a single cell
    regions: dict[str, Region]
    initial: tuple[Floats, Floats] | None  # a box's lowest and highest corner; None: all cells
    properties: dict[str, Property]
    actions: Actions | None  # None: found in the data
    simulator: Simulator | None
    log: "Log | None"
    law_source: Any  # a UserCode, the law itself if it came from Python, or None
    estimator: Estimator
    lipschitz: Lipschitz
    assumptions: Assumptions
    rebuild: Callable[[dict[str, Any]], "Problem"]  # from other keys, in the same place
    starts: StartLaw | None = None  # if the question is about the average; `initial` then encloses them
    environment: Environment | None = None
    controller: Feedback | None = None
    equations: Equations | None = None
    is_closed: bool = False  # whether all properties are about the controller

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {', '.join(self.names)}; {len(self.properties)} properties>"

    @property
    def source(self) -> str:
        """What messages call it."""
        return str(self.path or self.name)

    @property
    def names(self) -> tuple[str, ...]:
        return self.domain.names

    @property
    def lo(self) -> Floats:
        return self.domain.lo

    @property
    def hi(self) -> Floats:
        return self.domain.hi

    @property
    def scene(self) -> Scene:
        """What runs need of it."""
        box, controller = initial_box(self.domain, self.initial), self.controller if self.is_closed else None
        return Scene(self.domain, self.regions, box, self.starts, controller)

    @property
    def formulas(self) -> list[Formula]:
        return [entry.formula for entry in self.properties.values()]

    @property
    def start(self) -> Floats | None:
        """The initial state, if the initial set is one point."""
        is_point = self.initial is not None and np.array_equal(*self.initial)
        return initial_box(self.domain, self.initial)[0] if is_point else None

    @property
    def has_one_start(self) -> bool:
        """Whether all runs start alike, so that counting them answers for the initial set."""
        return self.start is not None or bool(self.starts or self.environment) or self.starts_as_recorded

    @property
    def starts_as_recorded(self) -> bool:
        return self.keys.initial == EPISODES

    def starting_at(self, points: Floats) -> "Problem":
        """Once it is known where episodes start."""
        starts = SeenStarts(self.domain, points)
        return replace(self, starts=starts, initial=starts.box)

    @property
    def given_cells(self) -> tuple[int, ...]:
        """0 where they are left to the product."""
        return tuple(variable.cells or len(variable.values or ()) for variable in self.keys.state.values())

    @property
    def cells(self) -> tuple[int, ...] | None:
        """None where some are left to the product."""
        counts = self.given_cells
        return counts if all(counts) else None

    @property
    def samples(self) -> int:
        """To draw from the simulator: per action, or in all under [inputs]."""
        return self.checked_samples(self.keys.data.samples)

    @property
    def calls(self) -> int:
        """Of the simulator, in all."""
        actions = self.actions or Actions.named()
        return self.samples * (1 if actions.pooled or self.environment else len(actions))

    def checked_samples(self, n: int | None) -> int:
        actions = self.actions or Actions.named()
        with located(self.source, "data.samples"):
            if n is None:
                raise InputError("is missing; say how many transitions to draw, as in samples = 20000")
            if n < (fewest := max(FEWEST_PAIRS, len(actions) * actions.pooled)):
                raise InputError(f"{n} samples are too few; draw at least {fewest}, and better thousands")
            if n * (1 if actions.pooled or self.environment else len(actions)) > MAX_SAMPLES:
                raise InputError(f"the limit is {MAX_SAMPLES:,} samples over all actions; draw fewer")
        return n

    @property
    def seed(self) -> int:
        return self.keys.data.seed

    @property
    def cache(self) -> Path | None:
        name = self.keys.data.cache
        return None if name is None else self.folder / Path(str(name)).expanduser()

    @property
    def law(self) -> Any:
        return self.law_source.load() if isinstance(self.law_source, UserCode) else self.law_source

    @property
    def guesses(self) -> tuple[tuple | None, ...]:
        """The steps of a closed loop do not show their inputs, unless they were recorded."""
        return self.equations.guesses if self.equations and (self.log or not self.is_closed) else ()

    @property
    def disturbances(self) -> tuple[Disturbance, ...]:
        return tuple(entry.named(name) for name, entry in self.keys.disturbances.items())

    @property
    def reading(self) -> tuple[tuple[str, str], ...]:
        """The keys, besides the state's, that say what recorded data mean, and not how they are spelt.
        The samples' history has `every`."""
        meant = set(LOG_KEYS) - {"decimal", "encoding", "sheet", "time_format", "every"}
        given = {key: getattr(self.keys.data, key) for key in self.keys.data.given(*meant)}
        if not isinstance(given.get("action", ""), str):  # the column itself
            del given["action"]
        for name, entry in (self.keys.inputs | self.keys.disturbances).items():
            given[f"the column of {name}"] = entry.column or name
        return tuple((key, json.dumps(given[key], ensure_ascii=False)) for key in sorted(given))

    @property
    def shield(self) -> PolicyKeys | None:
        return self.keys.policy if self.keys.policy.given("slack", "prefer") else None

    def rewards(self, data: Transitions | None = None) -> dict[str, StepReward]:
        actions, found = self.actions if data is None else data.actions, {}
        for name, keys in self.keys.rewards.items():
            with located(self.source, f"rewards.{name}"):
                found[name] = build_reward(
                    keys,
                    self.domain,
                    self.regions,
                    actions,
                    self.disturbances,
                    data,
                    self.controller if self.is_closed else None,
                )
        # An episode that has terminated earns nothing.
        return {name: each.widened(0) for name, each in found.items()} if self.environment else found

    @cached_property
    def shapes(self) -> list[Region]:
        """The sets that no cell should straddle."""
        return [*self.regions.values(), *(jump for each in self.rewards().values() for jump in each.jumps)]

    @property
    def files(self) -> list[Path]:
        """Every file that belongs to the problem."""
        code = [self.simulator.function if self.simulator else None, self.law_source]
        code += [self.controller and self.controller.code, self.environment and self.environment.source]
        found = [self.path, self.cache, *(self.log.sources if self.log else ())]
        found += [part.path for part in code if isinstance(part, UserCode)]
        found += [getattr(each, "file", None) for each in (self.equations.noises if self.equations else ())]
        return [path for path in found if isinstance(path, Path)]

    def grid(self, cells: tuple[int, ...] | None = None) -> Grid:
        """With the regions' edges as further lines. `cells` overrides the problem's counts."""
        with located(self.source, "state"):
            if (cells := cells or self.cells) is None:
                raise InputError("give each variable its cells, as in x = { range = [0, 1], cells = 20 }")
            _require_size(cells)
            axes = []
            for i, (axis, count) in enumerate(zip(self.domain.axes, cells)):
                cuts = [cut for region in self.shapes for cut in region.cuts(i)]
                axes.append(axis.divided(count, cuts))
                if not (np.diff(axes[-1].lines) > 0).all():
                    raise InputError(f"the cells of {axis.name} are too narrow to tell apart; use fewer")
            _require_size(tuple(axis.cells for axis in axes))
        return Grid(tuple(axes))

    def space(self, cells: tuple[int, ...] | None = None, data: Transitions | None = None) -> StateSpace:
        """The `data` show which values have positive probability, where `<` and `<=` differ."""
        grid, known = self.grid(cells), [np.zeros(0)] * len(self.names)
        if data is not None:
            grid, known = Grid(tuple(map(with_values_found, grid.axes, data.x.T, data.y.T))), list(data.y.T)
        if self.equations and self.estimator.method != "adaptive":  # a proof takes nothing from what was seen
            grid = self.grid(cells)
            for index, expression in enumerate(filter(None, self.equations.expressions)):
                cuts = [cut for shape in self.shapes for cut in shape.cuts(index)]
                ends = [*cuts, self.lo[index], self.hi[index]]
                known[index] = np.array(unclipped(expression)[1] if self.equations.is_spread(index) else ends)
        if self.initial is not None:  # a start is sure to occur
            known = [
                np.r_[column, lo] if lo == hi else column for column, lo, hi in zip(known, *self.initial)
            ]
        space = state_space(settle_boundaries(grid, self.shapes, known), self.regions, self.initial)
        return replace(space, rewards=self.rewards(data))

    def changed(self, **tables: Mapping[str, Any] | str | None) -> "Problem":
        """A copy with some keys changed, as in `changed(data={"samples": 500})`. None removes a key, or a
        whole table."""
        keys = self.keys.as_given()
        for table, changes in tables.items():
            if changes is None and table in ProblemFile.model_fields:
                keys.pop(table, None)
                continue
            if not isinstance(changes, Mapping):  # such as initial = "episodes"
                keys[table] = changes
                continue
            merged = {**(old if isinstance(old := keys.get(table), dict) else {}), **changes}
            keys[table] = {key: value for key, value in merged.items() if value is not None}
        return self.rebuild(keys)

    def check_properties(self, several_actions: bool, is_log: bool = False) -> None:
        """A log needs no policy to be named: it shows how it fared as it was run."""
        for name, entry in self.properties.items():
            totals = [part for part in subformulas(entry.formula) if isinstance(part, Expectation)]
            as_run = self.controller or (is_log and (self.starts_as_recorded or not totals))
            needs_policy = several_actions and not (as_run and names_no_policy(entry.formula))
            with located(self.source, f"properties.{name}"):
                require_checkable(entry.formula, [*self.regions, *built_in_labels(self.keys)], needs_policy)
                for part in subformulas(entry.formula):
                    if isinstance(part, PathProbability):
                        Progression(part.path)  # which refuses what no finite part of a run decides
                for part in totals:
                    reward = reward_of(part, self.keys.rewards)
                    if part.kind == "I" and self.rewards()[reward].depends_on_action:
                        raise InputError(
                            f"I=k takes a reward of the state alone, and {reward} reads more; ask for C<=k"
                        )

    def check_shield(self, several_actions: bool) -> None:
        if self.shield and not (several_actions and any(map(asks_for_a_policy, self.formulas))):
            raise InputError(
                f"{self.source}: policy: has no effect without several actions and a Pmax or Pmin property; "
                "add those, or remove it"
            )


def built_in_labels(keys: ProblemFile) -> list[str]:
    return [*BUILT_IN_LABELS, *[TERMINATED] * (keys.data.environment is not None)]


def asks_as_run(entry: Property) -> bool:
    """Where there is a choice, such a property asks how a log fared as it was run."""
    return is_query(entry.formula) and names_no_policy(entry.formula)


@contextmanager
def located(source: str, key: str) -> Iterator[None]:
    """Puts the file and the key before the message of an error within."""
    try:
        yield
    except ValidationError as errors:
        # A misspelt key also leaves one missing, and the misspelling is the better message.
        error = min(errors.errors(), key=lambda error: error["type"] == "missing")
        path = key + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
        raise InputError(": ".join(filter(None, [source, path.lstrip("."), _explain(error)]))) from None
    except InputError as error:
        raise InputError(f"{source}: {key}: {error}") from error.__cause__


def _explain(error: Mapping[str, Any]) -> str:
    found = repr(error["input"])[:60]
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing":
            return "is missing; add it"
        case "too_short":
            return "is empty; give at least one entry"
        case "too_long":
            return f"has more than the limit of {error['ctx']['max_length']:,} entries"
        case "model_type" | "dict_type":
            return f"expected a table of keys, written {{ key = value, ... }}, not {found}"
    return f"{error['msg'].removeprefix('Input ')}, not {found}"


def _require_size(cells: tuple[int, ...]) -> None:
    if prod(cells) > MAX_CELLS or prod(count + 2 for count in cells) > MAX_SLOTS:
        d = len(cells)
        fitting = int(min(MAX_CELLS ** (1 / d), MAX_SLOTS ** (1 / d) - 2))
        raise InputError(
            f"a grid of {shape_text(cells)} cells is beyond the limit; "
            f"in {d} dimension{'s' * (d > 1)} that is about {fitting:,} cells per axis"
            + "; or leave out the cells, for bounds from the initial set"
            * (d > 4)
        )

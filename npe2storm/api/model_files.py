"""An abstraction's interval model, and its files."""

import logging
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from npe2storm.abstraction.assembly import assemble
from npe2storm.abstraction.layout import Allowed, Layout, ModelStates
from npe2storm.abstraction.on_model import Exported
from npe2storm.abstraction.protocol import Abstraction, Guarantee
from npe2storm.abstraction.rows import SMALLEST_BOUND
from npe2storm.api.log_answering import for_the_model
from npe2storm.api.tracked_model import PlainSolver, evaluator_of, foreseen_copies, tracked
from npe2storm.errors import InputError, suggest
from npe2storm.formats import MODULES, write_model
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.export import property_files
from npe2storm.pctl.names import reward_structure
from npe2storm.pctl.syntax import Operator, horizon, subformulas
from npe2storm.problem import Problem
from npe2storm.space.grid import shape_text
from npe2storm.space.states import StateSpace

# By default, landing states may bring a model to so many transitions, and to so many times the steps of
# its properties. Building it and Storm's check then take a few seconds each.
BUDGET, CHECKED_WORK = 3_000_000, 24_000_000
MOST_WORK = 15_000_000  # transitions times levels of the disturbances, which take about 20 seconds
STORM_STEPS = 100  # that Storm may spend on an unbounded query, however large the model
MOST_AS_TEXT = 500_000  # transitions; the two text files then take about 50 MB

log = logging.getLogger("npe2storm")


def plan_model(
    problem: Problem, space: StateSpace, abstraction: Abstraction, most: int, needed: bool
) -> Layout | None:
    """None if it would have more transitions than `most` and the problem's budget, unless it is `needed`."""
    wanted = problem.keys.model
    affordable = min(_default_budget(problem), MOST_WORK // abstraction.levels)
    budget = affordable if wanted.transitions is None else wanted.transitions
    most = max(most, wanted.transitions or 0)
    copies = foreseen_copies(for_the_model(problem, abstraction.supported.shape[1] > 1), space)
    budget, limit = (int(each / copies) for each in (min(budget, most), most))
    layout = abstraction.layout(Allowed(budget, limit, wanted.landing, wanted.actions))
    size = f"{layout.states.count:,} states and about {float(f'{layout.transitions:.2g}'):,.0f} transitions"
    size += f", in about {copies:.2g} copies to follow its formulas" * (copies > 1)
    if layout.transitions <= most:
        log.info("The interval model will have %s.", size)
        return layout
    if needed:
        # Both the rows and their lengths grow with the number of cells, but a coarser grid prunes less.
        shape = layout.states.space.grid.shape
        shrink = 0.8 * (most / layout.transitions) ** (0.5 / len(shape))
        raise InputError(
            f"{problem.source}: state: the interval model would have {size}, and the limit is {most:,}; "
            f"{shape_text(max(1, int(cells * shrink)) for cells in shape)} cells should fit"
        )
    log.info("The interval model would have %s, over the limit of %s: it is not built.", size, f"{most:,}")
    return None


def _default_budget(problem: Problem) -> int:
    formulas = {part for entry in problem.properties.values() for part in subformulas(entry.formula)}
    horizons = (horizon(part) for part in formulas if isinstance(part, Operator))
    steps = sum(STORM_STEPS if each is None else each for each in horizons)
    return min(BUDGET, CHECKED_WORK // max(steps, 1))


def build_model(
    layout: Layout,
    abstraction: Abstraction,
    actions: tuple[str, ...],
    executor: Executor,
    spool: Path | None = None,
) -> IntervalMDP:
    header = _header(layout, abstraction.guarantee)
    return assemble(layout.states, actions, layout.rows(executor), header, layout.kept, spool)


def default_files(transitions: int, format: str | None) -> tuple[str, ...]:
    """The model files of a run. Storm checks the first."""
    if format is None:
        return ("model.umb", "model.drn", "model.prism") if transitions <= MOST_AS_TEXT else ("model.umb",)
    formats, format = [suffix[1:] for suffix in MODULES], format.lower().lstrip(".")
    if format not in formats:
        raise InputError(f"there is no model format {format!r}; {suggest(format, formats)}")
    return (f"model.{format}",)


def follow_paths(problem: Problem, states: ModelStates, model: IntervalMDP, most: int) -> Exported:
    most = max(most, problem.keys.model.transitions or 0)
    exported = tracked(for_the_model(problem, model.several_actions), PlainSolver(model, states), most)
    if not len(exported.states.copied):
        return exported
    comment = (
        f"{model.comment}\nStates {states.count} to {exported.states.count - 1} are copies, for "
        "runs that have come further in a formula. An original stands for a run that starts there."
    )
    return replace(exported, model=replace(exported.model, comment=comment))


def write_exports(
    problem: Problem, exported: Exported, folder: Path, files: tuple[str, ...], props: tuple[str, str]
) -> Exported:
    """Write the model and the property files for Storm and PRISM. Returns it as written, with labels for
    the nested operators too."""
    model, states = exported.model, exported.states
    evaluator = evaluator_of(states.space, PlainSolver(exported.plain, exported.plain_states))
    formulas = {name: entry.formula for name, entry in for_the_model(problem, model.several_actions).items()}
    ends = {key: {name: model.labels[name] for name in names} for key, names in exported.ends.items()}
    texts = property_files(formulas, evaluator, model.several_actions, files, props, ends)
    if texts.labels:
        handed_down = {name: cells[states.owner] for name, cells in texts.labels.items()}
        model = replace(model, labels=model.labels | handed_down)
    for file in files:
        write_model(model, folder / file)
    for name, text in zip(props, (texts.storm, texts.prism)):
        (folder / name).write_text(text, encoding="utf-8")
    return replace(exported, model=model)


def _header(layout: Layout, guarantee: Guarantee) -> str:
    states, space = layout.states, layout.states.space
    first, last = space.n_cells, space.unknown - 1
    outside = f"State {first} is" if first == last else f"States {first} to {last} are"
    lines = [
        f"Written by npe2storm. Guarantee: {guarantee.kind}. {guarantee.statement}",
        f"States 0 to {first - 1} are the cells of a {shape_text(space.grid.shape)} grid, in row-major "
        f"order.",
        f'{outside} "outside": the run has left the state ranges. It moves on to "unknown".',
        f'State {space.unknown} is "unknown": the data say nothing of the run, so any label may or may not '
        f"hold.",
    ]
    if states.landing is not None:
        lines += [
            f"States {space.n_states} to {states.count - 1} are the landing states of a "
            f"{shape_text(states.landing.shape)} grid, to which every step leads. Read results at the cells.",
            "A landing state's value need not hold at each of its points, so do not nest a P operator here: "
            "put the formula in the problem file, or export with --no-landing.",
        ]
    for name, reward in space.rewards.items():
        least, greatest = reward.range
        lines.append(
            f"{reward_structure(name, False)} and {reward_structure(name, True)} bound what a step earns of "
            f"{name}. Beyond the cells that is taken to be from {least:.6g} to {greatest:.6g}."
        )
    if layout.kept is not None:
        lines.append(
            "Actions that cannot improve a bound of the problem's own properties are left out. "
            "For other properties, the model says nothing of policies that take them."
        )
    return "\n".join([*lines, f"A lower bound of {SMALLEST_BOUND:g} stands for 0."])

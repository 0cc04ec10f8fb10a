"""An abstraction's interval model: its size, its exported form, its files, and Storm's check."""

import logging
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from npe2storm.abstraction.assembly import assemble
from npe2storm.abstraction.layers import Allowed, Layers
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import ModelSolver, evaluator_of, staged_task
from npe2storm.abstraction.protocol import Abstraction
from npe2storm.abstraction.rows import MOST_TRANSITIONS, SMALLEST_BOUND
from npe2storm.abstraction.tracking import TooLarge, Tracking
from npe2storm.arrays import Bools
from npe2storm.engines.crosscheck import CrossCheck, CrossCheckEngine, EngineChoice
from npe2storm.errors import InputError
from npe2storm.formats import write_model
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.course import LOST, WON, Course
from npe2storm.pctl.evaluate import AbstractionEvaluator
from npe2storm.pctl.export import nested_labels, property_files
from npe2storm.pctl.names import fresh_name, nearest_valid_name, reward_structure
from npe2storm.pctl.staging import PREFIX, Staging
from npe2storm.pctl.syntax import Formula, PathProbability, Probability, operators
from npe2storm.pctl.task import RewardTask, Solution, Task
from npe2storm.problem import Problem
from npe2storm.problem.definition import asks_as_run, located
from npe2storm.results.progress import readable
from npe2storm.routes.lattice.answerer import Answerer
from npe2storm.runtime.progress import track
from npe2storm.space.grid import shape_text
from npe2storm.space.states import StateSpace

MOST_EXPORTED = 2_000_000_000  # transitions, of 20 bytes each on disk while they are written

log = logging.getLogger("npe2storm")

Ends = Mapping[object, Mapping[str, Bools]]  # by a followed course's key, its labels where it is lost and won


class Reduced(Protocol):
    """What a model of only some variables must allow for, and say."""

    @property
    def leak(self) -> float: ...

    @property
    def sentence(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Prepared:
    """A lattice with its model."""

    space: StateSpace
    abstraction: Abstraction
    answerer: Answerer
    actions: tuple[str, ...]
    prunes: bool  # as in `Layout`
    reduced: Reduced | None


@dataclass(frozen=True, eq=False)
class Exported:
    """The solver's model, in step with the problem's path formulas."""

    solver: ModelSolver
    formulas: Mapping[str, Formula]
    layers: Layers
    model: IntervalMDP
    ends: Ends
    unfollowed: dict[str, str]  # the path formulas that the model lacks, with the reason


def solver_for(
    problem: Problem,
    space: StateSpace,
    abstraction: Abstraction,
    executor: Executor | None,
    spool: Path | None,
) -> tuple[ModelSolver | None, bool]:
    """None if the model is too large, and the method can do without. With whether it is to be pruned."""
    wanted, formulas = problem.keys.model, _formulas(problem, abstraction)
    copies, nothing = 1.0, (Solution(*np.full((2, space.n_states), end)) for end in (0.0, 1.0))
    unknown = next(nothing), next(nothing)
    with suppress(TooLarge):
        if courses := [
            each
            for pair, _ in _courses(formulas, evaluator_of(space, lambda *_: unknown)).values()
            for each in pair
        ]:
            copies = Tracking(ModelStates(space), courses).copies
    allowed = Allowed(
        wanted.transitions,
        list(formulas.values()),
        copies,
        wanted.landing,
        wanted.flat,
        wanted.actions,
        bool(problem.shield),
    )
    with located(problem.source, "state"):
        layout = abstraction.layout(allowed)
        most = max(MOST_EXPORTED if spool else layout.most, wanted.transitions or 0)
        size = f"about {float(f'{layout.transitions:.2g}'):,.0f} transitions"
        if layout.transitions <= most:
            log.info("The interval model will have %s.", size)
            return ModelSolver(layout.build(executor, spool)), layout.prunes
        are_plain = all(isinstance(part, Probability) for part in operators(*formulas.values()))
        if abstraction.has_own_bounds and are_plain and not spool:
            log.info(
                "The interval model would have %s, over the limit of %s: it is not built.", size, f"{most:,}"
            )
            return None, False
        # Both the rows and their lengths grow with the number of cells, but a coarser grid prunes less.
        shrink = 0.8 * (most / layout.transitions) ** (0.5 / len(space.grid.shape))
        raise InputError(
            f"the interval model would have {size}, and the limit is {most:,}; "
            f"{shape_text(max(1, int(cells * shrink)) for cells in space.grid.shape)} cells should fit"
        )


def exported_model(problem: Problem, prepared: Prepared, most: int) -> Exported | None:
    """While following its formulas would take more than `most` transitions, the largest automaton is left
    out. None if a run's model is too large even so."""
    if (solver := prepared.answerer.solver) is None:
        return None
    formulas, wanted = _formulas(problem, prepared.abstraction), problem.keys.model
    evaluator = evaluator_of(prepared.space, solver)
    layers = solver.layers
    most = max(most, wanted.transitions or 0)
    is_run, is_pruned = most <= max(MOST_TRANSITIONS, wanted.transitions or 0), prepared.prunes
    if is_pruned := is_pruned or (is_run and layers.transitions > most and wanted.actions == "auto"):
        for formula in formulas.values():
            evaluator.bounds(formula)
        kept = solver.used.copy()
        kept[~kept.any(1), 0] = True
        layers = layers.only(kept)
    if is_run and layers.transitions > most * (1.3 if wanted.transitions else 1):  # a budget is only foreseen
        return None

    followed, ends, progress = _courses(formulas, evaluator), dict[object, dict[str, Bools]](), {}
    labels = {name: cells[layers.states.owner] for name, cells in nested_labels(formulas, evaluator).items()}
    unfollowed = {}
    while followed:
        try:
            courses = [course for pair, _ in followed.values() for course in pair]
            tracked = Tracking(layers.states, courses).product(solver.in_memory(layers), most)
        except TooLarge as error:
            name = max(followed, key=lambda name: len(followed[name][0][0].moves))
            unfollowed[name] = str(error)
            del followed[name]
            continue
        layers = tracked.layers
        labels = {name: holds[layers.states.original] for name, holds in labels.items()}
        for (name, (pair, complement)), stages in zip(
            followed.items(), np.split(tracked.stages, len(followed))
        ):
            for hopeful, (course, stage) in enumerate(zip(pair, stages)):
                stem = f"{nearest_valid_name(name)}_{'upper' if hopeful != complement else 'lower'}"
                taken = [*labels, *prepared.space.labels]
                ends[course.key] = {
                    fresh_name(f"{stem}_{word}", taken): stage == end
                    for word, end in (("stop", LOST), ("goal", WON))
                }
                labels |= ends[course.key]
            automaton = pair[0].automaton
            assert automaton
            decided = "decided", automaton.names[automaton.accepting], automaton.names[automaton.rejecting]
            names = np.array([readable(each) for each in (*automaton.names, *decided)], object)
            progress[name] = names[stages[int(not pair[0].maximise_policy)]]
        layers = replace(layers, states=replace(layers.states, progress=progress))
        break
    model = assemble(layers, prepared.actions, _header(layers, prepared, is_pruned), labels)
    return Exported(solver, formulas, layers, model, ends, unfollowed)


def confirmed(exported: Exported, file: Path | None, engine: EngineChoice) -> CrossCheck:
    """Storm solves all that the answers rest on, on the model as written, and is compared at every start."""
    model, layers, states = exported.model, exported.layers, exported.layers.states
    checker = CrossCheckEngine(model, file, engine, SMALLEST_BOUND, policies=False)
    places, staging = np.r_[states.starts, states.beyond], Staging(len(layers.rows))
    for course, found in track(list(exported.solver.solved.values()), "Checking the interval model"):
        ours = Solution(found.low[places], found.high[places])
        aims = (course.maximise_policy, course.maximise_intervals)
        task: Task | RewardTask
        if until := course.until:
            task = staged_task(
                replace(until, stay=until.stay[states.owner], goal=until.goal[states.owner]), layers
            )
        elif earning := course.earning:
            reward = model.rewards[staging.name(reward_structure(earning.reward, course.maximise_intervals))]
            earned = (reward.state[model.state_of_row] + reward.action) * (not earning.is_final)
            task = RewardTask(
                earned, reward.state * earning.is_final, course.decisions * staging.stages, None, *aims
            )
            ours = Solution(earning.total(ours.low), earning.total(ours.high))
        elif course.key in exported.ends:
            lost, won = exported.ends[course.key].values()
            steps = None if course.order(states.space.n_cells).repeats else len(course.moves)
            task = staged_task(Task(~lost, won, 0, steps, *aims), layers)
        else:
            checker.skip("The exported model does not follow every formula, so some are unchecked.")
            continue
        # Where every step may leak, no run lasts for ever, so it is harmless that Storm takes every edge
        # as open.
        checker.confirm(task, ours, places, (found.iterations + 1) * layers.leaks)
    return checker.summary()


def write_exports(exported: Exported, folder: Path, files: tuple[str, ...], props: tuple[str, str]) -> None:
    """Write the model and the property files for Storm and PRISM."""
    model, layers = exported.model, exported.layers
    evaluator = evaluator_of(layers.states.space, exported.solver)
    texts = property_files(
        exported.formulas,
        evaluator,
        model.several_actions,
        files,
        props,
        exported.ends,
        len(layers.rows),
        model.initial[0],
    )
    for file in files:
        write_model(model, folder / file)
    for name, text in zip(props, (texts.storm, texts.prism)):
        (folder / name).write_text(text, encoding="utf-8")


def _formulas(problem: Problem, abstraction: Abstraction) -> dict[str, Formula]:
    """Those that have a meaning on the interval model."""
    has_choice, properties = abstraction.supported.shape[1] > 1, problem.properties.items()
    return {name: entry.formula for name, entry in properties if not (has_choice and asks_as_run(entry))}


def _courses(
    formulas: Mapping[str, Formula], evaluator: AbstractionEvaluator
) -> dict[str, tuple[tuple[Course, Course], bool]]:
    return {
        name: evaluator.courses(each) for name, each in formulas.items() if isinstance(each, PathProbability)
    }


def _header(layers: Layers, prepared: Prepared, is_pruned: bool) -> str:
    states, space, guarantee = layers.states, prepared.space, prepared.abstraction.guarantee
    first, last, name = space.n_cells, space.unknown - 1, (staging := Staging(len(layers.rows))).name
    outside = f"State {first} is" if first == last else f"States {first} to {last} are"
    lines = [
        f"Written by npe2storm. Guarantee: {guarantee.kind}. {guarantee.statement}",
        f"States 0 to {first - 1} are the cells of a {shape_text(space.grid.shape)} grid, in row-major "
        "order.",
        f'{outside} "{name("outside")}": the run has left the state ranges. It moves on to '
        f'"{name("unknown")}".',
        f'State {space.unknown} is "{name("unknown")}": the data say nothing of the run, so any label may '
        "or may "
        "not hold.",
    ]
    if states.landing is not None:
        lines += [
            f"States {space.n_states} to {states.arrivals[-1]} are the landing states of a "
            f"{shape_text(states.landing.shape)} grid, to which every step leads. Read results at the cells.",
            "A landing state's value need not hold at each of its points, so do not nest a P operator here: "
            "put the formula in the problem file, or export with --no-landing.",
        ]
    if states.start is not None:
        lines.append(f'State {states.originals - 1} is "start": the initial state itself.')
    if len(states.copied):
        lines.append(
            f"States {states.originals} to {states.count - 1} are copies, for runs that have come further "
            "in a "
            "formula. An original stands for a run that starts there."
        )
    if staging.stages > 1:
        lines.append(
            f"The model is staged: each step of the system takes {staging.stages} steps here, through the "
            "states "
            f'from {states.count} on, which are "{staging.within}". So labels and rewards begin with '
            f"{PREFIX}. "
            "Use the exported properties, or `npe2storm check`, or export with --flat."
        )
    for reward, earns in space.rewards.items():
        structures = " and ".join(name(reward_structure(reward, is_upper)) for is_upper in (False, True))
        lines.append(
            f"{structures} bound what a step earns of {reward}. Beyond the cells that is taken to be from "
            f"{earns.range[0]:.6g} to {earns.range[1]:.6g}."
        )
    if is_pruned:
        lines.append(
            "Actions that cannot improve a bound of the problem's own properties are left out. "
            "For other properties, the model says nothing of policies that take them."
        )
    lines += [prepared.reduced.sentence] if prepared.reduced else []
    return "\n".join([*lines, f"A lower bound of {SMALLEST_BOUND:g} stands for 0."])

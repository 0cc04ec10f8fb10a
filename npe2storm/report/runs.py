"""A few runs under a policy, drawn from the fitted law, so that they cost no call of the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.laws.next_states import AnyLaw, next_states
from npe2storm.laws.scalable.law import fit_scalable
from npe2storm.pctl.monitor import ACCEPTED, REJECTED, Monitor
from npe2storm.pctl.syntax import Expectation, Formula, Label, Operator, subformulas
from npe2storm.pctl.truth import truth_of
from npe2storm.report.cells import decided
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.space.initial import initial_box

RUNS, MOST_STEPS = 12, 200
MOST_REFITTED = 20_000  # samples
MET, FAILED, LEFT, LOST, ENDED, OPEN = (
    "met the property", "failed it", "left the ranges", "reached no data", "reached the horizon",
    "still going",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Run:
    states: Floats  # (steps + 1, d)
    actions: Ints  # (steps,)
    outcome: str


def runs_of(result: Result, answers: Sequence[Answer]) -> dict[str, list[Run]]:
    """For those of the answers that can have any."""
    answers = [answer for answer in answers if _can_draw_runs(result, answer)]
    if not answers:
        return {}
    law: AnyLaw | None = result.law
    if law is None:  # a result without a lattice keeps none, and that kind is quick to fit
        some = np.zeros(len(result.data), bool)
        some[thinned(len(some), MOST_REFITTED)] = True
        law = fit_scalable(result.problem.domain, result.data.only(some))
    return {answer.name: _draw_runs(result, answer, law) for answer in answers}


def _can_draw_runs(result: Result, answer: Answer) -> bool:
    """Not from a law that the answer does not rest on, nor where nothing says which action to take."""
    formula = result.problem.properties[answer.name].formula
    return (
        result.residuals is not None
        and answer.guarantee.kind not in ("observed", "none")
        and [part for part in subformulas(formula) if isinstance(part, Operator)] == [formula]
        and answer.horizon != 0
        and (len(result.data.actions) == 1 or answer.has_policy)
    )


def _draw_runs(result: Result, answer: Answer, law: AnyLaw) -> list[Run]:
    """Each goes on until it decides the property. Disturbances are drawn evenly over their ranges."""
    formula, grid = result.problem.properties[answer.name].formula, result.space.ranges
    assert isinstance(formula, Operator)
    rng = np.random.default_rng(0)
    policy = load_policy(result, answer.name) if len(result.data.actions) > 1 else None
    monitor = None if isinstance(formula, Expectation) else Monitor(formula.path)
    last = MOST_STEPS if answer.horizon is None else min(answer.horizon, MOST_STEPS)
    states, actions = np.zeros((last + 1, RUNS, len(grid.axes))), np.zeros((last, RUNS), int)
    states[0] = _starts(result, answer, rng)
    memory = np.full(RUNS, monitor.start if monitor else 0)
    progress = np.zeros(RUNS, int)
    going: Ints = np.arange(RUNS)
    runs: dict[int, Run] = {}

    def stop(ending: Bools, step: int, outcome: str) -> Ints:
        for run in going[ending]:
            runs[run] = Run(states[: step + 1, run], actions[:step, run], outcome)
        return going[~ending]

    for step in range(last + 1):
        if monitor:
            holds = [_holds(result, atom, states[step, going]) for atom in monitor.atoms]
            memory[going] = monitor.read(memory[going], np.reshape(holds, (len(holds), len(going))))
            going = stop(memory[going] == ACCEPTED, step, FAILED if monitor.complement else MET)
            going = stop(memory[going] == REJECTED, step, MET if monitor.complement else FAILED)
        going = stop(grid.cell_of(states[step, going]) < 0, step, LEFT)
        if step == last or not len(going):
            stop(np.ones(len(going), bool), step, ENDED if step == answer.horizon else OPEN)
            break
        if policy:
            x = states[step, going]
            actions[step, going] = policy.indices(x, step, progress[going] if policy.progress else None)
            if policy.progress:
                progress[going] = policy.advanced(x, progress[going])
        states[step + 1, going] = _advanced(result, law, states[step, going], actions[step, going], rng)
        if not len(going := stop(np.isnan(states[step + 1, going, 0]), step, LOST)):
            break
    return [runs[run] for run in range(RUNS)]


def _starts(result: Result, answer: Answer, rng: np.random.Generator) -> Floats:
    """Across the initial set; without one, in cells that have data and are not decided at once."""
    grid, initial = result.space.ranges, result.problem.initial
    if initial is not None or not result.on_lattice:
        return grid.drawn(*initial_box(grid, initial), RUNS, rng)
    telling = np.flatnonzero(answer.known & ~decided(result, answer))
    cells = rng.choice(telling if len(telling) else grid.n_cells, RUNS)
    positions = np.unravel_index(cells, grid.shape)
    return np.column_stack([axis.snapped(axis.centres[own]) for axis, own in zip(grid.axes, positions)])


def _advanced(result: Result, law: AnyLaw, x: Floats, action: Ints, rng: np.random.Generator) -> Floats:
    """NaN where the policy has no action, or the law no data."""
    actions = result.data.actions
    z = np.column_stack(
        [
            x,
            *[actions.inputs[action]] * actions.pooled,
            *(each.drawn(len(x), rng) for each in actions.disturbances),
        ]
    )
    # A law that was fitted before may number the actions otherwise.
    fitted = action if actions.pooled else [law.data.actions.names.index(actions.names[i]) for i in action]
    y = result.space.ranges.fold(next_states(law, z, np.array(fitted), 1, rng)[:, 0])
    return np.where(action[:, None] < 0, np.nan, y)


def _holds(result: Result, formula: Formula, x: Floats) -> Bools:
    space = result.space

    def label(atom: Formula) -> tuple[Bools, Bools]:
        assert isinstance(atom, Label)
        region = space.regions.get(atom.name)
        # A run is never in the state that stands for all that is unknown.
        holds = (
            region.contains(x)
            if region
            else space.labels[atom.name][space.state_of(x)] & (atom.name != "unknown")
        )
        return holds, holds

    return truth_of(formula, label, len(x))[0]

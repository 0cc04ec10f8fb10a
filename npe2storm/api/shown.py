"""A result as users get it. It displays itself, and works out what only a display needs when first asked."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.calibration import Calibration, calibrate
from npe2storm.pctl.syntax import labels_of, operators
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result
from npe2storm.runtime.threads import one_blas_thread
from npe2storm.solvers.forward.counting import EXAMPLES
from npe2storm.solvers.forward.objective import MOST_LABELS, objective_of
from npe2storm.solvers.forward.runs import Recorder, Run, follow, no_choice

MOST_STEPS = 200  # of an example


def shown(result: Result) -> Result:
    result = replace(result, reduced=result.reduced and shown(result.reduced))
    return ShownResult(**{field.name: getattr(result, field.name) for field in fields(result)})


class ShownResult(Result):
    def __str__(self) -> str:
        from npe2storm.report.text import summary_text

        return summary_text(self)

    def _repr_html_(self) -> str:
        from npe2storm.report.page import notebook_html

        return notebook_html(self)

    @cached_property
    def calibration(self) -> Calibration | None:
        if not self.is_held_out:
            return None
        with one_blas_thread():
            return calibrate(self.problem.domain, self.data)

    def example_runs(self, answer: Answer) -> Sequence[Run]:
        """Real ones if there are any. Otherwise they are drawn from the law, with disturbances at random."""
        if (real := super().example_runs(answer)) or not (self.law and _can_draw_runs(self, answer)):
            return [
                replace(run, states=run.states[: MOST_STEPS + 1], actions=run.actions[:MOST_STEPS])
                for run in real
            ]
        problem, rng = self.problem, np.random.default_rng(0)
        scene = problem.scene
        objective = objective_of(problem.properties[answer.name].formula, scene, self.space.rewards)
        choose = load_policy(self, answer.name).chooser() if answer.has_policy else no_choice
        starts = scene.starts(EXAMPLES, rng) if answer.start else _telling_starts(answer, rng)
        recorder = Recorder(starts, lambda runs, x, action: _advanced(self, x, action, rng))
        (tally,) = follow(scene, [objective], starts, choose, recorder, MOST_STEPS, cut=True)
        return [recorder.run(tally, run) for run in range(EXAMPLES)]


def _can_draw_runs(result: Result, answer: Answer) -> bool:
    """Not from a law that the answer does not rest on, nor where nothing says which action to take."""
    formula = result.problem.properties[answer.name].formula
    return (
        answer.guarantee.kind not in ("observed", "none")
        and operators(formula) == [formula]
        and len(labels_of(formula)) <= MOST_LABELS
        and answer.horizon != 0
        and (len(result.data.actions) == 1 or answer.has_policy)
    )


def _telling_starts(answer: Answer, rng: np.random.Generator) -> Floats:
    """In cells that have data and are not decided at once."""
    grid, telling = answer.space.grid, np.flatnonzero(answer.known & (answer.lower < answer.upper))
    positions = np.unravel_index(rng.choice(telling if len(telling) else grid.n_cells, EXAMPLES), grid.shape)
    return np.column_stack([axis.snapped(axis.centres[own]) for axis, own in zip(grid.axes, positions)])


def _advanced(result: Result, x: Floats, action: Ints, rng: np.random.Generator) -> Floats:
    """NaN where the law has no data."""
    from npe2storm.laws.next_states import next_states

    actions, law = result.data.actions, result.law
    assert law
    z = np.column_stack(
        [
            x,
            *[actions.inputs_at(x, action)] * actions.pooled,
            *(each.drawn(len(x), rng) for each in actions.disturbances),
        ]
    )
    # A law that was fitted before may number the actions otherwise.
    fitted = action if actions.pooled else [law.data.actions.names.index(actions.names[i]) for i in action]
    return result.space.ranges.fold(next_states(law, z, np.array(fitted, int), 1, rng)[:, 0])

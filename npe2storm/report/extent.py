"""A result speaks for every cell of a lattice, or for its initial set alone. All that the report says or
shows differently for that reason is here."""

from dataclasses import dataclass

import numpy as np

from npe2storm.pctl.staging import Staging
from npe2storm.report.figures import Layer, data_layers
from npe2storm.report.question import count
from npe2storm.report.trust import claim_guarantee, guarantee_text
from npe2storm.results.claim import Claim
from npe2storm.results.result import Answer, Result
from npe2storm.space.grid import shape_text


@dataclass(frozen=True)
class EveryCell:
    result: Result
    has_maps = True
    name = "each state"
    other_starts = ""  # follows the route of a start's claim
    checked_in = " in the start's cells"  # follows the model's bounds, beside those of runs
    tabled = "Those of every cell"  # of the model's bounds, in bounds.csv

    def data_layers(self) -> dict[str, Layer]:
        return data_layers(self.result)

    def holes(self) -> list[str]:
        unknown, cells = int(np.sum(~self.result.supported.any(-1))), self.result.space.n_cells
        text = f"too few data in {unknown:,} of the {cells:,} cells, whose next step is unknown"
        return [text] if unknown else []

    def guarantee(self, answer: Answer, start: Claim) -> str:
        own, cells = claim_guarantee(start), guarantee_text(answer.guarantee)
        text = cells + f": {answer.reason}" * bool(answer.reason)
        return text if own == cells else f"for the start, {own}. For the cells, {text}"

    def model(self) -> str:
        result, model, states = self.result, self.result.model, self.result.model_states
        grid = f"{shape_text(result.space.grid.shape)} cells, {_actions_and_method(result)}"
        if model is None:
            return f"{grid}; the interval MDP is too large to build, so nothing was exported"
        text = f"{grid}; an interval MDP with {count(model.n_transitions, 'transition')}"
        if states.landing is not None:
            text += f" and {count(states.landing.n_cells, 'landing state')}"
        if (stages := Staging.of(model.labels).stages) > 1:
            text += f", in which a step takes {stages} stages"
        is_pruned = model.state_start[result.space.n_cells] < result.supported.size
        return text + ", without the actions that these properties never need" * bool(is_pruned)


@dataclass(frozen=True)
class StartAlone:
    result: Result
    has_maps = False
    name = "the initial set"
    other_starts = ", with no lattice; nothing is claimed of other starts"
    checked_in = ""
    tabled = "The widest over the initial set"

    def data_layers(self) -> dict[str, Layer]:
        return {}

    def holes(self) -> list[str]:
        return []

    def guarantee(self, answer: Answer, start: Claim) -> str:
        return claim_guarantee(start)

    def model(self) -> str:
        result, exported = self.result, "nothing was exported for Storm or PRISM"
        if result.model and result.reduced:
            kept = ", ".join(result.reduced.problem.names)
            exported = f"an interval MDP of {kept} with {count(result.model.n_transitions, 'transition')}"
        variables = count(len(result.problem.names), "variable")
        return f"{variables}, {_actions_and_method(result)}, without a lattice; {exported}"


def extent_of(result: Result) -> EveryCell | StartAlone:
    return EveryCell(result) if result.on_lattice else StartAlone(result)


def _actions_and_method(result: Result) -> str:
    return f"{count(len(result.data.actions), 'action')}, method {result.problem.estimator.method}"

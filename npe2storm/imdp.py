"""The interval MDP: sparse rows of lower and upper bounds, labels and action names."""

from dataclasses import dataclass

from npe2storm.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class IntervalMDP:
    """State s owns rows `state_start[s]:state_start[s + 1]`, one per action; row r owns the
    transitions `row_start[r]:row_start[r + 1]`, whose targets ascend."""

    state_start: Ints
    row_start: Ints
    target: Ints
    lower: Floats
    upper: Floats
    labels: dict[str, Bools]
    initial: Ints  # indices of the initial states
    action_names: tuple[str, ...]
    action: Ints  # per row, an index into action_names
    is_chain: bool = False  # declared as a DTMC
    comment: str = ""  # goes into the header of formats that allow one

    @property
    def n_states(self) -> int:
        return len(self.state_start) - 1

    @property
    def n_transitions(self) -> int:
        return len(self.target)

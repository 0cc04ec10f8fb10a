"""The model of a law in logarithms is planned and built in those coordinates, so that its landing states
follow the noise's scale. Only their lines are then taken back."""

from dataclasses import dataclass, fields, replace

from npe2storm.abstraction.layers import Layers
from npe2storm.arrays import Floats, Ints
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.laws.learned.logarithms import Logarithms
from npe2storm.space.grid import Grid
from npe2storm.space.states import StateSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSpace(StateSpace):
    """The same states and labels as the `real` space."""

    real: StateSpace
    logarithms: Logarithms

    @classmethod
    def of(cls, space: StateSpace, logarithms: Logarithms) -> "LogSpace":
        same = {field.name: getattr(space, field.name) for field in fields(StateSpace)}
        return replace(cls(**same, real=space, logarithms=logarithms), grid=logarithms.of_grid(space.grid))

    @property
    def ranges(self) -> Grid:
        return self.real.grid

    def earnings(
        self, reward: str, parts: Grid, roughness: tuple[Floats, ...] | None = None
    ) -> tuple[Floats, Floats]:
        return self.real.earnings(reward, self.logarithms.undone_grid(parts, self.real.grid), roughness)

    def of_data(self, data: Transitions) -> Transitions:
        same = {field.name: getattr(data.actions, field.name) for field in fields(Actions)}
        actions = _LogActions(**same, real=data.actions, logarithms=self.logarithms)
        return replace(self.logarithms.of_data(data), actions=actions)

    def undone(self, layers: Layers, start: Floats | None) -> Layers:
        landing = layers.states.landing and self.logarithms.undone_grid(layers.states.landing, self.real.grid)
        states = replace(layers.states, space=self.real, landing=landing, start=start)
        return replace(layers, states=states, staged=layers.staged and replace(layers.staged, states=states))


@dataclass(frozen=True, eq=False, kw_only=True)
class _LogActions(Actions):
    """A controller is shown the real state."""

    real: Actions
    logarithms: Logarithms

    def inputs_at(self, x: Floats, action: Ints) -> Floats:
        return self.real.inputs_at(self.logarithms.undone(x), action)

    @property
    def input_spans(self) -> tuple[Floats, Floats]:
        return self.real.input_spans

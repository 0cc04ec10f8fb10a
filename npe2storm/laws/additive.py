"""Equations whose error is assumed to be a noise that is the same everywhere: y = f(x, u) + e."""

from dataclasses import replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.equations import Equations, values_of
from npe2storm.data.noises import NoiseSamples
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.rates import surprise
from npe2storm.laws.learned.windows import views_of

FALSE_REFUSAL = 1e-4  # of each view and window size, before they are charged for their number
SHARES = 0.001, 0.01, 0.1, 0.5  # of the residuals, at either end, that should be spread like the samples
MEND = "mend the equations, or remove additive_noise so that what they miss is learned"


def with_residuals(equations: Equations, data: Transitions, are_independent: bool) -> Equations:
    """Each gets a noise, whose samples are what the data leave. They must not contradict the assumption."""
    u = data.actions.inputs[data.action] if data.u is None else data.u
    z = np.column_stack([data.x, u, *([] if data.w is None else [data.w])])
    residuals = data.y - np.column_stack(
        [values_of(each.program, z) for each in equations.expressions if each]
    )
    for axis, column in zip(equations.axes, residuals.T):
        if not np.isfinite(column).all():
            place = _place(equations, z[np.isfinite(column).argmin()])
            raise InputError(f"the equation of {axis.name} is undefined at the sample {place}; {MEND}")
        if axis.clips:
            raise InputError(f"{axis.name} stops on its edge, which hides its noise; remove additive_noise")
        column[:] = axis.turned(column)
    _require_alike(equations, z, residuals, data)
    noises = NoiseSamples(tuple(f"the noise of {axis.name}" for axis in equations.axes), lambda: residuals)
    expressions = (
        replace(each, program=[*each.program, number, "add"])
        for number, each in enumerate(filter(None, equations.expressions), z.shape[1])
    )
    return replace(
        equations, noises=(*noises.apart(),) if are_independent else (noises,), expressions=(*expressions,)
    )


def _require_alike(equations: Equations, z: Floats, residuals: Floats, data: Transitions) -> None:
    """In every window over the samples' coordinates, their actions, and a log's time."""
    order = [data.action] * (data.u is None) + [np.arange(len(z))] * (data.stretch is not None)
    views, tests = views_of(np.column_stack([z, *order])), residuals.shape[1] * 2 * len(SHARES)
    for axis, column in zip(equations.axes, residuals.T):
        rounded = np.round(column / axis.length, 9)  # a variable without noise leaves rounding errors
        events = [
            side * rounded > np.quantile(side * rounded, 1 - share) for side in (-1, 1) for share in SHARES
        ]
        for view in views:
            binned = view.binned(np.array([np.ones(len(z)), *events]))
            for side in view.sides:
                count, *counted = view.window_sums(binned, side)
                for seen, rate in zip(counted, np.mean(events, axis=1)):
                    chances = surprise(count, seen, rate, rate, len(z))
                    if chances.min() < FALSE_REFUSAL / (tests * len(views)):
                        near = view.centred(chances, side).ravel()[view.bin].argmin()
                        raise InputError(
                            f"the data contradict it: what the equation of {axis.name} leaves is unlike "
                            f"elsewhere around the sample {_place(equations, z[near])}; {MEND}"
                        )


def _place(equations: Equations, z: Floats) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in zip(equations.names, z))

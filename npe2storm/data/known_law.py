"""A transition law that the user knows, for the model-based references.

`law(x, u)` takes states of shape (n, d) and an action's input. It returns `(mean, noise)` for
x_next = mean + noise, or a list of `(weight, mean, noise)` for a mixture. `mean` has the shape of x.
`noise` has independent coordinates, whose laws do not depend on x: it is a frozen scipy
distribution, with parameters that are numbers or have one entry per axis, or a list of d of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.usercode import calling
from npe2storm.errors import InputError

Law = Callable[[Floats, Floats], Any]
CONTRACT = (
    "law(x, u) must return (mean, noise) or a list of (weight, mean, noise), with mean of x's shape "
    "and noise a frozen continuous scipy distribution such as norm(scale=[0.1, 0.2])"
)


@dataclass(frozen=True, eq=False)
class Component:
    weight: float
    mean: Floats  # (n, d)
    distribution: Any

    def noises(self) -> list[Any]:
        """A frozen distribution for each axis."""
        d = self.mean.shape[1]
        given = self.distribution if isinstance(self.distribution, list | tuple) else [self.distribution] * d
        try:
            if len(given) != d:
                raise ValueError
            marginals = [_marginal(distribution, axis, d) for axis, distribution in enumerate(given)]
            is_valid = not np.isnan([each.pdf(each.median()) for each in marginals]).any()
        except (AttributeError, TypeError, ValueError):
            raise InputError(f"[data] law: {CONTRACT}, whose parameters do not depend on x") from None
        if not is_valid:
            raise InputError("[data] law: the noise has invalid parameters; every scale must be positive")
        return marginals


def components(law: Law, x: Floats, u: Floats) -> list[Component]:
    """What `law` returns, checked."""
    with calling(law, lambda failure: f"[data] law {failure}; {CONTRACT}"):
        returned = law(x.copy(), u.copy())
    try:
        parts = [(1, *returned)] if isinstance(returned[0], np.ndarray) else returned
        mixture = [Component(float(w), np.asarray(mean, float), noise) for w, mean, noise in parts]
    except (LookupError, TypeError, ValueError):
        raise InputError(f"[data] {CONTRACT}") from None
    if any(part.mean.shape != x.shape or not np.isfinite(part.mean).all() for part in mixture):
        raise InputError(f"[data] law: each mean must be finite and have x's shape, {x.shape}")
    weights = np.array([part.weight for part in mixture])
    if not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-12):
        raise InputError(f"[data] law: the weights {weights.tolist()} must be non-negative and sum to 1")
    return mixture


def _marginal(frozen: Any, axis: int, d: int) -> Any:
    def own(parameter: Any) -> float:
        return float(np.broadcast_to(parameter, d)[axis])

    return frozen.dist(*map(own, frozen.args), **{key: own(value) for key, value in frozen.kwds.items()})

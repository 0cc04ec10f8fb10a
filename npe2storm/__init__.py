"""Probability bounds and policies for unknown stochastic systems, from samples."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Names load on first use, so that `npe2storm --help` imports nothing heavy.
_EXPORTS = {
    "api.check": ["check", "convert", "load_model", "to_stormpy", "from_stormpy"],
    "api.export": ["export"],
    "api.fit": ["fit"],
    "api.init": ["init"],
    "routes.lattice.lipschitz": ["estimate_lipschitz", "LipschitzConstant"],
    "api.run": ["run", "solve"],
    "api.sample": ["sample"],
    "engines.induced_chain": ["induced_chain"],
    "errors": ["InputError"],
    "laws.learned.system_law": ["Law", "load_law"],
    "laws.kernel.bandwidths": ["select_bandwidth"],
    "laws.kernel.density": ["ConditionalDensity", "kernel_density"],
    "laws.kernel.kernels": ["KERNELS"],
    "formats.graphml": ["to_networkx"],
    "imdp": ["IntervalMDP", "Reward"],
    "problem": ["Problem", "load_problem", "make_problem", "load_transitions", "examples"],
    "report.plots": ["plot_bounds", "plot_policy", "plot_data", "plot_fit"],
    "results.claim": ["Claim"],
    "results.deployment.wrapper": ["Shield"],
    "results.load_policy": ["load_policy"],
    "results.policy": ["Policy"],
    "results.result": ["Result", "Answer"],
    "validation": ["validate", "Validation"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(name for name in _HOMES if name != "Shield" or find_spec("gymnasium"))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

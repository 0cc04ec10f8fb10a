"""Probability bounds and policies for unknown stochastic systems, from samples."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `npe2storm --help` imports nothing heavy.
_EXPORTS = {
    "checking": ["check", "convert", "load_model", "to_stormpy", "from_stormpy"],
    "engines.induced": ["induced_chain"],
    "errors": ["InputError"],
    "estimation.bandwidths": ["select_bandwidth"],
    "estimation.density": ["ConditionalDensity", "kernel_density"],
    "estimation.kernels": ["KERNELS"],
    "formats.graphml": ["to_networkx"],
    "imdp": ["IntervalMDP"],
    "lipschitz": ["estimate_lipschitz", "LipschitzConstant"],
    "pipeline": ["run", "export", "solve"],
    "policy": ["load_policy", "Policy"],
    "problem": ["Problem", "load_problem", "make_problem", "load_transitions", "examples"],
    "problem.draft": ["init"],
    "report.plots": ["plot_bounds", "plot_policy", "plot_data", "plot_fit"],
    "result": ["Result", "Answer"],
    "sampling": ["sample"],
    "validation": ["validate", "Validation"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Checking and converting any interval or ordinary model, taken as it is."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from npe2storm.api.check_properties import Constants, own_properties, parsed_properties, property_sources
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.crosscheck import CrossCheck, CrossCheckEngine, EngineChoice, import_storm
from npe2storm.engines.induced_chain import induced_chain
from npe2storm.errors import InputError, Unsupported
from npe2storm.formats import ModelOutput, changes_on_writing, format_of, read_model, write_model
from npe2storm.formats.common import NotFlat
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.names import LANDING_LABEL
from npe2storm.pctl.on_model import evaluate
from npe2storm.pctl.parser import Property, Refused
from npe2storm.pctl.product import Memory, Product
from npe2storm.pctl.staging import Staging
from npe2storm.pctl.syntax import (
    Expectation,
    Formula,
    Probability,
    Until,
    is_nested,
    labels_of,
    subformulas,
)

_EXAMPLE = """give one such as 'Pmax=? [ F<=10 "goal" ]'"""
_NESTED_ON_LANDING = (
    "this exported model has landing states, whose values need not hold at each of their points, so a nested "
    "threshold could be wrong; put the property in the problem file, or export with --no-landing"
)
_STAND_IN = 1e-30  # exported abstractions have it in place of a lower bound of 0


@dataclass(frozen=True, eq=False)
class Checked:
    """One property's result, with an entry per state."""

    text: str
    name: str | None
    lower: Floats | None = None  # None for a threshold or Boolean property
    upper: Floats | None = None
    holds: Bools | None = None  # None for a query
    # policy[step, state] is the position of an action among the state's own; the last step applies from
    # then on. Only if asked for, for min and max on a model with several actions.
    policy: Ints | None = None
    iterations: int = 0
    error: float = 0.0  # how far an unbounded query's bounds may lie outside the model's exact values
    refused: str | None = None  # why there is no answer
    _product: Product | None = field(default=None, repr=False)

    @property
    def memory(self) -> Memory | None:
        """Of a path formula's policy, which is then policy[memory, state]."""
        return self._product.memory if self._product and self.policy is not None else None

    def as_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"property": self.text, "name": self.name}
        if self.refused:
            return document | {"refused": self.refused}
        arrays = {"lower": self.lower, "upper": self.upper, "holds": self.holds, "policy": self.policy}
        document |= {key: _listed(array) for key, array in arrays.items() if array is not None}
        if self.memory:
            document["memory"] = {"names": self.memory.names, "after": self.memory.after.tolist()}
        return document | {"iterations": self.iterations, "error": _listed(np.array(self.error))}


@dataclass(frozen=True, eq=False)
class CheckResult:
    model: IntervalMDP
    results: tuple[Checked, ...]
    cross_check: CrossCheck
    remarks: tuple[str, ...]

    @property
    def holds(self) -> bool:
        """Whether nothing was refused, and every threshold is shown to hold in every initial state."""
        verdicts = (result.holds for result in self.results if result.holds is not None)
        return not self.refused and all(holds[self.model.initial].all() for holds in verdicts)

    @property
    def refused(self) -> bool:
        return any(result.refused for result in self.results)

    def chain(self, position: int = 0) -> IntervalMDP:
        """The chain that this property's policy induces. It needs `policies=True`."""
        result = self.results[position]
        if result.refused:
            raise InputError(f"{result.text[:200]} has no policy: {result.refused}")
        if (product := result._product) and result.policy is not None:
            return induced_chain(product.model, result.policy[product.remainder, product.state])
        return induced_chain(self.model, result.policy)

    def as_json(self) -> dict[str, Any]:
        return {
            "initial": self.model.initial.tolist(),
            "variables": {name: values.tolist() for name, values in self.model.variables.items()},
            "results": [result.as_json() for result in self.results],
            "cross_check": asdict(self.cross_check),
            "remarks": self.remarks,
        }


def _listed(array: np.ndarray) -> Any:
    """JSON has no infinity."""
    return (
        np.where(array == np.inf, "inf", array.astype(object)).tolist()
        if np.isinf(array).any()
        else array.tolist()
    )


def check(
    model: IntervalMDP | Path | str,
    properties: str | Iterable[str] = (),
    props: Path | str | None = None,
    engine: EngineChoice = "both",
    constants: Constants | None = None,
    policies: bool = False,
) -> CheckResult:
    """Checks `properties`, and then those in the file `props`, in every state; without either, a JANI
    file's own. `constants` gives values to undefined constants of the properties and of the program."""
    sources = property_sources([properties] if isinstance(properties, str) else properties, props)
    jani = (
        None
        if sources or isinstance(model, IntervalMDP) or format_of(Path(model)) != ".jani"
        else Path(model)
    )
    if not sources and not jani:
        raise InputError(f"there is nothing to check; {_EXAMPLE}")
    model, file = (model, None) if isinstance(model, IntervalMDP) else _load(Path(model), constants)
    if jani:
        model, entries = own_properties(jani, constants, model)
    else:
        model = Staging.of(model.labels).counting_steps(model)
        entries = parsed_properties(sources, constants, model)
    if not entries:
        raise InputError(f"{jani or props} has no property; {_EXAMPLE}")
    solver = CrossCheckEngine(model, file, engine, policies=policies)
    remarks: list[str] = []
    results = tuple(_checked(entry, model, solver, remarks) for entry in entries)
    answered = [entry for entry in entries if isinstance(entry, Property)]
    return CheckResult(model, results, solver.summary(), (*remarks, *_cautions(model, answered)))


def _checked(
    entry: Property | Refused, model: IntervalMDP, solver: CrossCheckEngine, remarks: list[str]
) -> Checked:
    if isinstance(entry, Refused):
        return Checked(entry.text, entry.name, refused=entry.reason)
    if _nests_on_landing_states(entry.formula, model):
        return Checked(entry.text, entry.name, refused=_NESTED_ON_LANDING)
    try:
        bounds = evaluate(entry.formula, model, solver)
    except Unsupported as error:
        return Checked(entry.text, entry.name, refused=str(error))
    lower, upper = (None, None) if bounds.truth else (bounds.lower, bounds.upper)
    holds, possibly = bounds.truth or (None, None)
    if undecided := np.count_nonzero(holds != possibly):
        remarks.append(
            f"{entry.text}: in {undecided} states a value is too near its threshold to decide; "
            "there the property is not shown to hold."
        )
    return Checked(
        entry.text, entry.name, lower, upper, holds, bounds.policy, bounds.iterations, bounds.error,
        _product=None if bounds.policy is None else bounds.product,
    )  # fmt: skip


def _nests_on_landing_states(formula: Formula, model: IntervalMDP) -> bool:
    labels = map(Staging.of(model.labels).name, ("unknown", LANDING_LABEL))
    return is_nested(formula) and set(labels) <= model.labels.keys()


def load_model(path: Path | str, constants: Constants | None = None) -> IntervalMDP:
    """From DRN, UMB, PRISM's explicit files or a PRISM program, by suffix."""
    return _load(Path(path), constants)[0]


def convert(
    model: IntervalMDP | Path | str,
    output: Path | str,
    constants: Constants | None = None,
    force: bool = False,
) -> list[Path]:
    """Writes the model in the format of `output`'s suffix, whole or not at all, and returns the files."""
    output = Path(output)
    files = model_output(output, None if isinstance(model, IntervalMDP) else Path(model), force)
    model = model if isinstance(model, IntervalMDP) else load_model(model, constants)
    with files.writing() as scratch:
        written = [output.with_name(file.name) for file in write_model(model, scratch / output.name)]
    for change in changes_on_writing(model, output):
        logging.getLogger("npe2storm").warning(change)
    return written


def model_output(output: Path, source: Path | None, force: bool) -> ModelOutput:
    """Refuses, before any work, an output that has no known format or would replace its source."""
    if source and output.exists() and output.samefile(source):
        raise InputError(f"{output} is the model itself; choose another name")
    return ModelOutput(output, force)


def to_stormpy(model: IntervalMDP) -> Any:
    """The model as a stormpy sparse model, with the same states, labels and actions."""
    return _storm("a stormpy model").to_stormpy(model)


def from_stormpy(model: Any) -> IntervalMDP:
    """From a stormpy sparse MDP or chain, with or without intervals."""
    return _storm("a stormpy model").from_stormpy(model)


def _storm(purpose: str) -> ModuleType:
    if not (storm := import_storm()):
        raise InputError(f"{purpose} needs stormpy, which is not installed")
    return storm


def _load(path: Path, constants: Constants | None) -> tuple[IntervalMDP, Path | None]:
    """The model, and the file if Storm should read it for itself."""
    try:
        return read_model(path), path
    except NotFlat as error:
        _storm(f"{error}; such a program")
    from npe2storm.engines.storm_builder import build

    return build(path, constants or {}), None


def _cautions(model: IntervalMDP, properties: list[Property]) -> Iterable[str]:
    """Where plain PCTL on an exported abstraction says less than one might think."""
    if not np.any(model.labels.get(unknown := Staging.of(model.labels).name("unknown"))):
        return
    formulas = [entry.formula for entry in properties]
    if any(unknown not in labels_of(formula) for formula in formulas):
        yield (
            'The model has a label "unknown" that a property ignores. If that state stands for missing '
            "knowledge, as in an exported abstraction, the values need not bound the real system; "
            "the exported property files account for it."
        )
    parts = [part for formula in formulas for part in subformulas(formula)]
    paths = [part.path if isinstance(part, Probability) else part for part in parts]
    unbounded = any(
        path.last is None if isinstance(path, Until) else isinstance(path, Expectation) and path.goal
        for path in paths
    )
    if unbounded and _STAND_IN in model.lower:
        yield "Lower bounds of 1e-30 are taken as they are, not as 0, which can matter without a step bound."

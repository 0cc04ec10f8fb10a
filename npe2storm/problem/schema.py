"""The keys of a problem file, and the rules that concern one table alone."""

import codecs
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from npe2storm.data.recall import DIALS
from npe2storm.data.transitions import LARGEST, Disturbance
from npe2storm.errors import suggest
from npe2storm.space.axis import Axis, ValueAxis, axis_over

MAX_CELLS = 20_000_000
MAX_VARIABLES = 30  # NumPy indexes at most 32 axes
MAX_VALUES = 100_000  # that one variable lists
MAX_ACTIONS = 10_000
LEVELS = 5  # of an input that gives none, since a controller or an environment comes with it
MAX_DISTURBANCES = 4  # every combination of their levels is probed
MAX_DISTURBANCE_LEVELS = 100
MAX_SAMPLES = 1_000_000_000  # over all actions

EPISODES = "episodes"  # as `initial`
METHODS = ("adaptive", "paper", "empirical", "certified", "model-based", "point-mdp")
ADDITIVE = "additive-noise"  # no user names it; it follows from the assumption
KNOWN_LAW_METHODS = ("model-based", "point-mdp")
BANDWIDTH_RULES = ("scott", "silverman", "rate", "cv")
METHODS_USING = {
    "confidence": ("adaptive", "paper", "empirical", "certified"),
    "route": ("adaptive",),
    "kernel": ("paper",),
    "bandwidth": ("paper",),
    "margin": ("empirical",),
}


def _number(value: Any) -> Any:
    if isinstance(value, bool | str) or (isinstance(value, float) and np.isnan(value)):
        raise ValueError(f"expected a number, not {value!r}")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | np.ndarray) else [value]


def _two_ends(value: Any) -> Any:
    if len(_listed(value)) != 2:
        raise ValueError(f"expected [low, high], not {value!r}")
    return value


def _doubled(value: Any) -> Any:
    return _two_ends(value) if _listed(value) is value else [value, value]


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"the lower end comes first: write [{ends[1]:g}, {ends[0]:g}]")
    return ends


def _wide(ends: tuple[float, float]) -> tuple[float, float]:
    if not (ends[0] < ends[1]):
        raise ValueError(f"both ends are {ends[0]:g}; give an interval of positive length")
    return ends


def _bounded(ends: tuple[float, float]) -> tuple[float, float]:
    if max(map(abs, ends)) > LARGEST:
        raise ValueError(f"both ends must be finite, and at most {LARGEST:g} in size")
    return ends


def _or_name(value: Any, as_side: ValidatorFunctionWrapHandler) -> Any:
    """A named value is known only to its axis."""
    return value if isinstance(value, str) else as_side(float(value) if isinstance(value, bool) else value)


def _choose(value: Any, words: tuple[str, ...]) -> str:
    if (word := str(value).strip().lower()) not in words:
        raise ValueError(f"{value!r} is not known; {suggest(word, words)}")
    return word


def _one_of(*words: str) -> BeforeValidator:
    return BeforeValidator(lambda value: _choose(value, words))


Number = Annotated[float, BeforeValidator(_number)]
Finite = Annotated[Number, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Numbers = Annotated[tuple[Finite, ...], BeforeValidator(_listed)]
Side = Annotated[
    tuple[Number, Number], BeforeValidator(_two_ends), AfterValidator(_ordered), AfterValidator(_wide)
]
Range = Annotated[Side, AfterValidator(_bounded)]
PointOrSide = Annotated[tuple[Number, Number], BeforeValidator(_doubled), AfterValidator(_ordered)]
Lowered = Annotated[str, AfterValidator(lambda word: word.strip().lower())]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded = {str(key).lower(): value for key, value in table.items()}
        if len(folded) < len(table):
            raise ValueError("a key is given twice, in different letter case")
        for key in folded:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
        return folded

    def given(self, *keys: str) -> list[str]:
        return [key for key in keys if key in self.model_fields_set and getattr(self, key) is not None]

    def as_given(self) -> dict[str, Any]:
        """The keys that were written. Unlike `model_dump`, it leaves users' own objects as they are."""
        return {key: _as_given(getattr(self, key)) for key in self.given(*type(self).model_fields)}


def _as_given(value: Any) -> Any:
    if isinstance(value, Section):
        return value.as_given()
    return {key: _as_given(entry) for key, entry in value.items()} if type(value) is dict else value


def _numbers_or_names(listed: Any) -> Any:
    values = [value.item() if isinstance(value, np.generic) else value for value in _listed(listed)]
    if not all(isinstance(value, str) for value in values):
        if not all(isinstance(value, int | float) and abs(value) <= LARGEST for value in values):
            raise ValueError("expected a list of numbers, or a list of names in quotes")
        values = [float(value) for value in values]
    elif not all(value and value == value.strip() and value.isprintable() for value in values):
        raise ValueError("each name must be one line of text with no spaces around it")
    if len({value.casefold() if isinstance(value, str) else value for value in values}) < len(values):
        raise ValueError("a value is listed twice")
    if not 2 <= len(values) <= MAX_VALUES:
        raise ValueError(f"list from 2 to {MAX_VALUES:,} values")
    return values


class StateVariable(Section):
    range: Range | None = None
    values: Annotated[tuple[Any, ...], BeforeValidator(_numbers_or_names)] | None = None
    cells: Annotated[Count, Field(le=MAX_CELLS)] | None = None
    edge: Annotated[Literal["leave", "wrap", "clip"], _one_of("leave", "wrap", "clip")] = "leave"
    column: str | None = None
    lag: Annotated[Whole, Field(le=1000)] = 0  # in steps
    memory: Annotated[Finite, Field(gt=1)] | None = None  # in steps
    clock: Annotated[str, _one_of(*DIALS)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.clock:
            if idle := self.given("range", "values", "edge", "column", "lag", "memory"):
                raise ValueError(f"{idle[0]} has no effect beside clock, which follows the time; remove it")
            return self
        if self.memory and (self.values or self.edge == "wrap"):
            raise ValueError("a fading mean takes a plain range, with no values and no wrapped edge")
        if self.values is None and self.range is None:
            raise ValueError("range is missing; add it, or list the values of a count or a mode")
        if self.values and (idle := self.given("range", "cells", "edge")):
            raise ValueError(f"{idle[0]} has no effect beside values, which each get a cell; remove it")
        return self

    def axis(self, name: str) -> Axis:
        """Its whole range."""
        if self.clock:
            return axis_over(name, 0, DIALS[self.clock].length, "wrap")
        return (
            axis_over(name, *self.range, self.edge) if self.range else ValueAxis.of(name, self.values or ())
        )


class Input(Section):
    values: Annotated[Numbers, Field(min_length=1)] | None = None
    range: Range | None = None
    levels: Annotated[Count, Field(ge=2, le=MAX_ACTIONS)] | None = None
    column: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.given("values", "range", "levels") not in (["values"], ["range"], ["range", "levels"]):
            raise ValueError("give either values, or both range and levels")
        if self.values and len(set(self.values)) < len(self.values):
            raise ValueError("a value is listed twice")
        return self

    @property
    def choices(self) -> tuple[float, ...]:
        if self.range is None:
            return self.values or ()
        lo, hi = self.range
        inner = np.round(np.linspace(lo, hi, self.levels or LEVELS)[1:-1], 12 - int(np.log10(hi - lo))) + 0.0
        return (lo, *inner.tolist(), hi)  # 0.2 as a user would type it, not 0.19999999999999996


class DisturbanceKeys(Section):
    values: Annotated[Numbers, Field(min_length=1, max_length=MAX_DISTURBANCE_LEVELS)] | None = None
    range: Range | None = None
    levels: Annotated[Count, Field(ge=2, le=MAX_DISTURBANCE_LEVELS)] | None = None
    column: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.given("values", "range", "levels") not in (["values"], ["range"], ["range", "levels"]):
            raise ValueError("give either its range, or the values that it takes")
        return self

    def named(self, name: str) -> Disturbance:
        values = tuple(sorted(set(self.values or ())))
        return Disturbance(name, *(self.range or (values[0], values[-1])), values, self.levels or 0)


class Reward(Section):
    per_step: str
    range: Range | None = None  # what a step may earn where nothing is known, if that is more than is seen


def _expression(value: Any) -> Any:
    return str(value) if isinstance(value, Real) and not isinstance(value, bool) else value


def _reward(value: Any) -> Any:
    if isinstance(value, dict | Reward):
        return value
    return {"per_step": _expression(value)}


class PolicyKeys(Section):
    slack: Annotated[Finite, Field(ge=0, lt=1)] = 0.0
    prefer: str | None = None


SIMULATOR_KEYS = ("samples", "seed", "vectorized", "cache")
READING_KEYS = (
    "time",
    "time_format",
    "time_unit",
    "episode",
    "every",
    "decimal",
    "measured",
    "encoding",
    "sheet",
    "gaps",
    "duplicates",
)
LOG_KEYS = (*READING_KEYS, "action", "next", "missing")


def _names(value: Any) -> Any:
    return () if isinstance(value, str) and not value else _listed(value)


def _codes(value: Any) -> tuple[float | str, ...]:
    codes: list[float | str] = []
    for code in _listed(value):
        if isinstance(code, bool) or not isinstance(code, str | Real):
            raise ValueError(f'expected numbers or words, as in [-9999, "ERR"], not {code!r}')
        try:
            codes.append(float(code))
        except ValueError:
            codes.append(str(code).strip())
    return tuple(codes)


def _codes_by_name(value: Any) -> Any:
    return (
        {name: _codes(codes) for name, codes in value.items()} if isinstance(value, dict) else _codes(value)
    )


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f'{name!r} is not known; name an encoding such as "cp1251" or "gbk"') from None


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Data(Section):
    file: Annotated[tuple[Any, ...], BeforeValidator(_listed), Field(min_length=1)] = ()
    time: Names | None = None
    time_format: str | None = None
    time_unit: str | None = None
    episode: str | None = None
    every: Annotated[Count, Field(le=MAX_SAMPLES)] = 1
    action: Any = None  # the column's name; beside `x`, the column itself
    decimal: Annotated[str, _one_of(".", ",")] | None = None
    next: Names | None = None
    missing: Annotated[Any, AfterValidator(_codes_by_name)] = ()  # for all columns, or by variable
    measured: Numbers = ()
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    sheet: str | None = None
    gaps: Annotated[str, _one_of("random", "unknown", "unchanged")] | None = None
    duplicates: Annotated[str, _one_of("drop", "keep")] | None = None

    simulator: Any = None  # "file.py:name", or from Python the function
    samples: Count | None = None
    seed: Whole = 0
    vectorized: bool = True
    cache: Any = None

    environment: Any = None  # a Gymnasium id; or a function that makes one, also as "file.py:name"
    options: dict[str, Any] = {}

    law: Any = None  # "file.py:name", or from Python the object

    # From Python only: a data frame, or arrays.
    table: Any = None
    x: Any = None
    x_next: Any = None
    u: Any = None

    @property
    def has_source(self) -> bool:
        return bool(self.given("file", "simulator", "environment", "table", "x"))

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = self.given("file", "simulator", "environment", "table", "x")
        if len(sources) > 1:
            raise ValueError(f"give either {sources[0]} or {sources[1]}, not both")
        if not sources and not self.given("law", "samples"):
            raise ValueError('give file = "data.csv", or simulator = "file.py:step" with samples')
        recorded = bool(self.given("file", "table", "x"))
        if idle := self.given(*(SIMULATOR_KEYS if recorded else LOG_KEYS)):
            raise ValueError(
                f"{idle[0]} has no effect without a {'simulator' if recorded else 'file'}; remove it"
            )
        if idle := self.given(*(("options",) if self.environment is None else ("vectorized", "cache"))):
            other = "without" if self.environment is None else "with"
            raise ValueError(f"{idle[0]} has no effect {other} an environment; remove it")
        if self.x is None and (idle := self.given("x_next", "u")):
            raise ValueError(f"{idle[0]} has no effect without x; remove it")
        if self.x is not None and self.given("next"):
            raise ValueError("next has no effect beside x; give the next states as x_next")
        if self.time == () and (idle := self.given("time_format", "time_unit")):
            raise ValueError(f"{idle[0]} has no effect without time; name the time column")
        return self


def _column(samples: Any) -> Any:
    try:
        return np.ma.filled(np.ma.asarray(samples, float), np.nan).reshape(len(samples))
    except (TypeError, ValueError):
        raise ValueError("expected one number for each sample") from None


class NoiseKeys(Section):
    """Unless it has a law, whose parameters are its own."""

    file: str | Path | None = None
    column: str | None = None
    samples: Annotated[Any, AfterValidator(_column)] = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.given("file", "column", "samples") not in (["file"], ["file", "column"], ["samples"]):
            raise ValueError('give a law, as in { law = "norm", scale = 0.1 }, or a file of samples')
        return self


def _lowered(table: Any) -> Any:
    return {str(key).lower(): value for key, value in table.items()} if isinstance(table, dict) else table


class Widths(Section):
    """Bandwidths of the present and of the next state; in a Problem, one per variable."""

    x: Annotated[tuple[Positive, ...], BeforeValidator(_listed)]
    y: Annotated[tuple[Positive, ...], BeforeValidator(_listed)]


def _bandwidth(value: Any) -> Any:
    if isinstance(value, str):
        return _choose(value, BANDWIDTH_RULES)
    return Widths.model_validate(value if isinstance(value, dict | Widths) else {"x": value, "y": value})


Bandwidth = Annotated[str | Widths, BeforeValidator(_bandwidth)]


class Estimator(Section):
    method: Annotated[str, _one_of(*METHODS)] = "adaptive"
    confidence: Annotated[Finite, Field(gt=0, lt=1)] = 0.95
    route: Annotated[str, _one_of("auto", "lattice", "start", "both")] = "auto"
    kernel: Lowered = "gaussian"
    bandwidth: Bandwidth = "scott"
    margin: Annotated[str, _one_of("chebyshev", "clopper-pearson")] = "chebyshev"
    error: Positive | None = None

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        if self.error is not None and self.route in ("start", "both"):
            raise ValueError(
                f'error chooses a lattice, so it does not go with route = "{self.route}"; remove one'
            )
        for key in self.given(*METHODS_USING):
            if self.method not in METHODS_USING[key] and getattr(self, key) != "lattice":  # as all others
                methods = " or ".join(f'"{method}"' for method in METHODS_USING[key])
                raise ValueError(
                    f'{key} has no effect under method "{self.method}"; remove it, or set method = {methods}'
                )
        return self


class Model(Section):
    transitions: Annotated[Whole, Field(le=2_000_000_000)] | None = None  # the budget for landing states
    landing: bool = True
    flat: bool = False
    actions: Annotated[Literal["auto", "all", "useful"], _one_of("auto", "all", "useful")] = "auto"


class Lipschitz(Section):
    next: dict[str, Range] = {}
    repeats: Annotated[Count, Field(le=10_000)] | None = None
    kernel: Lowered = "gaussian"
    bandwidth: Bandwidth = "rate"


class Assumptions(Section):
    density: Positive | None = None
    second_derivative: NonNegative | None = None
    third_derivative: Annotated[tuple[NonNegative, NonNegative], BeforeValidator(_doubled)] | None = None
    lipschitz: NonNegative | None = None
    additive_noise: bool = False
    independent_noise: bool = False  # of each other, though their samples were taken together


class ControllerKeys(Section):
    function: Any = None  # "file.py:name"; or from Python the function, class or object
    rule: dict[str, Annotated[str, BeforeValidator(_expression)]] | None = None  # by input

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if len(self.given("function", "rule")) > 1:
            raise ValueError("give either function or rule, not both")
        return self


def _start(value: Any, as_side: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, dict):
        return _or_name(value, as_side)
    parameters = {key: each for key, each in value.items() if key != "law"}
    if not (
        isinstance(value.get("law"), str)
        and all(isinstance(_number(each), Real) for each in parameters.values())
    ):
        raise ValueError('write a law with its parameters, as in { law = "norm", scale = 0.3 }')
    return value


def _initial(value: Any, as_table: ValidatorFunctionWrapHandler) -> Any:
    return _choose(value, (EPISODES,)) if isinstance(value, str) else as_table(value)


class ProblemFile(Section):
    version: Literal[1] = 1
    state: Annotated[dict[str, StateVariable], Field(min_length=1, max_length=MAX_VARIABLES)]
    regions: dict[str, Any] = {}  # an inequality, or boxes
    data: Data = Data.model_construct()
    dynamics: dict[str, Annotated[str, BeforeValidator(_expression)]] = {}
    noise: Annotated[
        dict[str, Annotated[dict[str, Any], BeforeValidator(_lowered)]], Field(max_length=MAX_VARIABLES)
    ] = {}
    properties: dict[str, str] = {}
    actions: Annotated[dict[str, Numbers], Field(max_length=MAX_ACTIONS)] = {}
    inputs: dict[str, Input] = {}
    disturbances: Annotated[dict[str, DisturbanceKeys], Field(max_length=MAX_DISTURBANCES)] = {}
    rewards: dict[str, Annotated[Reward, BeforeValidator(_reward)]] = {}
    policy: PolicyKeys = PolicyKeys()
    controller: ControllerKeys = ControllerKeys()
    # Or EPISODES.
    initial: Annotated[dict[str, Annotated[PointOrSide, WrapValidator(_start)]], WrapValidator(_initial)] = {}
    estimator: Estimator = Estimator()
    model: Model = Model()
    lipschitz: Lipschitz = Lipschitz()
    assumptions: Assumptions = Assumptions()


def rules_of(bandwidth: Bandwidth) -> tuple[str | tuple[float, ...], str | tuple[float, ...]]:
    """For x and for y."""
    return (bandwidth, bandwidth) if isinstance(bandwidth, str) else (bandwidth.x, bandwidth.y)

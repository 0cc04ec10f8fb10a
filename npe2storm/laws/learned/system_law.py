"""The law of a whole system: a fit for each named action and each mode. Numeric inputs share their fit."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.data.equations import substituted
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.fit import fit_law
from npe2storm.laws.learned.kept_fits import Fit, kept
from npe2storm.laws.learned.law import AdaptiveLaw, Part
from npe2storm.laws.learned.law_file import read_law, write_law
from npe2storm.laws.learned.logarithms import NEARLY_ZERO, Floor, Logarithms, find_logarithms
from npe2storm.laws.learned.successors import DRAWS, Successors, counts_predict_better
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.markov_test import diagnose
from npe2storm.laws.rules import rules_of
from npe2storm.runtime.progress import track
from npe2storm.runtime.threads import one_blas_thread
from npe2storm.space.axis import MOST_MODES, ValueAxis, midway
from npe2storm.space.grid import Grid
from npe2storm.space.whole_steps import with_values_found

MOST_COMBINATIONS = 64  # of modes; each costs a fit, and a transform a step
TRIAL_SAMPLES, TESTED_SAMPLES = 5000, 100_000  # that show whether successors must be counted


@dataclass(frozen=True, eq=False, repr=False)
class Law:
    """It knows the ranges that its samples came from, and nothing of cells, regions or properties."""

    domain: Grid  # the ranges as a single cell
    data: Transitions
    parts: tuple[Part, ...]  # an action or a mode with too few samples has none
    is_counted: bool = False  # then it has no parts
    logarithms: Logarithms | None = None  # with them, its parts are those of `as_fitted`
    nominal: tuple[int, ...] = ()  # variables that are modes since they follow no trend, however many values

    @cached_property
    def modes(self) -> Ints:
        """Those, and the variables with the fewest values, as long as their combinations stay few."""
        counts = np.array([np.inf if axis.values is None else len(axis.values) for axis in self.domain.axes])
        order = np.argsort(counts, kind="stable")
        few = (counts[order] <= MOST_MODES) & (counts[order].cumprod() <= MOST_COMBINATIONS)
        return np.union1d(order[few], self.nominal).astype(int)

    def group_of(self, x: Floats, action: Ints) -> Ints:
        """Steps with the same number share a fit."""
        group = action * np.int64(self.data.u is None)
        for index in self.modes:
            axis = self.domain.axes[index]
            assert axis.values is not None
            group = group * len(axis.values) + axis.nearest(x[:, index])
        return group

    @property
    def as_fitted(self) -> "Law":
        """In the coordinates of its parts. A law that kept itself here would outlive its last use."""
        return self._in_logarithms or self

    @cached_property
    def _in_logarithms(self) -> "Law | None":
        if not (logarithms := self.logarithms):
            return None
        domain, data = logarithms.of_grid(self.domain), logarithms.of_data(self.data)
        return replace(self, domain=domain, data=data, logarithms=None)

    def fitted_to(self, samples: Ints, for_runs: bool) -> Part:
        """They have one action, unless inputs are pooled, and one mode."""
        domain, data = self.as_fitted.domain, self.as_fitted.data
        # No copy of what may be millions of rows.
        rows = slice(None) if len(samples) == len(data) else samples
        z, mode = coordinates_of(data, rows), np.full(len(domain.axes), np.nan)
        for index in self.modes:
            z = z.copy()
            z[:, index] = mode[index] = domain.axes[index].snapped(z[:1, index])[0]
        guesses = _guesses(data, data.action[samples[0]])
        fit = fit_law(z, data.y[rows], domain.axes, self.modes, rules_of(data), for_runs, guesses)
        if logarithms := self.logarithms:  # those stay positive
            floor = Floor.beneath(z, logarithms, self.domain)
            for each in (fit, *(law for law, _ in fit.kinds)):
                each.limits[0, logarithms.axes] = each.limits[0, logarithms.axes].clip(NEARLY_ZERO)
            fit = replace(
                fit, floor=floor, kinds=tuple((replace(law, floor=floor), own) for law, own in fit.kinds)
            )
        action = None if data.u is not None else data.actions.names[data.action[samples[0]]]
        return Part(action, mode, fit, samples)

    @cached_property
    def successors(self) -> Successors:
        return Successors(self.data)

    def __repr__(self) -> str:
        return f"<Law of {', '.join(self.domain.names)}, from {len(self.data):,} transitions>"

    def save(self, path: Path | str, force: bool = False) -> Path:
        """Write the law, with its samples, for `load_law`."""
        return write_law(Path(path), force, self.domain, self.data, self.fit)

    @property
    def fit(self) -> Fit:
        """All but the domain and the data."""
        return self.parts, self.is_counted, self.logarithms, self.nominal

    def suited(self, for_runs: bool) -> "Law":
        """Runs can follow two things that an interval model cannot: a scale by which the noise is resized,
        and a thin slab of jumps, for which the model has rates. They lack its kinds and inner walls. Only
        fits that it changes are made anew."""

        def matters(fit: AdaptiveLaw) -> bool:
            noise, scans = fit.noise, fit.patches.scans if fit.patches else ()
            has_slabs = not fit.support.many and any(scan.is_line for scan in scans)
            if noise.scale or has_slabs:
                return not for_runs
            has_jumps = not fit.support.many and bool(noise.is_jump(noise.residuals).any())
            return for_runs and (len(noise.nodes) > 1 or has_jumps or bool(fit.kinds or fit.walls))

        if not any(matters(part.law) for part in self.parts):
            return self
        refit = partial(self.fitted_to, for_runs=for_runs)
        parts = tuple(refit(part.samples) if matters(part.law) else part for part in self.parts)
        return replace(self, parts=parts)

    def part_of(self, x: Floats, action: Ints) -> Ints:
        """The number of the part that speaks for each step; -1 if its action or mode has none."""
        firsts = [part.samples[0] for part in self.parts]
        own, codes = self.group_of(self.data.x[firsts], self.data.action[firsts]), self.group_of(x, action)
        if len(own) < 2:
            return np.where(codes == own[0], 0, -1) if len(own) else np.full(len(x), -1)
        found = np.searchsorted(own, codes).clip(max=len(own) - 1)
        return np.where(own[found] == codes, found, -1)

    def faults(self, data: Transitions, rows: Bools | None = None) -> list[str]:
        """What shows that a log is not Markov. `data` are these `rows` of its samples, in a problem."""
        residuals = self.as_fitted.residuals if rows is None else self.as_fitted.residuals[rows]
        return diagnose(
            self.logarithms.of_data(data) if self.logarithms else data, residuals, self.domain.names
        )

    def title_of(self, part: Part) -> str:
        modes = [
            axis.value_text(value) for axis, value in zip(self.domain.axes, part.mode) if not np.isnan(value)
        ]
        return ", ".join(["all actions" if part.action is None else part.action, *modes])

    @cached_property
    def residuals(self) -> Floats:
        """Of every sample; NaN where there is no fit."""
        if self.is_counted:
            return self.successors.residuals
        residuals = np.full(self.data.y.shape, np.nan, np.float32)
        for part in self.parts:
            residuals[part.samples] = part.law.residuals
        if logarithms := self.logarithms:
            residuals[:, logarithms.axes] = -self.data.y[:, logarithms.axes] * np.expm1(
                -residuals[:, logarithms.axes]
            )
        return residuals


def load_law(path: Path | str) -> Law:
    """From the file that `law.save` or `npe2storm fit` wrote."""
    domain, data, fit = read_law(Path(path).expanduser())
    with one_blas_thread():
        return fit_system(domain, data) if fit is None else Law(domain, data, *fit)


def fit_system(domain: Grid, data: Transitions, for_runs: bool | None = None) -> Law:
    """`for_runs` is as in `Law.suited`; by default, as suits the route that so many variables take."""
    domain = Grid(tuple(map(with_values_found, domain.axes, data.x.T, data.y.T)))
    for_runs = len(domain.axes) > TUNING.few_variables if for_runs is None else for_runs
    return Law(domain, data, *kept(lambda *given: _chosen(*given).fit, domain, data, for_runs))


def _chosen(domain: Grid, data: Transitions, for_runs: bool) -> Law:
    """A fit, unless plain counts predict better: of the whole state, or of a variable's listed values."""
    blank, axes = Law(domain, data, ()), list(range(len(domain.axes)))
    if all(axis.values is not None for axis in domain.axes) and _has_few_inputs(data):
        # A fit to a board is slow, and a part of the samples mostly shows that it is in vain.
        for some in (_some(data, TRIAL_SAMPLES), data)[len(data) <= TRIAL_SAMPLES :]:
            if _is_contradicted(law := _fitted(replace(blank, data=some), for_runs), axes):
                return replace(blank, is_counted=True)
        return law
    law = _fitted(blank, for_runs)
    listed = (index for index in axes if isinstance(domain.axes[index], ValueAxis) and index not in law.modes)
    nominal = tuple(index for index in listed if _is_contradicted(law.as_fitted, [index, *law.modes]))
    return _fitted(replace(blank, nominal=nominal), for_runs) if nominal else law


def _has_few_inputs(data: Transitions) -> bool:
    """Whether the inputs and the disturbances all take only some values."""
    inputs = np.zeros((len(data), 0)) if data.u is None else data.u[thinned(len(data), TRIAL_SAMPLES)]
    is_listed = all(each.values for each in data.actions.disturbances)
    return is_listed and all(2 * len(np.unique(column)) < len(column) for column in inputs.T)


def _some(data: Transitions, most: int) -> Transitions:
    kept = np.zeros(len(data), bool)
    kept[thinned(len(data), most)] = True
    return data.only(kept)


def _is_contradicted(law: Law, axes: list[int]) -> bool:
    """On those variables, which take only some values."""
    data, rng = _some(law.data, TESTED_SAMPLES), np.random.default_rng(0)
    if not len(data := data.only(law.part_of(data.x, data.action) >= 0)):
        return False
    z, number = coordinates_of(data, slice(None)), law.part_of(data.x, data.action)
    drawn = np.empty((len(z), DRAWS, len(law.domain.axes)))
    for index in np.unique(number):
        drawn[number == index] = law.parts[index].law.draw(z[number == index], DRAWS, rng)[0]
    outcomes = np.concatenate([data.y[:, None], drawn], axis=1)
    for index, axis in ((index, law.domain.axes[index]) for index in axes):
        assert axis.values is not None
        outcomes[..., index] = np.searchsorted(midway(axis.values), axis.fold(outcomes[..., index]))
    others = z[:, len(law.domain.axes) :] if _has_few_inputs(data) else z[:, :0]
    return counts_predict_better(
        np.c_[z[:, axes], others, data.action * (data.u is None)], outcomes[..., axes]
    )


def _guesses(data: Transitions, action: int) -> dict[int, tuple]:
    """By variable, over z. A named action's inputs are no part of that."""
    d, inputs = data.x.shape[1], data.actions.inputs[action] if data.u is None else ()
    moved = {d + len(inputs) + k: d + k for k in range(len(data.actions.disturbances))}
    constants = {d + k: float(u) for k, u in enumerate(inputs)}
    return {axis: substituted(each, moved | constants) for axis, each in enumerate(data.guesses) if each}


def _fitted(law: Law, for_runs: bool) -> Law:
    group = law.group_of(law.data.x, law.data.action)
    numbers, counts = np.unique(group, return_counts=True)
    groups = [
        np.flatnonzero(group == each).astype(np.int32) for each in numbers[counts >= fewest_samples(law.data)]
    ]
    law = replace(law, logarithms=find_logarithms(law.domain, law.data, groups))
    parts = (law.fitted_to(samples, for_runs) for samples in track(groups, "Estimating", len(groups)))
    return replace(law, parts=tuple(parts))


def coordinates_of(data: Transitions, rows: Ints | Bools | slice) -> Floats:
    """z: the state, then any inputs and disturbances."""
    parts = [part[rows] for part in data.conditions]
    return parts[0] if len(parts) == 1 else np.column_stack(parts)


def fewest_samples(data: Transitions) -> int:
    return TUNING.samples_per_coordinate * (1 + sum(part.shape[1] for part in data.conditions))


def require_a_fit(law: Law, data: Transitions) -> None:
    """`data` are its samples as a problem has them."""
    if not law.is_counted and not any(part.action in (None, *data.actions.names) for part in law.parts):
        count = np.unique(law.group_of(data.x, data.action), return_counts=True)[1].max(initial=0)
        raise InputError(
            f"too few samples: {count} transitions start within the state ranges"
            f"{' under the commonest action and mode' * int(count < len(data))}, and the estimator needs "
            f"{fewest_samples(data)}; bring more samples or widen the ranges"
        )

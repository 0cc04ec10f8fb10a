"""Examples 5.1 to 5.3: one transition probability, and Lipschitz constants."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import norm

from npe2storm.api.run import solve
from npe2storm.arrays import Floats
from npe2storm.bench.paper.figures import curves, heat, save, sheet
from npe2storm.bench.tables import Row
from npe2storm.laws.kernel.density import ConditionalDensity
from npe2storm.problem import Problem, load_problem, load_transitions
from npe2storm.routes.lattice.lipschitz import estimate_lipschitz
from npe2storm.runtime.progress import track

METHODS = ("paper", "adaptive")


def example_5_1(out: Path, quick: bool) -> list[Row]:
    problem, runs = load_problem("paper_linear"), 3 if quick else 10
    sizes = [1000, 10_000, 100_000] + [1_000_000] * (not quick)
    chance = (norm.cdf(0) - norm.cdf(-1)) * (norm.cdf(0.5) - norm.cdf(-0.5))
    constant = 2 * norm.pdf(1) * norm.pdf(0)

    def at_start(variant: Problem) -> float:
        result = solve(variant, load_transitions(variant))
        return float(result.answers["enter"].estimate.flat[result.space.initial[0]])

    chances, constants = {}, {}
    for method in METHODS:
        variants = _variants(problem, method, sizes, runs)
        chances[method] = np.array(
            [[at_start(each) for each in row] for row in track(variants, "Example 5.1")]
        )
        constants[method] = _constants(variants)[0]
    misses = {method: np.abs(chances[method] - chance) for method in METHODS}
    figure, (left, right) = sheet(f"Figure 2: Example 5.1, {runs} runs", 1, 2)
    curves(left, "Error in the probability", sizes, misses)
    left.set_yscale("log")
    curves(right, "Lipschitz constant", sizes, constants, constant)
    save(figure, out, 2)

    errors = {method: np.abs(constants[method] - constant) for method in METHODS}
    return [
        _row(f"probability, n = {sizes[-1]:,}", 0.1484, chance, {m: chances[m][-1].mean() for m in METHODS}),
        *_convergence("the probability", sizes, misses, -1 / 3),
        _row(f"L, n = {sizes[-1]:,}", 0.1931, constant, {m: constants[m][-1].mean() for m in METHODS}),
        *_convergence("L", sizes, errors, -1 / 5),
    ]


def example_5_2(out: Path, quick: bool) -> list[Row]:
    problem = load_problem("paper_mixture")
    figure, panels = sheet("Figure 3: Example 5.2", 2, 3)
    data, box = load_transitions(problem), (-1, 1, *problem.lipschitz.next["x"])
    x, y = np.linspace(*box[:2], 41)[:, None], np.linspace(*box[2:], 141)[:, None]
    densities = {"The density": 0.8 * norm.pdf(y.T - x / 2 - 3) + 0.2 * norm.pdf(y.T - x / 2 + 3)}
    for rule in ("rate", "scott"):
        densities[f'Estimate, bandwidth "{rule}"'] = ConditionalDensity.fit(data.x, data.y, rule).density(
            x, y
        )
    for panel, (title, density) in zip(panels, densities.items()):
        heat(panel, title, density, box, 0.35, ("x", "y"))
    published = {10_000: "[0.022, 0.175]", 30_000: "", 60_000: "[0.050, 0.147]", 100_000: "[0.057, 0.142]"}
    rows = _ranges(problem, 0.4 * norm.pdf(1), 0.0968, published, 2 if quick else 10, panels[3:])
    save(figure, out, 3)
    return rows


def example_5_3(out: Path, quick: bool) -> list[Row]:
    figure, panels = sheet("Figure 4: Example 5.3", 1, 3)
    exact, published = 2 * 3 * np.sqrt(3) / (8 * np.pi), dict.fromkeys([10_000, 30_000, 70_000, 130_000], "")
    rows = _ranges(load_problem("paper_cauchy"), exact, 0.4135, published, 2 if quick else 10, panels)
    save(figure, out, 4)
    return rows


def constant_of_5_6(quick: bool) -> list[Row]:
    """The exact value is our matrix's: its longest column times a Gaussian's steepest slope."""
    problem = load_problem("paper_rivals")
    found = {m: _constants(_variants(problem, m, [2000], 2 if quick else 20)).mean((1, 2)) for m in METHODS}
    exact = np.hypot(0.1, 0.5) * norm.pdf(1) * norm.pdf(0)
    return [
        _row("L, n = 2,000", None, exact, {m: found[m][0] for m in METHODS}),
        _row("upper bound on L", 0.0722, None, {m: found[m][2] for m in METHODS}),
    ]


def _ranges(
    problem: Problem,
    exact: float,
    stated: float,
    published: dict[int, str],
    runs: int,
    panels: Sequence[Axes],
) -> list[Row]:
    sizes = list(published)
    found = {method: _constants(_variants(problem, method, sizes, runs)) for method in METHODS}
    for panel, (method, (estimate, lower, upper)) in zip(panels, found.items()):
        curves(
            panel,
            f"Range, method {method}",
            sizes,
            {"upper": upper, "estimate": estimate, "lower": lower},
            exact,
        )
    curves(panels[2], f"Estimates of {runs} runs", sizes, {m: found[m][0] for m in METHODS}, exact)

    rows = [_row(f"L, n = {sizes[-1]:,}", stated, exact, {m: found[m][0, -1].mean() for m in METHODS})]
    for k, (n, printed) in enumerate(published.items()):
        ranges = {m: "[{:.3f}, {:.3f}]".format(*found[m][1:, k].mean(1)) for m in METHODS}
        rows.append(_row(f"range, n = {n:,}", printed, None, ranges))
    held = {
        m: f"{np.sum((found[m][1] <= exact) & (exact <= found[m][2]))} of {found[m][0].size}" for m in METHODS
    }
    rows.append(_row("ranges that hold L", None, None, held))
    margins = {m: found[m][2] - found[m][0] for m in METHODS}
    errors = {m: np.abs(found[m][0] - exact) for m in METHODS}
    return [
        *rows,
        _slope("the half-width", sizes, margins, -1 / 4),
        _slope("the error", sizes, errors, -1 / 4),
    ]


def _variants(problem: Problem, method: str, sizes: list[int], runs: int) -> list[list[Problem]]:
    return [
        [
            problem.changed(estimator={"method": method}, data={"samples": n, "seed": seed})
            for seed in range(runs)
        ]
        for n in sizes
    ]


def _constants(variants: list[list[Problem]]) -> Floats:
    """The estimates and the ends of their ranges, of shape (3, sizes, runs)."""
    found = [list(map(estimate_lipschitz, row)) for row in variants]
    return np.array([[(c.estimate, c.lower, c.upper) for c in row] for row in found], float).transpose(
        2, 0, 1
    )


def _convergence(what: str, sizes: list[int], errors: dict[str, Floats], predicted: float) -> list[Row]:
    means = [{method: errors[method][k].mean() for method in METHODS} for k in range(len(sizes))]
    rows = [_row(f"mean error in {what}, n = {n:,}", None, None, mean) for n, mean in zip(sizes, means)]
    return [*rows, _slope("that error", sizes, errors, predicted)]


def _slope(what: str, sizes: list[int], values: dict[str, Floats], predicted: float) -> Row:
    slopes = {m: round(np.polyfit(np.log(sizes), np.log(values[m].mean(1)), 1)[0], 2) for m in METHODS}
    return _row(f"log-log slope of {what}", round(predicted, 2), None, slopes)


def _row(quantity: str, published: object, exact: float | None, ours: Mapping[str, object]) -> Row:
    return {"quantity": quantity, "published": published, "exact": exact, **ours}

"""A result in words. The terminal, the page and the notebook all show these same sentences."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.arrays import Bools, Floats
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.syntax import Expectation, Operator, Probability, is_query
from npe2storm.problem.writing import entry_line
from npe2storm.results.result import Answer, Result
from npe2storm.space.grid import Grid, shape_text

GAP_PARTS = {
    "sampling": "sampling error",
    "grid": "the size of the cells",
    "no_data": "places without data",
    "leaving": "runs that leave the ranges",
    "disturbances": "what the disturbances may do",
    "slack": "the shield's slack",
}
TO_PASTE = "The log passes its tests with this added to [state]:"
Real = float | np.floating
Fact = tuple[str, str]  # a heading and its text


@dataclass(frozen=True)
class Finding:
    """One property's answer."""

    name: str
    text: str
    headline: str
    status: str  # "holds", "fails", "undecided", or "" for a query
    facts: list[Fact]


@dataclass(frozen=True)
class Summary:
    findings: list[Finding]
    guarantee: Fact
    facts: dict[str, str]
    remarks: list[str]
    alarm: str  # comes before all else
    to_paste: list[str]  # lines for [state]


def summarise(result: Result) -> Summary:
    guarantee = result.guarantee
    level = f", {100 * guarantee.confidence:.10g}% confidence" if guarantee.confidence else ""
    others = dict.fromkeys(
        f"Where it is {answer.guarantee.kind}: {answer.guarantee.statement}"
        for answer in result.answers.values()
        if answer.guarantee != guarantee
    )
    return Summary(
        [_finding(result, answer) for answer in result.answers.values()],
        (guarantee.kind + level, " ".join([guarantee.statement, *others])),
        {"Data": _data(result), "Model": _model(result), "Cross-check": _cross_check(result)},
        remarks(result),
        "The engines disagree: do not use these numbers." if result.cross_check.agree is False else "",
        [entry_line(name, keys) for name, keys in result.suggested_state.items()],
    )


def exit_status(result: Result) -> int:
    """3 if the engines disagree; 1 if a threshold is not shown to hold in every initial cell; else 0."""
    if result.cross_check.agree is False:
        return 3
    return int(any(holds_initially(result, answer) is False for answer in result.answers.values()))


def holds_initially(result: Result, answer: Answer) -> bool | None:
    """Whether the property is shown to hold in every initial cell; None for a query."""
    if is_query(result.problem.properties[answer.name].formula):
        return None
    counts = verdict_counts(result, answer)
    return counts is not None and counts["holds"] == len(result.space.initial)


def verdict_counts(result: Result, answer: Answer) -> dict[str, int] | None:
    if answer.verdict is None:
        return None
    initial = answer.verdict.ravel()[result.space.initial]
    return {verdict: int(np.sum(initial == verdict)) for verdict in ("holds", "fails", "undecided")}


def extreme_cells(result: Result, answer: Answer) -> tuple[int, int]:
    """The worst and the best initial cell. The best is one with data, and not settled at once."""
    initial = result.space.initial
    lower, upper = answer.lower.ravel()[initial], answer.upper.ravel()[initial]
    wants_small = _wants_small(result, answer)
    assured, hoped = (-upper, -lower) if wants_small else (lower, upper)
    is_open = assured < (-answer.range[0] if wants_small else answer.range[1])
    order = np.lexsort((hoped, assured))
    unsettled = order[is_open[order] & answer.known.ravel()[initial[order]]]
    return int(initial[order[0]]), int(initial[unsettled[-1] if len(unsettled) else order[-1]])


def decided(result: Result, answer: Answer) -> Bools:
    """The cells whose probability is 0 or 1 whatever the action, like those of a goal."""
    formula = result.problem.properties[answer.name].formula
    at_once = isinstance(formula, Probability) and formula.path.first == 0
    return at_once & (answer.lower == answer.upper) & np.isin(answer.lower, (0, 1))


def remarks(result: Result) -> list[str]:
    found = [*result.notes, *result.data.notes]
    if "state search" in result.timings and not result.suggested_state:
        found.append("A search among lagged copies, fading means and clocks found no state that passes.")
    for answer in result.answers.values():
        found += [f"{answer.name}: {note}" for note in answer.notes]
        if answer.policy is None:
            continue
        tried = result.supported.sum(-1)[answer.lower < answer.upper]
        if alone := np.sum(tried == 1):
            found.append(
                f"{answer.name}: in {count(alone, 'cell')} the policy's action wins only because it is "
                "the only one tried there. Try the others there before calling it the best."
            )
        if some := np.sum((tried > 1) & (tried < len(result.data.actions))):
            found.append(
                f"{answer.name}: in {count(some, 'cell')} the policy chose among only some of the "
                "actions, since the rest were not tried there."
            )
    return list(dict.fromkeys(found))


def interval(lower: Real, upper: Real) -> str:
    """Rounded outwards, with enough digits to show the distance from 0 and from 1."""
    places = _places(min(upper, 1 - lower))
    ends = (
        Decimal(f"{value:.14f}").quantize(Decimal(10) ** -places, rounding)
        for value, rounding in ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
    )
    return "[" + ", ".join(f"{end.normalize() + 0:f}" for end in ends) + "]"


def probability(value: Real) -> str:
    return np.format_float_positional(value, _places(min(value, 1 - value)), trim="-")


def _places(distance: Real) -> int:
    return int(np.clip(2 - np.floor(np.log10(distance)), 3, 6)) if distance > 0 else 3


def cell_text(grid: Grid, cell: int) -> str:
    index = np.unravel_index(cell, grid.shape)
    return ", ".join(axis.cell_text(int(i)) for axis, i in zip(grid.axes, index))


def count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def duration(steps: int, data: Transitions) -> str:
    if data.step_time is None:
        return count(steps, "step")
    time = steps * data.step_time
    unit = data.time_unit or "time units"
    unit = unit[:-1] if time == 1 and unit in ("days", "months", "years", "time units") else unit
    return f"{count(steps, 'step')} ({time:.6g} {unit})"


def _wants_small(result: Result, answer: Answer) -> bool:
    formula = result.problem.properties[answer.name].formula
    if not isinstance(formula, Operator):
        return False
    return not formula.threshold.from_below if formula.threshold else formula.policy == "min"


def _finding(result: Result, answer: Answer) -> Finding:
    formula, initial = result.problem.properties[answer.name].formula, result.space.initial
    facts: list[Fact] = []
    headline, status = _verdict(result, answer)
    if isinstance(formula, Operator):
        spread, facts = _starts(result, answer, formula)
        if not headline and answer.guarantee.kind == "none":
            headline, status = f"{spread}, with no guarantee", "undecided"
        headline = headline or spread
        facts += _checked(result, answer, status)
        if answer.horizon is not None:
            facts.append(("Horizon", duration(answer.horizon, result.data)))
        cell = extreme_cells(result, answer)[1]
        if answer.policy is not None and len(answer.policy) and not decided(result, answer).flat[cell]:
            first = answer.policy[0].flat[cell]
            action = "no action has enough data" if first < 0 else f"take {result.data.actions.names[first]}"
            start = "that start" if len(initial) == 1 else "the best start"
            facts.append(("Policy", f"from {start}, at step 0: {action}"))
        if answer.progress:
            facts.append(
                ("Progress", f"the policy keeps one of {len(answer.progress.names):,} states of the formula")
            )
        facts += _shield(result, answer)
    if (width := sum(answer.gap.values())) > 1e-12:
        shares = sorted(
            ((answer.gap.get(key, 0) / width, text) for key, text in GAP_PARTS.items()), reverse=True
        )
        parts = ", ".join(f"{share:.0%} from {text}" for share, text in shares if share >= 0.005)
        facts.append(("Gap", f"{width:.2g} wide{' on average' * (len(initial) > 1)}: {parts}"))
    if answer.reason:
        facts.append(("Guarantee", f"{answer.guarantee.kind}: {answer.reason}"))
    if answer.guarantee == NO_GUARANTEE:
        facts.append(("Advice", "Mend the state first, as the notes below say."))
    elif answer.advice and (status in ("", "undecided") or "undecided" in headline):
        facts.append(("Advice", answer.advice))
    return Finding(answer.name, answer.text, headline, status, facts)


def _shield(result: Result, answer: Answer) -> list[Fact]:
    """At the worst start."""
    if not (shield := answer.shield):
        return []
    cell, width = extreme_cells(result, answer)[0], shield.allowed.sum(-1)

    def bounds(lower: Floats, upper: Floats) -> str:
        return interval(lower.flat[cell], upper.flat[cell])

    facts = [
        (
            "Shield",
            f"the bounds hold for every choice among the allowed actions, {width[width > 0].mean():.2g} of "
            f"{len(result.data.actions)} on average; the best policy alone has "
            + bounds(shield.best.lower, shield.best.upper),
        )
    ]
    if shield.cost and shield.best.cost:
        own, best = bounds(*shield.cost), bounds(*shield.best.cost)
        facts.append(("Cost", f"{shield.prefer} {own}, against {best} under the best policy"))
    if rule := shield.rule:
        cost = f", and {shield.prefer} {bounds(*rule.cost)}" if rule.cost else ""
        facts.append(("One rule", f"rule.csv serves all steps, with {bounds(rule.lower, rule.upper)}{cost}"))
    return facts


def _checked(result: Result, answer: Answer, status: str) -> list[Fact]:
    """The exported model's bounds beside the tighter ones, and which of them the verdict needs."""
    if answer.imdp_lower is None or answer.imdp_upper is None or answer.guarantee.kind == "observed":
        return []
    initial, by_storm = (
        result.space.initial,
        result.cross_check.agree and "storm" in result.cross_check.versions,
    )
    lower, upper = answer.imdp_lower.flat[initial], answer.imdp_upper.flat[initial]
    text = "the same bounds"
    if answer.tighter and len(initial) == 1:
        text = interval(lower[0], upper[0])
    elif answer.tighter:
        shown = interval(answer.lower.flat[initial].mean(), answer.upper.flat[initial].mean())
        text = f"{interval(lower.mean(), upper.mean())} on average over the starts, against {shown}"
    if answer.verdict is not None and answer.imdp_verdict is not None and status != "undecided":
        if lacking := int(np.sum((answer.verdict != answer.imdp_verdict).flat[initial])):
            text += "; the verdict needs the tighter bounds" + f" in {count(lacking, 'cell')}" * (
                len(initial) > 1
            )
        else:
            text += "; the verdict rests on these alone"
    return [("Storm-checked" if by_storm else "Exported", text)]


def _starts(result: Result, answer: Answer, formula: Operator) -> tuple[str, list[Fact]]:
    """A headline for the bounds over the initial cells, and the cells behind it."""
    initial, noun = (
        result.space.initial,
        "expected reward" if isinstance(formula, Expectation) else "probability",
    )

    def bounds(cell: int) -> str:
        return interval(answer.lower.flat[cell], answer.upper.flat[cell])

    def start(title: str, cell: int) -> Fact:
        if decided(result, answer).flat[cell]:
            value = f"{answer.lower.flat[cell]:g}, already decided"
        elif answer.known.flat[cell]:
            value = f"{bounds(cell)}, estimate {probability(answer.estimate.flat[cell])}"
        else:
            value = f"{bounds(cell)}, too few data there"
        return title, f"{cell_text(result.space.grid, cell)}: {value}"

    worst, best = extreme_cells(result, answer)
    if len(initial) == 1:
        return f"The {noun} is in {bounds(worst)}", [start("Start", worst)]
    settled = decided(result, answer).flat[initial]
    blind = ~settled & ~answer.known.flat[initial]
    telling = initial[~settled & ~blind]
    if formula.policy or formula.threshold or not len(telling):
        headline = f"From the worst of the {len(initial):,} initial cells, the {noun} is in {bounds(worst)}"
        return headline, [start("Worst start", worst), start("Best start", best)]
    # A plain P=? does not say whether high is good, so it has no worst start.
    lowest, highest = telling[np.argsort(answer.estimate.flat[telling])[[0, -1]]]
    facts = [start("Lowest start", lowest), start("Highest start", highest)]
    others = {
        "already decided, with probability 1": np.sum(settled & (answer.lower.flat[initial] == 1)),
        "already decided, with probability 0": np.sum(settled & (answer.lower.flat[initial] == 0)),
        "with too few data": np.sum(blind),
    }
    if parts := [f"{count(number, 'cell')} {kind}" for kind, number in others.items() if number]:
        facts.append(("Other starts", "; ".join(parts)))
    among = f"{len(telling):,} of the " * bool(parts) + f"{len(initial):,} initial cells"
    return f"Over {among}, the {noun} runs from {bounds(lowest)} to {bounds(highest)}", facts


def _verdict(result: Result, answer: Answer) -> tuple[str, str]:
    if holds_initially(result, answer) is None:
        return "", ""
    if (counts := verdict_counts(result, answer)) is None:
        return "No verdict: the bounds carry no guarantee", "undecided"
    status = "fails" if counts["fails"] else "undecided" if counts["undecided"] else "holds"
    if (total := sum(counts.values())) == counts[status]:
        return (
            status.capitalize()
            + (" in the initial cell" if total == 1 else f" in all {total:,} initial cells"),
            status,
        )
    parts = ", ".join(f"{verdict} in {number:,}" for verdict, number in counts.items() if number)
    return f"{parts.capitalize()} of the {total:,} initial cells", status


def _data(result: Result) -> str:
    data, cells = result.data, result.space.n_cells
    if not len(data):
        return "none; the transition law is known"
    origin = "as recorded" if data.drawn_from is None else "from the simulator"
    if data.stretch is not None:
        origin = f"from a log, in {count(len(np.unique(data.stretch)), 'unbroken stretch')}"
    parts = [f"{count(len(data), 'transition')} {origin}"]
    if data.skipped_rows:
        parts.append(f"skipped {count(data.skipped_rows, 'row')} with an empty cell")
    if data.started_outside:
        parts.append(f"left out {count(data.started_outside, 'transition')} starting beyond the ranges")
    if unknown := int(np.sum(~result.supported.any(-1))):
        parts.append(f"too few data in {unknown:,} of the {cells:,} cells, whose next step is unknown")
    return "; ".join(parts)


def _model(result: Result) -> str:
    method = result.problem.estimator.method
    shape = shape_text(result.space.grid.shape)
    grid = f"{shape} cells, {count(len(result.data.actions), 'action')}, method {method}"
    if result.model is None:
        return f"{grid}; the interval MDP is too large to build, so nothing was exported"
    model, states = result.model, result.model_states
    text = f"{grid}; an interval MDP with {count(model.n_transitions, 'transition')}"
    if states.landing is not None:
        text += f" and {count(states.landing.n_cells, 'landing state')}"
    is_pruned = model.state_start[result.space.n_cells] < result.supported.size
    return text + ", without the actions that these properties never need" * bool(is_pruned)


def _cross_check(result: Result) -> str:
    check = result.cross_check
    engines = " and ".join(
        "the native solver" if name == "native" else f"{name.capitalize()} {version}"
        for name, version in sorted(check.versions.items(), reverse=True)
    )
    difference = f"largest difference {check.largest_disagreement or 0:.2g}"
    if check.agree is None:
        text = (
            f"None: only {engines} answered." if len(check.versions) == 1 else "None: nothing was compared."
        )
    elif check.agree:
        text = f"{engines} agree on the interval MDP's bounds in every state ({difference})."
    else:
        text = f"{engines} DISAGREE on the interval MDP's bounds ({difference})."
    if result.model is not None and any(answer.tighter for answer in result.answers.values()):
        text += " The tighter bounds are computed without that model; bounds.csv has both."
    if result.model is not None and any(a.guarantee.kind == "observed" for a in result.answers.values()):
        text += " Observed bounds do not come from that model, and are not checked by Storm."
    return " ".join([text, *check.remarks])

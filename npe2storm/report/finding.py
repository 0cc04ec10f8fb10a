"""One property in words: the question, the answer, what to do, and how far to trust it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.arrays import Floats
from npe2storm.pctl.parser import parse
from npe2storm.pctl.syntax import Operator, names_no_policy
from npe2storm.report.cells import decided, extreme_cells, featured_cell, is_chance
from npe2storm.report.extent import extent_of
from npe2storm.report.headline import Fact, headline_of
from npe2storm.report.question import count, question, terms
from npe2storm.report.rounding import interval
from npe2storm.report.trust import claim_guarantee, guarantee_text
from npe2storm.results.claim import SOURCES
from npe2storm.results.load_policy import load_policy
from npe2storm.results.result import Answer, Result

GAP_PARTS = {
    "sampling": "sampling error",
    "grid": "the size of the cells",
    "no_data": "places without data",
    "budget": "the size of the model",
    "leaving": "runs that leave the ranges",
    "disturbances": "what the disturbances may do",
    "slack": "the shield's slack",
    "starts": "how the answer varies over the initial set",
    "policy": "what another policy might gain",
}


@dataclass(frozen=True)
class Finding:
    name: str
    question: str
    terms: list[str]  # what the question's names stand for, unless an earlier one has said so
    headline: str
    status: str  # "holds", "fails", "undecided", or "" for a query
    facts: list[Fact]


def findings(result: Result) -> Iterator[Finding]:
    defined: set[str] = set()
    for answer in result.answers.values():
        formula, headline = result.problem.properties[answer.name].formula, headline_of(result, answer)
        new = [
            term
            for term in terms(result.problem, formula, answer.guarantee.kind == "observed")
            if term not in defined
        ]
        defined.update(new)
        facts = [
            *headline.facts,
            *_policy(result, answer),
            *_theirs(result, answer),
            *_shield(result, answer),
        ]
        facts += _trust(result, answer)
        if isinstance(formula, Operator):
            facts += _checked(result, answer, headline.status)
        facts += _gap(result, answer)
        if answer.guarantee == NO_GUARANTEE:
            facts.append(("Advice", "Mend the state first, as the notes below say."))
        elif answer.advice and (headline.status in ("", "undecided") or "undecided" in headline.text):
            more = answer.own_start.more_samples if answer.own_start else ""
            facts.append(("Advice", f"{answer.advice} {more}".strip()))
        if answer.start and (needed := answer.start.samples_to_decide):
            facts.append(("To decide", f"about {needed:,} samples in all, if the estimate stays"))
        facts.append(("Formula", answer.text))
        yield Finding(answer.name, question_of(result, answer), new, headline.text, headline.status, facts)


def question_of(result: Result, answer: Answer) -> str:
    """As it was written, which a model of an environment may have added to."""
    problem, formula = result.problem, result.problem.properties[answer.name].formula
    formula = parse(answer.text) if problem.environment else formula
    if problem.controller and names_no_policy(formula):
        return question(formula, result.data, "Under the controller")
    is_as_run = answer.guarantee.kind == "observed" or (
        answer.start and answer.start.sources == ("episodes",)
    )
    return question(
        formula, result.data, "As the system was run" * bool(is_as_run and len(result.data.actions) > 1)
    )


def checker(result: Result) -> str:
    """What the exported model's bounds are called."""
    by_storm = result.cross_check.agree and "storm" in result.cross_check.versions
    return "Storm-checked" if by_storm else "Exported"


def _trust(result: Result, answer: Answer) -> list[Fact]:
    """Which route gave the answer, if there is a start to run from, and what it claims."""
    if not (start := answer.own_start):
        return [("Guarantee", guarantee_text(answer.guarantee) + f": {answer.reason}" * bool(answer.reason))]
    sides, extent = (("lower", start.below), ("upper", start.above)), extent_of(result)
    route = " and ".join(SOURCES[source] for source in start.sources)
    if len(start.sources) > 1:
        route = "; ".join(f"the {side} bound from {SOURCES[basis.source]}" for side, basis in sides)
    return [("Route", route + extent.other_starts), ("Guarantee", extent.guarantee(answer, start))]


def _policy(result: Result, answer: Answer) -> list[Fact]:
    if answer.learned and (only := answer.learned.policy.only_action) is not None:
        return [("Policy", f"constant: take {result.data.actions.names[only]} in every state, at every step")]
    if answer.has_policy and answer.start and answer.start.scope == "on average":
        return [("Policy", "load_policy gives its action in each state")]
    if answer.learned and answer.own_start and answer.horizon != 0:
        lo, hi = answer.own_start.box
        middle = result.space.ranges.snapped((lo + hi)[None] / 2)[0]
        taken = load_policy(result, answer.name).action(middle)
        where = "the initial state" if np.array_equal(lo, hi) else "the middle of the initial set"
        return [("Policy", f"from {where}, at step 0: take {taken}; it has no table, so use load_policy")]
    cell = extreme_cells(result, answer)[1]
    if answer.policy is None or not len(answer.policy) or decided(result, answer).flat[cell]:
        return []
    own = answer.landing_policy and answer.landing_policy.start
    first = own[1] if own else answer.policy[0].flat[cell]
    action = "no action has enough data" if first < 0 else f"take {result.data.actions.names[first]}"
    text = f"from {'that' if len(result.space.initial) == 1 else 'the best'} start, at step 0: {action}"
    if answer.progress:
        text += "; later actions depend on how far the run has come in the formula"
    return [("Policy", text)]


def _theirs(result: Result, answer: Answer) -> list[Fact]:
    if (theirs := answer.theirs) is None:
        return []
    chance, start, actions = is_chance(result, answer), theirs.start, result.data.actions
    text = f"{interval(theirs.lower.mean(), theirs.upper.mean(), chance)} on average over the cells"
    if start:
        text = f"{interval(start.lower, start.upper, chance)} from the start; {claim_guarantee(start)}"
    facts = [("Controller", text)]
    if found := answer.difference:
        place = result.problem.domain.point_text(found.state)
        index, *inputs = found.theirs
        own = ",".join(f"{name}={value:.4g}" for name, value in zip(actions.input_names, inputs))
        own = own if index < 0 else actions.names[int(index)]
        text = f"most at {place}, at step {found.step}: the controller takes {own}, and our policy "
        facts.append(("They differ", text + actions.names[found.ours]))
    return facts


def _shield(result: Result, answer: Answer) -> list[Fact]:
    if not (shield := answer.shield):
        return []
    cell, choices = featured_cell(result, answer), shield.allowed.sum(-1)[:, ~decided(result, answer)]
    start = "" if len(result.space.initial) == 1 else "worst" if result.problem.initial else "best"
    there = f" from the {start} start" * bool(start)

    def bounds(lower: Floats, upper: Floats, is_chance: bool = True) -> str:
        return interval(lower.flat[cell], upper.flat[cell], is_chance)

    usual = choices.sum() / max(np.count_nonzero(choices), 1)
    text = (
        f"the bounds hold however one chooses among the allowed actions, {usual:.2g} of "
        f"{len(result.data.actions)} on average; the policy without slack has "
        f"{bounds(shield.best.lower, shield.best.upper)}{there}"
    )
    facts = [("Shield", text)]
    if shield.cost and shield.best.cost:
        own, best = bounds(*shield.cost, False), bounds(*shield.best.cost, False)
        facts.append(
            ("Cost", f'the expected total of "{shield.prefer}"{there} is in {own}; without slack, {best}')
        )
    if rule := shield.rule:
        cost = f", at a cost in {bounds(*rule.cost, False)}" if rule.cost else ""
        facts.append(
            ("One rule", f"rule.csv serves all steps, with {bounds(rule.lower, rule.upper)}{there}{cost}")
        )
    return facts


def _checked(result: Result, answer: Answer, status: str) -> list[Fact]:
    """The exported model's bounds beside the tighter ones, and which of them the verdict needs."""
    if answer.imdp_lower is None or answer.imdp_upper is None or answer.guarantee.kind == "observed":
        return []
    initial, chance = result.space.initial, is_chance(result, answer)
    lower, upper = answer.imdp_lower.flat[initial], answer.imdp_upper.flat[initial]
    text = "the same bounds"
    if answer.start and set(answer.start.sources) - {"model", "cells"}:
        text = interval(lower.min(), upper.max(), chance) + extent_of(result).checked_in
    elif answer.tighter and len(initial) == 1:
        text = interval(lower[0], upper[0], chance)
    elif answer.tighter:
        shown = interval(answer.lower.flat[initial].mean(), answer.upper.flat[initial].mean(), chance)
        text = f"{interval(lower.mean(), upper.mean(), chance)} on average over the starts"
        text += f", where the answer has {shown}"
    if answer.start and answer.start.plain_runs:
        text += "; the verdict rests on the runs" * (
            status in ("holds", "fails") and len(answer.start.sources) == 1
        )
    elif answer.verdict is not None and answer.imdp_verdict is not None and status != "undecided":
        verdict = status if answer.own_start and answer.own_start.verdict == status else answer.verdict
        given = np.asarray((verdict != "undecided") & (verdict != answer.imdp_verdict))
        if lacking := int(np.sum(given.flat[initial])):
            cells = f" in {count(lacking, 'cell')}" * (len(initial) > 1)
            text += f"; the verdict needs the tighter bounds{cells}"
        else:
            text += "; the verdict rests on these alone"
    return [(checker(result), text)]


def _gap(result: Result, answer: Answer) -> list[Fact]:
    if (width := sum(answer.gap.values())) <= 1e-12 or (
        answer.start and np.isinf(answer.start.upper - answer.start.lower)
    ):
        return []
    shares = sorted(((part / width, GAP_PARTS[key]) for key, part in answer.gap.items()), reverse=True)
    parts = ", ".join(f"{share:.0%} from {text}" for share, text in shares if share >= 0.005)
    wide = np.format_float_positional(width, 2, fractional=False, trim="-")
    where = "" if answer.own_start else " on average" * (len(result.space.initial) > 1)
    return [("Gap", f"{wide} wide{where}: {parts}")]

"""How far to trust a result: which guarantee covers which of its parts, and what was known beforehand."""

from collections.abc import Iterator

from npe2storm.abstraction.protocol import Guarantee
from npe2storm.problem import Problem
from npe2storm.report.headline import Fact
from npe2storm.results.claim import Claim, strength
from npe2storm.results.result import Answer, Result


def guarantee_text(guarantee: Guarantee) -> str:
    return guarantee.kind + _level(guarantee, ", ")


def claim_guarantee(claim: Claim) -> str:
    below, above = claim.lower_guarantee.kind, claim.upper_guarantee.kind
    if below == above:
        return guarantee_text(claim.guarantee)
    return f"the lower bound is {below} and the upper {above}{_level(claim.guarantee, ', together with ')}"


def guarantees(result: Result) -> tuple[Fact, dict[str, str]]:
    """The guarantee and what it means. If parts differ, each kind gets a line of its own."""
    covered: dict[Guarantee, dict[str, list[str]]] = {}
    for answer in result.answers.values():
        for part, guarantee in _parts(result, answer):
            covered.setdefault(guarantee, {}).setdefault(part, []).append(answer.name)
    ranked, lines = sorted(covered, key=strength, reverse=True), dict[str, list[str]]()
    if len(ranked) == 1:
        return (guarantee_text(ranked[0]), ranked[0].statement), {}
    for guarantee in ranked:
        parts = [
            part + f" ({', '.join(names)})" * (len(names) < len(result.answers))
            for part, names in covered[guarantee].items()
        ]
        said = lines.setdefault(guarantee.kind, [])
        said.append(f"For {', '.join(parts)}{_level(guarantee, ', with ')}:")
        first, *rest = (f"{sentence.rstrip('.')}." for sentence in guarantee.statement.split(". "))
        said += [first, *(sentence for sentence in rest if sentence not in said)]
    if len(lines) == 1:
        return (ranked[0].kind, " ".join(lines[ranked[0].kind])), {}
    title = f"differs by part; the weakest is {ranked[-1].kind}"
    return (title, ""), {kind.capitalize(): " ".join(said) for kind, said in lines.items()}


def known_and_learned(problem: Problem) -> dict[str, str]:
    keys = problem.keys
    if not keys.dynamics:
        return {}
    known, learned = [f"the next {name} is {text}" for name, text in keys.dynamics.items()], []
    for name, entry in keys.noise.items():
        if "law" in entry:
            parameters = ", ".join(f"{key} = {value:g}" for key, value in entry.items() if key != "law")
            known.append(f"{name} is {entry['law']}({parameters})")
        else:
            learned.append(f"the law of {name}, from its samples")
    if keys.assumptions.additive_noise:
        learned.append("the noise that adds to the equations, assumed to be the same everywhere")
    elif keys.data.has_source:
        rest = [name for name in problem.names if name not in keys.dynamics]
        learned += [f"how {', '.join(rest)} move{'s' * (len(rest) == 1)}"] * bool(rest)
        learned.append("what the equations miss, for they are only a first guess")
    return {"Known": "; ".join(known), "Learned": "; ".join(learned) or "nothing"}


def _parts(result: Result, answer: Answer) -> Iterator[tuple[str, Guarantee]]:
    for whose, own in (("the", answer), ("the controller's", answer.theirs)):
        if own is None:
            continue
        if (start := own.own_start) and start.lower_guarantee != start.upper_guarantee:
            yield f"{whose} start's lower bound", start.lower_guarantee
            yield f"{whose} start's upper bound", start.upper_guarantee
        elif start:
            yield f"{whose} start", start.lower_guarantee
        if not start or (own.known.size > 1 and own.known.any()):
            yield f"{whose} cells", own.guarantee


def _level(guarantee: Guarantee, before: str) -> str:
    return f"{before}{100 * guarantee.confidence:.10g}% confidence" if guarantee.confidence else ""

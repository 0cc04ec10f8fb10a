"""The commands that take a model file."""

import json
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npe2storm.cli.options import Engine, Force, Json
from npe2storm.errors import InputError

if TYPE_CHECKING:
    from npe2storm.api.check import Checked, CheckResult

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .drn, .prism, .jani, .tra or .umb file, or it gzipped.")
]
Constants = Annotated[
    list[str] | None,
    typer.Option("--const", metavar="NAME=VALUE", help="Values for undefined constants, as in N=4,p=0.5."),
]


def check(
    model: Model,
    properties: Annotated[
        list[str] | None, typer.Argument(metavar="[PROPERTY]...", help="In PRISM's syntax.")
    ] = None,
    props: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of properties.")] = None,
    const: Constants = None,
    engine: Engine = "both",
    policy: Annotated[bool, typer.Option("--policy", help="With --json, include the policies.")] = False,
    chain: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the chain that one property's policy induces.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Check probabilities and rewards on any interval or ordinary MDP or chain."""
    from npe2storm.api import check as checking

    if policy and not as_json:
        raise InputError("the policies are part of the JSON document; add --json")
    if chain:
        checking.model_output(chain, model, force).claim([chain.name])
    result = checking.check(model, properties or (), props, engine, _constants(const), policy or bool(chain))
    if chain:
        if len(result.results) > 1:
            raise InputError("each property has a policy of its own, so --chain takes only one")
        checking.convert(result.chain(), chain, force=force)
    if as_json:
        print(json.dumps(result.as_json()))  # indenting a value per state would take longer than solving
    else:
        print(_summary(model, result))
    raise typer.Exit(
        3 if result.cross_check.agree is False else 4 if result.refused else 0 if result.holds else 1
    )


def convert(
    model: Model,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .drn, .prism, .tra, .umb or .graphml file."),
    ],
    const: Constants = None,
    force: Force = False,
) -> None:
    """Convert a model to the format of the output's suffix.

    Rewards and variables are kept, in .srew, .trew and .sta files beside a .tra,
    but not a program's constants and formulas. In a .prism, actions of one state
    that share a name but earn differently are numbered. A .graphml is for
    viewers.
    """
    from npe2storm.api import check as checking

    print("Wrote", ", ".join(map(str, checking.convert(model, output, _constants(const), force))))


def _constants(options: list[str] | None) -> dict[str, float]:
    constants = {}
    for assignment in ",".join(options).split(",") if options else ():
        name, _, value = map(str.strip, assignment.partition("="))
        try:
            constants[name] = float(Fraction({"true": "1", "false": "0"}.get(value, value)))
        except (ValueError, ArithmeticError):
            raise InputError(f"--const {assignment}: expected NAME=NUMBER, as in N=4") from None
    return constants


def _summary(path: Path, result: "CheckResult") -> str:
    model, cross_check = result.model, result.cross_check
    kind = ("" if model.is_ordinary else "interval ") + ("chain" if model.is_chain else "MDP")
    lines = [f"{path}: {kind}, {model.n_states:,} states, {model.n_transitions:,} transitions", ""]
    for checked in result.results:
        lines += [f"{checked.name}: {checked.text}" if checked.name else checked.text]
        lines += [f"  {_in_initial_states(checked, result)}"]
    if cross_check.agree is None:
        verdict = f"Not cross-checked; answered by: {', '.join(cross_check.versions) or 'the labels alone'}."
    else:
        verdict = (
            f"The native solver and Storm {'agree in every state' if cross_check.agree else 'DISAGREE'} "
            f"(largest disagreement {cross_check.largest_disagreement:.1e})."
        )
    return "\n".join([*lines, "", verdict, *cross_check.remarks, *result.remarks])


def _in_initial_states(checked: "Checked", result: "CheckResult") -> str:
    initial = result.model.initial
    if checked.refused:
        return f"refused: {checked.refused}"
    where = f"in the initial {result.model.name_state(initial[0])}"
    where = where if len(initial) == 1 else f"{len(initial):,} initial states"
    if checked.holds is not None:
        count = int(checked.holds[initial].sum())
        if len(initial) == 1:
            return f"{'holds' if count else 'does not hold'} {where}"
        return f"holds in {count:,} of the {where}"
    assert checked.lower is not None and checked.upper is not None
    lower, upper = f"{checked.lower[initial].min():.9g}", f"{checked.upper[initial].max():.9g}"
    value = lower if lower == upper else f"[{lower}, {upper}]"
    return f"{value} {where}" if len(initial) == 1 else f"{value} over the {where}"

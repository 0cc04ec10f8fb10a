"""Arguments and options that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from npe2storm.problem import Problem

ProblemArgument = Annotated[
    str, typer.Argument(metavar="PROBLEM", help="A problem file, or the name of a shipped example.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the problem, as in data.samples=5000."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
Force = Annotated[bool, typer.Option("--force", help="Also replace files that are not as we wrote them.")]
Workers = Annotated[int, typer.Option(min=1, max=1024, help="Local processes for sampling.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A dask scheduler to use instead of local processes.")
]
Law = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A law that `fit` wrote, in place of the problem's data.")
]
Transitions = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="The model's budget: more make it tighter.")
]
Landing = Annotated[
    bool | None, typer.Option("--landing/--no-landing", help="Whether the model may have landing states.")
]
Flat = Annotated[
    bool | None, typer.Option("--flat/--staged", help="Whether each step must be one step of the model.")
]
Actions = Annotated[
    Literal["auto", "all", "useful"] | None,
    typer.Option(
        help="The model's actions: useful leaves out those that the problem's properties never need."
    ),
]
Engine = Annotated[
    Literal["both", "storm", "native"], typer.Option(help="What checks the model; both are compared.")
]


def problem_of(source: str, settings: list[str] | None, **model: object) -> "Problem":
    """With the options that were given in place of the keys of [model]."""
    from npe2storm.problem import load_problem

    options = (f"model.{key}={json.dumps(value)}" for key, value in model.items() if value is not None)
    return load_problem(source, *settings or (), *options)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))

"""The `npe2storm` command. Modules here import the library inside their commands, so help is quick."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from npe2storm.cli import models, paper, problems
from npe2storm.cli.terminal import showing_progress
from npe2storm.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    problems.init,
    problems.run,
    problems.validate,
    problems.export,
    models.check,
    models.convert,
    problems.sample,
    paper.lipschitz,
    problems.bench,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("npe2storm", version("npe2storm"))
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Probability bounds and policies for unknown stochastic systems, from samples."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # users' names may lie beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with showing_progress():
            app(arguments, prog_name="npe2storm")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _refuse("out of memory; use fewer cells, actions or samples")


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)

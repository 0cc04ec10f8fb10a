"""The `npe2storm` command. Modules here import the library inside their commands, so help is quick."""

import sys
import traceback
from io import TextIOWrapper
from typing import Annotated

import typer

from npe2storm.cli import models, paper, policies, problems
from npe2storm.cli.terminal import showing_progress
from npe2storm.errors import InputError
from npe2storm.runtime import process

UNEXPECTED, INTERRUPTED, CLOSED_PIPE = 70, 130, 141  # as in sysexits.h and the shells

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
    problems.fit,
    problems.export,
    policies.deploy,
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
    if arguments is None:
        process.set_up()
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
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except SystemExit as stop:
        # Status 1 is a verdict, but typer and rich also end with it when a pipe closes or input ends.
        if stop.code != 1 or isinstance(stop.__context__, typer.Exit):
            raise
        if isinstance(stop.__context__, BrokenPipeError):
            sys.exit(CLOSED_PIPE)
        _fail()
    except BaseException:  # a panic in polars is no Exception
        _fail()


def _fail() -> None:
    traceback.print_exc()
    print("error: npe2storm failed unexpectedly, so this is no verdict; see above", file=sys.stderr)
    sys.exit(UNEXPECTED)


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)

"""The `npe2storm` command. Modules here import the library inside their commands, so help is quick."""

import sys

import typer

from npe2storm.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def about() -> None:
    """Probability bounds and policies for unknown stochastic systems, from samples."""


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)

"""The command that takes a run's policy."""

from pathlib import Path
from typing import Annotated

import typer

from npe2storm.cli.options import Force
from npe2storm.errors import InputError


def deploy(
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="The folder that a run wrote.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .c file, or a .csv for dtControl.")
    ],
    name: Annotated[
        str | None, typer.Option("--property", metavar="NAME", help="Whose policy, if there are several.")
    ] = None,
    rule: Annotated[bool, typer.Option("--rule", help="A shield's one rule for all steps.")] = False,
    force: Force = False,
) -> None:
    """Write a policy or a shield as C99, or for dtControl.

    dtControl takes table policies, and a shield as a permissive one.
    NAME_config.json names the columns. The last step stands for all later ones.
    A tree from the file is the policy within the cells, but also gives an action
    where the policy has none.
    """
    from npe2storm.results.load_policy import load_policy

    policy = load_policy(folder, name)
    if (chosen := policy.rule if rule else policy) is None:
        raise InputError("this policy has no one rule for all steps; leave out --rule")
    print("Wrote", ", ".join(map(str, chosen.save(output, force))))

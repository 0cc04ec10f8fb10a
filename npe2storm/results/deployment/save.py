"""The files that a policy can be saved as."""

from pathlib import Path

from npe2storm.errors import InputError
from npe2storm.results.deployment.c_code import write_c
from npe2storm.results.deployment.dtcontrol import write_dtcontrol
from npe2storm.results.policy import Policy
from npe2storm.runtime.outputs import Output

WRITERS = {".c": write_c, ".csv": write_dtcontrol}


def save_policy(policy: Policy, path: Path, force: bool) -> list[Path]:
    if path.suffix not in WRITERS:
        raise InputError(f"{path}: a policy is written as .c, or as .csv for dtControl")
    if policy.horizon == 0:
        raise InputError("the policy has no step, since its property is decided at the start")
    with Output(path.parent, "a deployed policy", force).writing(path.name) as scratch:
        WRITERS[path.suffix](policy, scratch / path.name)
        return sorted(path.with_name(file.name) for file in scratch.iterdir())

"""pip compiles what it installs, but not an editable package. Where Python may write no bytecode, as in many
containers, every command would then spend a third of a second compiling."""

from compileall import compile_dir
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Bytecode(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            compile_dir(Path(self.root, "npe2storm"), quiet=2)

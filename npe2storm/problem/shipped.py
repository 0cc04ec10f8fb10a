"""The examples that come with the package."""

from importlib.resources import files
from pathlib import Path

PROBLEM_FILE = "problem.toml"


def example_folder(name: str = "") -> Path:
    return Path(str(files("npe2storm") / "models")).resolve() / name


def examples() -> dict[str, str]:
    """Each shipped example's name and description."""
    found = sorted(example_folder().glob(f"*/{PROBLEM_FILE}"))
    return {path.parent.name: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in found}


def example_name(typed: str) -> str | None:
    """The example that is meant, whatever the letter case and whether with - or _."""
    names = {name.lower().replace("-", "_"): name for name in examples()}
    return names.get(typed.lower().replace("-", "_"))

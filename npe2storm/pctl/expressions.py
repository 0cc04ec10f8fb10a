"""PRISM's expressions."""

from importlib.resources import files


def grammar(name: str) -> str:
    """That grammar, with the expressions that it continues."""
    folder = files("npe2storm") / "grammars"
    return "".join((folder / f"{part}.lark").read_text(encoding="utf-8") for part in ("expression", name))

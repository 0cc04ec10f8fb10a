"""Parsers for the grammars. Their tables take longer to build than a small job, so they are kept on disk."""

from pathlib import Path
from typing import Any

from lark import Lark

from npe2storm.runtime.derived import writable_folder

_PACKAGE = Path(__file__).parents[1]


def parser_of(*grammars: str, **options: Any) -> Lark:
    """Each grammar continues the one before. Lark builds the tables anew if it cannot use or keep them."""
    text = "".join((_PACKAGE / f"grammars/{name}.lark").read_text(encoding="utf-8") for name in grammars)
    tables = (folder := writable_folder()) and str(folder / f"{grammars[-1]}.tables")
    return Lark(text, parser="lalr", cache=tables or False, **options)

"""Parsers for the grammars. Their tables take longer to build than a small job, so they are kept on disk."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from lark import Lark

_PACKAGE = Path(__file__).parents[1]


def parser_of(*grammars: str, **options: Any) -> Lark:
    """Each grammar continues the one before. Lark builds the tables anew if it cannot use or keep them."""
    text = "".join((_PACKAGE / f"grammars/{name}.lark").read_text(encoding="utf-8") for name in grammars)
    tables = _PACKAGE / f"__pycache__/{grammars[-1]}.tables"
    with suppress(OSError):
        tables.parent.mkdir(exist_ok=True)
    return Lark(text, parser="lalr", cache=str(tables), **options)

"""Users' text stays text in the CSV files that we write."""

import re


def as_text(cell: str) -> str:
    """A user's text for a CSV cell, with an apostrophe where a spreadsheet would take it for a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(
        r"[-+][\d.]+(e[-+]?\d+)?", cell
    )
    return "'" + cell if is_formula else cell

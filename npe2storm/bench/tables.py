"""Tables of measurements, for the terminal, the docs and a spreadsheet."""

import csv
import math
import os
import platform
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path

Row = Mapping[str, object]


def markdown(rows: Sequence[Row]) -> str:
    """The columns are the rows' keys, in the order in which they first appear."""
    columns = _columns(rows)
    lines = [columns, *([_shown(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def write_table(rows: Sequence[Row], folder: Path, name: str, title: str) -> None:
    """Prints the table, and writes it as NAME.md and, with all its digits, as NAME.csv."""
    text = f"## {title}\n\n{markdown(rows)}\n"
    print(text, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    machine = f"Measured on {os.cpu_count()} cores, {platform.system()} {platform.machine()}."
    (folder / f"{name}.md").write_text(f"{text}\n{machine}\n", encoding="utf-8")
    with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, _columns(rows))
        table.writeheader()
        table.writerows(rows)


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        return f"{number:,.0f}" if 999.5 <= abs(number) < 1e9 else f"{number:.4g}"
    return "" if value is None else str(value).replace("|", "\\|")

"""Lines of a problem file, as a user would type them."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from npe2storm.arrays import Floats


def entry_line(name: str, keys: Mapping[str, Any]) -> str:
    """As in `x = { range = [0, 1], cells = 10 }`."""
    bare = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else written(name)
    return f"{bare} = {{ {', '.join(f'{key} = {written(value)}' for key, value in keys.items())} }}"


def written(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return f"{value:.15g}"


def round_lines(values: Floats, most: int) -> Floats:
    """Round, evenly spaced numbers that enclose the values in at most about `most` cells."""
    lo, hi = float(values.min()), float(values.max())
    power = 10 ** np.floor(np.log10((hi - lo) / most))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor * most >= hi - lo)
    return np.arange(np.floor(lo / step), np.ceil(hi / step) + 1) * step + 0.0

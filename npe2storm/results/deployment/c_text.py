"""Numbers, arrays and users' names as C99."""

import json
import re
import textwrap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def number(value: Any) -> str:
    """In hexadecimal unless its decimal is exact, since C need not round a decimal to the nearest."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if np.isinf(value):
        return "-HUGE_VAL" if value < 0 else "HUGE_VAL"
    is_exact = abs(value) < 1e9 and value * 64 % 1 == 0
    text = repr(float(value)) if is_exact else re.sub(r"\.?0*p", "p", float(value).hex())
    return text + "f" * isinstance(value, np.float32)


def array(values: ArrayLike, name: str) -> str:
    """Flat, and of the narrowest type."""
    flat = np.ravel(values)
    kind = "float" if flat.dtype == np.float32 else "double"
    if flat.dtype.kind != "f":
        bits = next(bits for bits in (8, 16, 32) if int(flat.max()) < 2 ** (bits - 1))
        kind = f"int_least{bits}_t"
    lines = textwrap.wrap(", ".join(map(number, flat)), 100, break_on_hyphens=False)
    body = lines[0] if len(lines) == 1 else "".join(f"\n    {line}" for line in lines) + "\n"
    return f"static const {kind} {name}[{len(flat)}] = {{{body}}};"


def string(text: str) -> str:
    """A literal of its UTF-8."""
    escaped = re.sub(rb"[^\w .,=+()-]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'


def remark(text: str) -> str:
    """In quotes, for a comment: it can neither end nor begin one, and has no trigraph."""
    return re.sub(r"(?<=\*)/|/(?=\*)|\?(?=\?)", lambda sign: f"\\u{ord(sign[0]):04x}", json.dumps(text))

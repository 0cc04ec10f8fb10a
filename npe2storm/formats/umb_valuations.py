"""The states' variables in UMB: one record of packed bits for each state."""

from typing import Any

import numpy as np

from npe2storm.formats.common import require_count
from npe2storm.imdp import Variables

MEMBER = "valuations/states/valuations.bin"
_TYPES = {"b": ("bool", "u1"), "i": ("int", "<i4"), "f": ("double", "<f8")}


def pack(variables: Variables) -> tuple[dict[str, Any], bytes]:
    """The entry of the index, and the records."""
    described, columns = [], []
    for name, values in variables.items():
        kind, dtype = _TYPES[values.dtype.kind]
        if kind == "int" and np.abs(values).max() >= 2**31:
            dtype = "<i8"
        columns.append(values.astype(dtype)[:, None].view("u1"))
        described.append({"name": name, "type": {"type": kind, "size": 8 * columns[-1].shape[1]}})
    return {"unique": False, "classes": [{"variables": described}]}, np.hstack(columns).tobytes()


def unpack(description: dict[str, Any], content: bytes, n_states: int) -> Variables:
    """The Booleans, integers and doubles that every state has."""
    if len(description["classes"]) != 1:
        return {}
    fields = description["classes"][0]["variables"]
    sizes = [int(field.get("padding") or _size(field["type"])) for field in fields]
    ends = np.cumsum([size + bool(field.get("is-optional")) for field, size in zip(fields, sizes)]).tolist()
    require_count(f"bytes for {MEMBER}", n_states * sum(ends[-1:]) // 8, len(content))
    records, variables = np.frombuffer(content, "u1").reshape(n_states, -1), {}
    for field, size, end in zip(fields, sizes, ends):
        if "padding" in field or field.get("is-optional") or size > 64:
            continue
        kind, bits = field["type"]["type"], _bits(records, end - size, size)
        if kind == "bool":
            variables[field["name"]] = bits != 0
        elif kind == "double":
            variables[field["name"]] = bits.view(np.float64)
        elif kind in ("int", "uint"):
            unused = (64 - size) * (kind == "int")  # shifting there and back spreads the sign
            variables[field["name"]] = (bits << unused >> unused) + int(field.get("offset") or 0)
    return variables


def _size(kind: dict[str, Any]) -> int:
    return kind.get("size") or {"bool": 1, "rational": 128}.get(kind["type"], 64)


def _bits(records: np.ndarray, first: int, size: int) -> np.ndarray:
    value = np.zeros(len(records), np.uint64)
    for byte in range(first // 8, (first + size + 7) // 8):
        shift, column = 8 * byte - first, records[:, byte].astype(np.uint64)
        value |= column << shift if shift >= 0 else column >> -shift
    return (value & (2**size - 1)).view(np.int64)

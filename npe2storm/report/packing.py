"""A document with large arrays as one short text, which script/unpack.js reads.

The text is base64 of gzip of: the JSON's length in four bytes, the JSON, and the arrays' bytes. So nothing
that a user named can end the element that holds it. An array is stored as the differences between
neighbours, a byte plane at a time, which is small where values change slowly.
"""

import gzip
import json
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """Whole numbers, or floats that take few values, as they do once they are rounded."""

    values: np.ndarray
    stride: int = 1  # how far back the neighbour lies


def packed(document: dict[str, Any]) -> str:
    blocks, placed = bytearray(), dict[int, dict[str, Any]]()

    def described(item: Column | np.ndarray | np.generic) -> Any:
        if not isinstance(item, Column):
            return item.tolist()
        if id(item.values) not in placed:  # maps share their arrays
            placed[id(item.values)] = stored(item)
        return placed[id(item.values)]

    def stored(item: Column) -> dict[str, Any]:
        values, scale = item.values.ravel(), {}
        if values.dtype.kind == "f":
            levels, values = np.unique(values, return_inverse=True)
            scale = {"levels": [str(level).replace("inf", "Infinity") for level in levels.tolist()]}
        least, greatest = int(values.min()), int(values.max())
        width = next(width for width in (1, 2, 4) if greatest - least < 256**width)
        codes = values.astype(f"<u{width}") - np.array(least).astype(f"<u{width}")  # both wrap around alike
        codes[item.stride :] = codes[item.stride :] - codes[: -item.stride]
        place = {"offset": len(blocks), "length": len(codes), "width": width}
        blocks.extend(codes.view(np.uint8).reshape(-1, width).T.tobytes())
        return place | {"stride": item.stride, "least": least} | scale

    text = json.dumps(document, default=described, allow_nan=False, separators=(",", ":")).encode()
    return compressed(len(text).to_bytes(4, "little") + text + blocks)


def compressed(content: bytes) -> str:
    return b64encode(gzip.compress(content, 5, mtime=0)).decode()

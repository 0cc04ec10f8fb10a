"""Text from bytes, as editors and spreadsheets save it."""

import re
from functools import lru_cache
from math import inf
from unicodedata import normalize

from charset_normalizer import from_bytes

from npe2storm.errors import InputError

# The first that fits is taken: a few letters among numbers are too little for statistics to go by.
USUAL = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]  # the first two fit only with a byte-order mark


def decoded(data: bytes, source: object, encoding: str | None = None) -> str:
    """With "\\n" for every line end, and no byte-order marks."""
    tried = [encoding] if encoding else USUAL
    fitting = from_bytes(data, cp_isolation=tried, threshold=inf, preemptive_behaviour=False)
    if not fitting:
        raise InputError(f"{source} is not text in {encoding or 'a usual encoding'}; save it as UTF-8")
    match = min(fitting, key=lambda match: [name not in match.could_be_from_charset for name in tried])
    text = str(match).replace("\ufeff", "")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's name, without the differences that people do not see as such."""
    unquoted = re.sub(r"""^(["'])(.*)\1$""", r"\2", normalize("NFKC", name).strip())
    return re.sub(r"[\s_-]+", "_", unquoted.casefold())

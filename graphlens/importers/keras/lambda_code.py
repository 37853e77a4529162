"""Takes the file name, line numbers and local names out of the bytes of a stored lambda.

The bytes are only cut into fields, and no object is made from them: `marshal` is not safe.
"""

from __future__ import annotations

import base64
import contextlib
import io
import zlib

# The fields of a code object in Python 3.11 and later, 3.8 to 3.10, and before. "i" is a number,
# "f" the flags and "o" an object. A field in capitals does not change what the code does.
_LAYOUTS = ("iiiif ooo Oo OOO I OO", "iiiiif ooo OOO OO I O", "iiiif ooo OOO OO I O")
_IS_REFERRED_TO = 0x80
_IS_NESTED = 0x10
_FIXED_SIZES = {**dict.fromkeys("NFT.S", 0), "i": 4, "g": 8, "y": 16}


def essence_of(stored: str) -> int | str:
    """Return a checksum of what the code does, or the text itself if its form is unknown."""
    for layout in _LAYOUTS:
        with contextlib.suppress(ValueError, LookupError, RecursionError):
            reader = _Reader(base64.b64decode(stored), layout.replace(" ", ""))
            checksum = reader.checksum()
            if not reader.data.read(1):
                return checksum
    return stored


class _Reader:
    def __init__(self, data: bytes, layout: str) -> None:
        self.data, self._layout = io.BytesIO(data), layout
        self._earlier: list[int] = []

    def checksum(self) -> int:
        """Read one object."""
        mark, place = self._number(1), len(self._earlier)
        kind = chr(mark & ~_IS_REFERRED_TO)
        if kind == "r":
            return self._earlier[self._number(4)]
        self._earlier += [0] * (mark >= _IS_REFERRED_TO)
        checksum = zlib.crc32(repr(self._contents(kind)).encode())
        if mark >= _IS_REFERRED_TO:
            self._earlier[place] = checksum
        return checksum

    def _contents(self, kind: str) -> object:
        if kind in _FIXED_SIZES:
            return kind, self._bytes(_FIXED_SIZES[kind])
        if kind == "c":
            fields = [(each, self._field(each.lower())) for each in self._layout]
            return [value for each, value in fields if each.islower()]
        size = self._number(1 if kind in "zZ)" else 4)
        if kind in "()>":
            items = [self.checksum() for _ in range(size)]
            return sorted(items) if kind == ">" else tuple(items)
        if kind in "zZaAtus":
            return kind == "s", self._bytes(size)
        if kind == "l":
            return size, self._bytes(2 * min(size, 2**32 - size))
        raise ValueError("No code holds such an object.")

    def _field(self, kind: str) -> int:
        if kind == "o":
            return self.checksum()
        return self._number(4) & ~(_IS_NESTED if kind == "f" else 0)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size), "little")

    def _bytes(self, size: int) -> bytes:
        if len(found := self.data.read(size)) < size:
            raise ValueError("It ends too early.")
        return found

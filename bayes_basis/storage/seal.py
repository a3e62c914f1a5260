"""A checksum of the whole file, in a last line that netCDF readers ignore.

It is checked before the file is parsed, because HDF5 can hang or crash on damaged structure.
"""

import hashlib
import os
from pathlib import Path

_MARK = b"\nbayes_basis sha256 "
_LENGTH = len(_MARK) + 64


def seal(path: Path) -> None:
    """Append the checksum of the file so far."""
    line = _seal_of(path, path.stat().st_size)
    with path.open("ab") as file:
        file.write(line)


def read_seal(path: Path) -> bytes | None:
    """Return the file's last line, if that is a checksum."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LENGTH))
        line = file.read()
    return line if line.startswith(_MARK) else None


def is_intact(path: Path) -> bool:
    """Say whether the file still has the checksum that it ends with."""
    return read_seal(path) == _seal_of(path, path.stat().st_size - _LENGTH)


def _seal_of(path: Path, length: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, length, 2**20):
            digest.update(file.read(min(2**20, length - start)))
    return _MARK + digest.hexdigest().encode()

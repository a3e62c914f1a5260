"""Writing a file without losing one: neither a stranger's, nor ours to an interruption."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


def destination(
    path: PathLike, what: str, replaceable: Callable[[Path], bool], *, overwrite: bool
) -> Path:
    """Return the file to write. One that is there must be empty or `replaceable`, or is refused.

    `what` says in words which files are replaceable.
    """
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to write in. Create it first.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Expected the name of a file to write, but {path} is something else.")
    if not overwrite and path.exists() and path.stat().st_size and not replaceable(path):
        raise FileExistsError(
            f"{path} exists, and is not {what}. Choose another name, or pass overwrite=True."
        )
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is whole on disk."""
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    draft.touch(exist_ok=False)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file that, whatever stops the process, is either whole or as it was before."""
    with replacing(path) as draft:
        draft.write_bytes(content)

"""Progress bars that appear only once work turns out to be long."""

from collections.abc import Iterable

from tqdm.auto import tqdm

QUIET_SECONDS = 2.0


def progress[T](
    items: Iterable[T], description: str, total: int | None = None, *, show: bool = True
) -> Iterable[T]:
    """Iterate over `items`, with a bar in terminals and notebooks but not in log files."""
    return tqdm(
        items, description, total, leave=False, delay=QUIET_SECONDS, disable=None if show else True
    )

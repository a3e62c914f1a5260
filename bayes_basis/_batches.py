"""Cutting work into pieces that bound its temporary arrays."""

BATCH = 2**22  # numbers (32 MB) in the temporaries of one piece


def slices(count: int, step: int) -> list[slice]:
    """Consecutive slices of `step` items that cover `count` of them."""
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def batches(count: int, width: int, numbers: int = BATCH) -> list[slice]:
    """`slices` of about so many `numbers`, for items of `width` each, but never under one item."""
    return slices(count, max(1, numbers // max(width, 1)))

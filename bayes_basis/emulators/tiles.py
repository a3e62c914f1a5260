"""Matrix products with a tile of twelve points, which stays in the fastest cache.

BLAS copies its operands on every call, and at a hundred runs that makes prediction a third slower.
numba cannot hold a block of sums in vector registers by itself, so this writes the loop in LLVM.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayes_basis._types import Floats

_ROWS, _LANES, _VECTORS = 4, 4, 3  # twelve sums and four operands fill sixteen registers
TILE = _LANES * _VECTORS
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)


def _emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> None:
    left, tile, out = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:3], arguments, strict=False)
    )
    first, terms = arguments[3:]
    index, zero = first.type, _VECTOR([0.0] * _LANES)
    last = builder.sub(builder.extract_value(left.shape, 0), index(1))
    rows = [builder.add(first, index(i)) for i in range(_ROWS)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]

    def vectors(array: Any, row: ir.Value) -> list[ir.Value]:
        start = builder.gep(array.data, [builder.mul(row, index(TILE))])
        start = builder.bitcast(start, _VECTOR.as_pointer())
        return [builder.gep(start, [index(v)]) for v in range(_VECTORS)]

    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(_VECTORS)] for _ in rows]
    with cgutils.for_range(builder, terms) as loop:
        operands = [builder.load(pointer, align=8) for pointer in vectors(tile, loop.index)]
        for row, totals in zip(rows, sums, strict=True):
            at = cgutils.get_item_pointer(
                context, builder, signature.args[0], left, [row, loop.index]
            )
            entry = builder.insert_element(zero, builder.load(at), ir.IntType(32)(0))
            entry = builder.shuffle_vector(entry, zero, ir.VectorType(ir.IntType(32), _LANES)(None))
            for total, operand in zip(totals, operands, strict=True):
                product = builder.fmul(entry, operand, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for row, totals in zip(rows, sums, strict=True):
        for total, pointer in zip(totals, vectors(out, row), strict=True):
            builder.store(builder.load(total), pointer, align=8)


@intrinsic
def _four_rows(_: Any, left: Any, tile: Any, out: Any, first: Any, terms: Any) -> Any:
    """out[i] = left[i, :terms] @ tile[:terms] for four rows from `first`, or as many as remain."""
    return types.void(left, tile, out, types.intp, types.intp), _emit


@njit(inline="always")
def multiply_tile(left: Floats, tile: Floats, out: Floats, triangular: bool) -> None:
    """out = left @ tile, where `tile` and `out` are contiguous with `TILE` columns."""
    count, terms = left.shape
    for first in range(0, count, _ROWS):
        _four_rows(left, tile, out, first, min(first + _ROWS, terms) if triangular else terms)

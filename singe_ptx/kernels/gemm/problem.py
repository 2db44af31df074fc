"""What a call of a dense matrix kernel asks for."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ..arithmetic import cdiv
from ..call import Call
from ..stored import Stored
from ..tiles.epilogue import Epilogue
from .inference import Inferred, Listed, infer

_MAX_COUNT = 2**31 - 1
_MOST_WAITING_REDUCTION = 1024


class Product(NamedTuple):
    """epilogue(lhs @ rhs) for each batch. Each array has three axes, in the order in which they are stored."""

    epilogue: Epilogue
    lhs: Stored
    rhs: Stored
    is_masked: bool = False  # by the array masked_rows
    is_interleaved: bool = False  # for gating: there is one batch, and the columns come from two slabs of rhs in turn

    @property
    def out(self) -> Stored:
        return self.epilogue.out

    @property
    def batches(self) -> int:
        return self.lhs.layout.shape[0]

    @property
    def rows(self) -> int:
        return self.lhs.layout.shape[1 + self.lhs.transposed]

    @property
    def columns(self) -> int:
        return self.rhs.layout.shape[2 - self.rhs.transposed] << self.is_interleaved

    @property
    def reduction(self) -> int:
        return self.lhs.layout.shape[2 - self.lhs.transposed]

    @property
    def lhs_k_major(self) -> int:
        return int(not self.lhs.transposed)

    @property
    def rhs_k_major(self) -> int:
        return int(self.rhs.transposed)

    @property
    def waits_for_residual(self) -> bool:
        """Whether its tiles are too short to hide the loads of a 16-bit residual, which shared memory can then keep."""
        residual = self.epilogue.residual
        if not residual or self.epilogue.gated or self.reduction > _MOST_WAITING_REDUCTION:
            return False
        return residual.layout.itemsize == self.out.layout.itemsize == self.lhs.layout.itemsize == 2

    @property
    def nbytes(self) -> int:
        """Of the three arrays, with a broadcast element counted once."""
        layouts = (self.out.layout, self.lhs.layout, self.rhs.layout)
        return sum(min(layout.size, layout.span) * layout.itemsize for layout in layouts)

    def with_columns(self, start: int, stop: int) -> "Product":
        """`start` is a multiple of 16, so that it keeps each array's alignment."""
        every, columns = slice(None), slice(start >> self.is_interleaved, stop >> self.is_interleaved)
        rhs = self.rhs.cut(every, columns) if self.rhs_k_major else self.rhs.cut(every, every, columns)
        return self._replace(epilogue=self.epilogue.cut(every, every, columns), rhs=rhs)


_PLAIN = [
    Listed("out", ("rows", "columns"), ("output_row_stride",)),
    Listed("lhs", ("rows", "reduction"), ("lhs_row_stride",), "transpose_lhs"),
    Listed("rhs", ("reduction", "columns"), ("rhs_row_stride",), "transpose_rhs"),
]
_BATCHED = [
    array._replace(sizes=("batches", *array.sizes), strides=(array.strides[0].replace("row", "batch"), *array.strides))
    for array in _PLAIN
]


def describe_plain(call: Call, is_scaled: bool = False) -> Product:
    inferred = infer(call, _PLAIN, output_sizes=_PLAIN[0].sizes)
    call.redundant("output_len", inferred.sizes["rows"] * inferred.sizes["columns"], "rows * columns")
    product = _product(call, inferred)
    scaled = Epilogue(product.out, residual=product.out, scale="values")
    return product._replace(epilogue=scaled) if is_scaled else product


def describe_batched(call: Call) -> Product:
    batches = _batches_in_shapes(call) if call.given("output_len") is None else _batches_in_output_len(call)
    product = _product(call, infer(call, _BATCHED, {"batches": batches}, _BATCHED[0].sizes))
    if call.given("masked_rows") is None:
        return product
    call.array("masked_rows")
    call.dense("masked_rows", batches if product.out.layout.size else 0)
    return product._replace(is_masked=True)


def describe_compact(call: Call, is_batched: bool, transposed: tuple[str, ...]) -> Product:
    listed = []
    for name, sizes, strides, _ in _BATCHED if is_batched else _PLAIN:
        layout = call.array(name)
        stored_sizes = (*sizes[:-2], sizes[-1], sizes[-2]) if name in transposed else sizes
        if not layout.is_compact or layout.rank != len(sizes):
            got = f"shape {layout.shape} with strides {layout.strides}"
            call.refuse(name, f"a compact array of shape [{', '.join(stored_sizes)}]", got)
        listed.append(Listed(name, stored_sizes, strides))
    settled, arrays = infer(call, listed)
    arrays |= {name: arrays[name]._replace(transposed=True) for name in transposed}
    return _product(call, Inferred(settled, arrays))


def describe_matvec(call: Call, reduction: int) -> Product:
    listed = Listed("rhs", ("columns", "reduction"), ("rhs_row_stride",))
    sizes, arrays = infer(call, [listed], {"reduction": reduction})
    columns, from_shapes = sizes["columns"], call.given("columns") is None
    if from_shapes and call.given("rhs").shape[1] != reduction:
        call.refuse("rhs", f"shape [columns, {reduction}]", list(call.given("rhs").shape))
    for name, length in (("out", columns), ("lhs", reduction)):
        layout: Layout = call.given(name)
        call.require_compact_rows(name)
        if from_shapes and layout.known and layout.shape not in ((length,), (1, length)):
            call.refuse(name, f"shape [{length}] or [1, {length}]", list(layout.shape))
        call.reach(name, (length if columns else 0,), (1,))
        arrays[name] = Stored(name, Layout(layout.dtype, (1, length), (length, 1), layout.misalignment))
    arrays["rhs"] = arrays["rhs"]._replace(transposed=True)
    return _product(call, Inferred(sizes, arrays))


def _batches_in_shapes(call: Call) -> int:
    out = call.given("out")
    if not out.known:
        call.refuse("output_len", "a value, since out is a bare address", "none")
    if out.rank != 3:
        call.refuse("out", "shape [batches, rows, columns], since output_len is omitted", list(out.shape))
    for name in ("lhs", "rhs"):
        layout = call.given(name)
        if layout.rank == 3 and layout.shape[0] != out.shape[0] and call.given(f"{name}_batch_stride") is None:
            call.refuse(name, f"{out.shape[0]} batches, as in out", f"shape {layout.shape}")
    return int(out.shape[0])


def _batches_in_output_len(call: Call) -> int:
    sizes = infer(call, _BATCHED, {"batches": 0}).sizes
    each, total = sizes["rows"] * sizes["columns"], call.size("output_len") or 0
    if total % each if each else total:
        call.refuse("output_len", f"a whole multiple of rows * columns = {each}", total)
    return total // each if each else 0


def _product(call: Call, inferred: Inferred) -> Product:
    out, lhs, rhs = (_as_batch(inferred.arrays[name]) for name in ("out", "lhs", "rhs"))
    product = Product(Epilogue(out), lhs, rhs)
    tiles = product.batches * cdiv(product.rows, 16) * cdiv(product.columns, 16)
    if tiles and max(tiles, *inferred.sizes.values()) > _MAX_COUNT:
        call.refuse("out", "sizes below 2**31, and fewer than 2**31 tiles of 16 x 16", inferred.sizes)
    return product


def _as_batch(matrix: Stored) -> Stored:
    """With three axes, and strides of 0 where they are never used."""
    layout = matrix.layout
    shape, strides = (1, *layout.shape)[-3:], (0, *layout.strides)[-3:]
    used = (stride if length > 1 and layout.size else 0 for length, stride in zip(shape[:2], strides, strict=False))
    return matrix._replace(layout=layout._replace(shape=shape, strides=(*used, 1)))

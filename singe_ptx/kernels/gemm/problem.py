"""What a call of a dense matrix kernel asks for."""

from dataclasses import dataclass

from ..call import Call
from .inference import Listed, Stored, infer


@dataclass(frozen=True)
class Product:
    """out = lhs @ rhs. Each array has its stored shape, so a batch is a leading axis."""

    rows: int
    columns: int
    reduction: int
    out: Stored
    lhs: Stored
    rhs: Stored

    @property
    def lhs_k_major(self) -> int:
        return int(not self.lhs.transposed)

    @property
    def rhs_k_major(self) -> int:
        return int(self.rhs.transposed)


_PLAIN = [
    Listed("out", ("rows", "columns"), ("output_row_stride",)),
    Listed("lhs", ("rows", "reduction"), ("lhs_row_stride",), "transpose_lhs"),
    Listed("rhs", ("reduction", "columns"), ("rhs_row_stride",), "transpose_rhs"),
]


def describe_plain(call: Call) -> Product:
    sizes, arrays = infer(call, _PLAIN)
    call.redundant("output_len", sizes["rows"] * sizes["columns"], "rows * columns")
    return Product(sizes["rows"], sizes["columns"], sizes["reduction"], arrays["out"], arrays["lhs"], arrays["rhs"])

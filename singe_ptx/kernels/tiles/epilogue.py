"""What happens to a product's sums on their way to the output, as ptx/lib/epilogue.ptx computes it."""

from typing import Any, NamedTuple

from ..plan import Argument, Late, Pointer
from ..stored import Stored


class Epilogue(NamedTuple):
    """out = act(alpha * sums + bias), gated or not, + beta * residual. Each array is [slab, row, column].

    Gated sums have twice the columns of `out`, and the bias has a second slab for the factors that the gates multiply.
    """

    out: Stored
    act: str = "none"
    gated: bool = False
    bias: Stored | None = None
    residual: Stored | None = None
    scale: str = "none"  # "values": the parameters alpha and beta; "memory": the two in the array `factor`
    stand_by: str = ""  # a type of bias. One variant then serves calls with and without a bias and a residual

    @property
    def columns(self) -> int:
        """Of the sums."""
        return self.out.layout.shape[2] << self.gated

    def constants(self) -> dict[str, Any]:
        dtype = self.out.dtype
        return {
            "OUT": dtype,
            "ACT": self.act,
            "GATED": int(self.gated),
            "BIAS": self.bias.dtype if self.bias else self.stand_by or "none",
            "RESIDUAL": self.residual.dtype if self.residual else dtype if self.stand_by else "none",
            "SCALE": self.scale,
        }

    def arguments(self, out_map: Argument | None = None) -> dict[str, Argument]:
        arguments = {"out_map": out_map} if out_map else array_arguments("out", self.out)
        arguments["columns"] = self.columns
        if self.residual or self.stand_by:
            arguments |= array_arguments("residual", self.residual)
        if self.bias or self.stand_by:
            arguments["bias"] = self.bias.pointer if self.bias else 0
            if self.gated:
                arguments["bias_half_stride"] = self.bias.batch_bytes if self.bias else 0
        if self.scale != "none":
            is_passed = self.scale == "values"
            arguments |= {"alpha": Late("alpha"), "beta": Late("beta")} if is_passed else {"factors": Pointer("factor")}
        return arguments

    def cut(self, slabs: slice, rows: slice, columns: slice) -> "Epilogue":
        """For a part of the output."""
        return self._replace(
            out=self.out.cut(slabs, rows, columns),
            bias=self.bias and self.bias.cut(slice(None), slice(None), columns),
            residual=self.residual and self.residual.cut(slabs, rows, columns),
        )


def array_arguments(name: str, array: Stored | None) -> dict[str, Argument]:
    """For array_parameters in ptx/lib/addresses.ptx. A single slab serves for all, and None is a null pointer."""
    if not array:
        return {name: 0, f"{name}_slab_stride": 0, f"{name}_row_stride": 0}
    slab_bytes = array.batch_bytes if array.layout.shape[0] > 1 else 0
    return {name: array.pointer, f"{name}_slab_stride": slab_bytes, f"{name}_row_stride": array.row_bytes}

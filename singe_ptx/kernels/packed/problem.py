"""What a product with a QuantizedWeight asks for, and the arguments that its two kernels have in common."""

from typing import Any, NamedTuple

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Argument, Pointer, TensorMap
from ..stored import Stored
from ..tiles.epilogue import Epilogue
from .packing import PANEL, Packed

_SPREAD_ROWS, _FINENESS = 16, 256  # as ptx/quant/parts/spread.ptx has them: a pitch counts 256ths of 16 rows
_MOST_GROWTH = 1.25


class Routes(NamedTuple):
    """Which expert serves each position, and the position's rows, as ptx/quant/parts/routes.ptx describes them."""

    kind: str  # "sorted", or the type of the ids
    table: Pointer  # the starts, or the ids
    positions: int
    sources: Pointer | int = 0
    choices: int = 1
    targets: Pointer | int = 0
    bias_stride: int = 0  # in bytes, from one expert's to the next
    are_old: bool = False  # whether the launch before this one had its tables already


class Product(NamedTuple):
    """out[t, n] = epilogue(sum over k of weight[n, k] * input[t, k]). The arrays have one slab."""

    weight: Packed
    input: Stored
    epilogue: Epilogue
    routes: Routes | None = None

    @property
    def tokens(self) -> int:
        """Of all experts together."""
        return self.routes.positions if self.routes else self.input.layout.shape[1]

    @property
    def busy_experts(self) -> int:
        """If tokens are spread evenly."""
        if self.routes and self.routes.kind != "sorted":
            return self.tokens
        return min(self.tokens, self.weight.packing.experts)

    @property
    def tokens_each(self) -> int:
        return cdiv(self.tokens, self.busy_experts)

    def constants(self) -> dict[str, Any]:
        routes = self.routes.kind if self.routes else "none"
        return self.weight.packing.constants() | {"T": self.input.dtype, "ROUTES": routes} | self.epilogue.constants()

    def row_tiles(self, tile_tokens: int, tile_rows: int, splits: int, traits: Traits) -> int:
        """A few more than the rows need, if each SM then has as many blocks.

        Blocks that start early go to the emptiest SMs, so one that a grid leaves idle gets too many of the next.
        """
        rows, copies = self.weight.packing.rows, self.token_tiles(tile_tokens) * splits
        fewest = cdiv(rows, tile_rows)
        even = round_up(fewest * copies, traits.sm_count) // copies
        is_near = even <= min(_MOST_GROWTH * fewest, rows // _SPREAD_ROWS, _FINENESS * rows // _SPREAD_ROWS // even)
        return even if is_near and splits <= 2 and not self.routes else fewest

    def arguments(self, tile_tokens: int, tile_rows: int, row_tiles: int, traits: Traits) -> dict[str, Argument]:
        packing, routes = self.weight.packing, self.routes
        arguments = self.weight.arguments() | self.epilogue.arguments()
        arguments |= {
            "reduction": packing.reduction,
            "row_tiles": row_tiles,
            "row_pitch": tile_rows * _FINENESS // _SPREAD_ROWS,
        }
        if row_tiles > cdiv(packing.rows, tile_rows):
            arguments["row_pitch"] = cdiv(_FINENESS * cdiv(packing.rows, _SPREAD_ROWS), row_tiles)
        arguments["token_tiles"] = self.token_tiles(tile_tokens)
        if packing.is_fp8 and traits.has_tma:
            del arguments["matrix"], arguments["matrix_slab_stride"], arguments["matrix_row_stride"]
            arguments["matrix_map"] = self._fp8_map(tile_rows)
        if not routes:
            return arguments | {"tokens": self.tokens}
        arguments["experts"] = packing.experts
        if "bias" in arguments:
            arguments["bias_expert_stride"] = routes.bias_stride
        if routes.kind != "sorted":
            return arguments | {"ids": routes.table}
        has_gaps = arguments["token_tiles"] != self.tokens
        shift = (tile_tokens.bit_length() - 1) * has_gaps
        return arguments | {"starts": routes.table, "tile_shift": shift, "tile_gap": int(has_gaps)}

    def token_tiles(self, size: int) -> int:
        """Among experts, some are empty."""
        if not self.routes:
            return cdiv(self.tokens, size)
        is_sorted = self.routes.kind == "sorted"
        return min(self.tokens, self.tokens // size + self.weight.packing.experts) if is_sorted else self.tokens

    def _fp8_map(self, tile_rows: int) -> TensorMap:
        """Its boxes take a gated product's rows from the two halves in turn."""
        packing, halves = self.weight.packing, 1 + self.epilogue.gated
        width, rows = packing.width, packing.rows // halves
        strides, box = (rows * width, width, packing.rows * width), (PANEL, halves, tile_rows // halves, 1)
        tensor = TensorShape(1, (width, halves, rows, packing.experts), strides, box, 128)
        return TensorMap(Pointer(self.weight.name), tensor)

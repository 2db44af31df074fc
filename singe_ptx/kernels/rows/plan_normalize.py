"""Plans softmax and the norms: how many threads share a row, and how they reach it."""

from ...devices.traits import MAX_BLOCK_THREADS, MAX_CLUSTER_BLOCKS, WARP, Traits
from ..arithmetic import cdiv, clamp, power_of_two_above, round_up
from ..plan import Argument, Late, Plan, Step, Variant
from .problem import Normalization

_FILES = {
    **dict.fromkeys(("warp", "block"), "rows/normalize.ptx"),
    "cluster": "rows/normalize_cluster.ptx",
    **dict.fromkeys(("summarize", "finish"), "rows/normalize_twice.ptx"),
}
_TYPE_CONSTANTS = {"input": "T", "out": "OUT", "residual": "RESIDUAL", "weight": "WEIGHT", "bias": "BIAS"}
_NO_TYPES = dict.fromkeys(_TYPE_CONSTANTS.values(), "")

_CLUSTER = MAX_CLUSTER_BLOCKS
_EDGE_LANES = 16  # the two ends of a peeled row have up to 14 elements, one to a thread
_PIECE_COLUMNS = 8192  # of a row that is read twice
_BLOCK_BYTES = 3000  # with less input each, blocks cannot be started as fast as the memory can serve them
_LOOK_AHEAD_BYTES = 3 * 2**20  # about what the memory delivers while one load is under way


def plan_normalization(problem: Normalization, traits: Traits) -> Plan:
    rows, columns = problem.rows, problem.columns
    if not rows * columns:
        return Plan()
    shares = _Shares(problem, traits)
    values, threads = shares.values, cdiv(columns, shares.values)

    if threads <= WARP:
        lanes = max(power_of_two_above(threads), _EDGE_LANES if shares.access == "peeled" else 1)
        threads = 128 if 128 // lanes * shares.row_bytes >= _BLOCK_BYTES else 256
        block = lanes, clamp(power_of_two_above(rows * lanes // traits.sm_count), WARP, threads) // lanes
        why = f"a row fits in the registers of {lanes} lane(s)"
        return Plan([shares.step("warp", cdiv(rows, block[1]), block, why, rows=rows)])

    has_clusters = traits.tier >= 90
    # A cluster pays once its blocks have enough to do, and sooner if their SMs would be idle.
    prefers_cluster = has_clusters and columns > (8192 if rows * _CLUSTER <= traits.sm_count else 24000)
    if threads <= MAX_BLOCK_THREADS and not prefers_cluster:
        block, why = (round_up(threads, WARP), 1), "a row fits in the registers of a block"
        return Plan([shares.step("block", rows, block, why)])

    if has_clusters and columns <= _CLUSTER * MAX_BLOCK_THREADS * min(values, 32):
        piece = round_up(cdiv(columns, _CLUSTER), 64)
        block, why = (WARP * cdiv(piece, WARP * values), 1), "a row fits in the registers of a cluster"
        return Plan([shares.step("cluster", rows * _CLUSTER, block, why, pieces=_CLUSTER, piece_columns=piece)])

    return _plan_two_passes(problem, traits)


class _Shares:
    """How many elements a thread takes, and how it reaches them."""

    def __init__(self, problem: Normalization, traits: Traits) -> None:
        self.problem, self.traits = problem, traits
        self.inputs = [problem.arrays[role] for role in ("input", "residual") if role in problem.arrays]
        self.itemsize = self.inputs[0].layout.itemsize
        self.row_bytes = problem.columns * sum([array.layout.itemsize for array in self.inputs])
        self.access = self._access()
        self.values = self._values()

    def _access(self) -> str:
        columns, arrays = self.problem.columns, self.problem.arrays
        if columns * self.itemsize % 16 == 0 and all(array.is_aligned for array in arrays.values()):
            return "aligned"
        phases = {
            (array.layout.itemsize, array.layout.misalignment, array.outer_stride % 16, array.inner_stride % 16)
            for array in (*self.inputs, arrays["out"])
        }
        if len(phases) > 1 or columns <= 64:  # so short a row would be mostly ends
            return "scalar"
        # Beside peeled rows the weights are loaded with gaps between lanes, which for two costs more than it saves.
        return "scalar" if "bias" in arrays and columns > 1024 else "peeled"

    def _values(self) -> int:
        """More keep more bytes in flight; fewer finish a small call sooner."""
        problem, columns = self.problem, self.problem.columns
        if self.access == "scalar":
            return 8 if columns <= 8 * WARP or len(self.inputs) > 1 else 16
        if self.access == "peeled" and columns <= 8 * _EDGE_LANES:
            return 8
        is_small = problem.rows * columns <= 16 * MAX_BLOCK_THREADS * self.traits.sm_count
        if columns <= 256 or (is_small and columns <= 65536) or len(self.inputs) > 1:
            return 16
        # With 64, a Hopper SM holds three pieces of a long 16-bit row in place of two.
        is_long_softmax = problem.operation == "softmax" and self.itemsize == 2 and columns > 65536
        return 64 if is_long_softmax and self.traits.arch == 90 and not is_small else 32

    def step(self, scope: str, grid: int, block: tuple[int, int], why: str, **arguments: Argument) -> Step:
        problem, constants = self.problem, {**_NO_TYPES, "VALUES": self.values, "ACCESS": self.access, "SCOPE": scope}
        arguments["columns"], arguments["inner_rows"] = problem.columns, problem.inner_rows
        for role, array in problem.arrays.items():
            if scope != "summarize" or role in ("input", "residual"):
                constants[_TYPE_CONSTANTS[role]] = array.layout.dtype
                arguments |= array.arguments(role)
        if constants["OUT"] and problem.operation.endswith("norm"):
            arguments["eps"] = Late("eps")
        if constants["WEIGHT"]:
            arguments["weight_offset"] = problem.weight_offset
        if scope == "cluster":
            constants["CLUSTER"] = _CLUSTER
        if self.traits.tier >= 90 and scope not in ("summarize", "finish"):
            arguments |= self._look_ahead(block[1], _CLUSTER if scope == "cluster" else 1)
        return Step(
            Variant.of(_FILES[scope], self.traits, OP=problem.operation, **constants), grid, block, arguments, why
        )

    def _look_ahead(self, block_rows: int, pieces: int) -> dict[str, Argument]:
        """Blocks whose first row is below the limit prefetch. None do if there are gaps in what a block reads."""
        rows, columns = self.problem.rows, self.problem.columns
        distance, strides = cdiv(_LOOK_AHEAD_BYTES, self.row_bytes), sum([each.inner_stride for each in self.inputs])
        is_even = self.problem.inner_rows == rows and (block_rows == 1 or strides == self.row_bytes)
        limit = (
            max(rows - distance - block_rows, 0) if is_even and all(each.inner_stride for each in self.inputs) else 0
        )
        return {"ahead_limit": limit, "ahead_rows": distance, "ahead_columns": cdiv(block_rows * columns, pieces)}


def _plan_two_passes(problem: Normalization, traits: Traits) -> Plan:
    plan, rows = Plan(), problem.rows
    count = pieces = cdiv(problem.columns, _PIECE_COLUMNS)
    merge = Variant.of("rows/merge.ptx", traits, OP=problem.operation)
    summary_bytes = merge.exports["SUMMARY_BYTES"]

    def add_pass(scope: str, why: str, **arguments: Argument) -> None:
        shares = _Shares(problem, traits)
        shares.values = min(shares.values, 32)
        arguments |= {"pieces": pieces, "piece_columns": _PIECE_COLUMNS}
        plan.steps.append(shares.step(scope, rows * pieces, (_PIECE_COLUMNS // shares.values, 1), why, **arguments))

    summaries = plan.reserve(rows * pieces * summary_bytes)
    add_pass("summarize", f"a row is too long for registers: its {pieces} pieces are read twice", summaries=summaries)
    while count > WARP:
        fewer = cdiv(count, WARP)
        merged = plan.reserve(rows * fewer * summary_bytes)
        arguments: dict[str, Argument] = {
            "merged": merged,
            "summaries": summaries,
            "pieces": count,
            "merged_pieces": fewer,
        }
        plan.steps.append(Step.of(merge, rows * fewer, arguments, f"{count} summaries are too many for a warp"))
        count, summaries = fewer, merged
    # The first pass has left the sums in the residual.
    arrays = dict(problem.arrays)
    arrays["input"] = arrays.pop("residual", arrays["input"])
    problem = problem._replace(arrays=arrays)
    add_pass("finish", "the second pass over the pieces", summaries=summaries, row_summaries=count)
    return plan

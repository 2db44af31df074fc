"""Each product is given as routes, (source row, expert, target row), worked out in plain loops from its contract."""

import numpy as np
from ml_dtypes import float8_e4m3fn


def ragged_routes(row_indptr, rows, max_rows=None):
    pairs = zip(row_indptr[:-1].tolist(), row_indptr[1:].tolist(), strict=True)
    return [
        (row, segment, row)
        for segment, (begin, end) in enumerate(pairs)
        for row in range(max(begin, 0), min(end, begin + (rows if max_rows is None else max_rows), rows))
    ]


def sorted_routes(m_sizes, rows, indices, gathers, scatters, top_k, input_rows, out_rows):
    ends, routes = np.cumsum(m_sizes, dtype=np.int64), []
    for row in range(rows):
        source = int(indices[row]) // top_k if gathers else row
        target = int(indices[row]) if scatters else row
        if (ends > row).any() and 0 <= source < input_rows and 0 <= target < out_rows:
            routes.append((source, int(np.argmax(ends > row)), target))
    return routes


def slot_routes(sorted_token_ids, expert_ids, count, block_size, top_k, assignments, experts):
    slots = range(min(count, len(sorted_token_ids), len(expert_ids) * block_size))
    pairs = ((int(sorted_token_ids[slot]), int(expert_ids[slot // block_size])) for slot in slots)
    return [(t // top_k, expert, t) for t, expert in pairs if 0 <= t < assignments and 0 <= expert < experts]


def routed(before, lhs, weights, routes, factors=None):
    """`before` with each route's row put in; `weights` is [experts, columns, reduction]."""
    out, lhs = before.astype(np.float64), lhs.astype(np.float64)
    sources, experts, targets = np.array(routes, np.int64).reshape(-1, 3).T
    for expert in np.unique(experts):
        own = experts == expert
        factor = 1 if factors is None else factors.ravel()[targets[own], None]
        out[targets[own]] = lhs[sources[own]] @ weights[expert].astype(np.float64).T * factor
    return out


def dequantized(values, scales, group_rows, group_columns):
    rows, columns = values.shape[-2:]
    spread = scales[..., np.arange(rows) // group_rows, :][..., np.arange(columns) // group_columns]
    return values.astype(np.float64) * spread


def groups(before, lhs, rhs, table, max_rows, max_columns, max_reduction, transpose_rhs):
    """`table` has (rows, columns, reduction, lhs offset, rhs offset, output offset) for each group."""
    out, lhs, rhs = (each.astype(np.float64) for each in (before, lhs, rhs))
    for m, n, d, lhs_at, rhs_at, out_at in table:
        i, j, k = (np.arange(min(size, most)) for size, most in ((m, max_rows), (n, max_columns), (d, max_reduction)))
        right = rhs_at + (j * d + k[:, None] if transpose_rhs else k[:, None] * n + j)
        left, target = lhs_at + i[:, None] * d + k, out_at + i[:, None] * n + j
        if all(((at >= 0) & (at < len(array))).all() for at, array in ((left, lhs), (right, rhs), (target, out))):
            out[target] = lhs[left] @ rhs[right]
    return out


def aligned(topk_ids, experts, block_size, slots):
    """sorted_token_ids, the used part of expert_ids, cumsum, and the largest count."""
    ids = topk_ids.ravel()
    sorted_token_ids, expert_ids, cumsum, largest = np.full(slots, ids.size, np.int32), [], [0], 0
    for expert in range(experts):
        own = np.flatnonzero(ids == expert)
        blocks = -(-len(own) // block_size)
        sorted_token_ids[cumsum[-1] : cumsum[-1] + len(own)] = own
        expert_ids += [expert] * blocks
        cumsum.append(cumsum[-1] + blocks * block_size)
        largest = max(largest, len(own))
    return sorted_token_ids, np.array(expert_ids, np.int32), np.array(cumsum, np.int32), largest


def quantized(values, group):
    """The codes and the scales. The divisions are f32 ones, as the kernel defines them."""
    values, columns = values.astype(np.float32), values.shape[-1]
    scales = np.maximum.reduceat(np.abs(values), np.arange(0, columns, group), axis=-1) / np.float32(448)
    scales[scales == 0] = 1
    quotients = values / scales[..., np.arange(columns) // group]
    return np.clip(quotients, -448, 448).astype(float8_e4m3fn), scales

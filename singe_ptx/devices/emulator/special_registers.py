"""%tid and its like."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from .addresses import RANK_SHIFT, RESERVED_START, SHARED_START
from .batch import Batch, Register

_PER_AXIS: dict[str, Callable[..., Any]] = {
    "%tid": Batch.thread_index,
    "%ntid": lambda batch, axis: batch.grid.geometry.block[axis],
    "%ctaid": Batch.block_index,
    "%nctaid": lambda batch, axis: batch.grid.geometry.grid[axis],
    "%clusterid": Batch.cluster_index,
    "%nclusterid": lambda batch, axis: batch.grid.clusters[axis],
    "%cluster_ctaid": Batch.index_in_cluster,
    "%cluster_nctaid": lambda batch, axis: batch.grid.cluster[axis],
}
_SCALAR: dict[str, Callable[[Batch], Any]] = {
    "%laneid": lambda batch: batch.ids & 31,
    "%warpid": lambda batch: batch.ids % batch.block_lanes >> 5,
    "%nwarpid": lambda batch: batch.grid.traits.threads_per_sm // 32,
    "%smid": lambda batch: batch.ids // batch.block_lanes % batch.grid.traits.sm_count,
    "%nsmid": lambda batch: batch.grid.traits.sm_count,
    "%cluster_ctarank": lambda batch: batch.rank,
    "%cluster_nctarank": lambda batch: prod(batch.grid.cluster),
    "%lanemask_eq": lambda batch: 1 << (batch.ids & 31),
    "%lanemask_lt": lambda batch: (1 << (batch.ids & 31)) - 1,
    "%lanemask_le": lambda batch: (2 << (batch.ids & 31)) - 1,
    "%lanemask_ge": lambda batch: -(1 << (batch.ids & 31)),
    "%lanemask_gt": lambda batch: -(2 << (batch.ids & 31)),
    "%dynamic_smem_size": lambda batch: batch.grid.geometry.shared_bytes,
    "%total_smem_size": lambda batch: batch.grid.geometry.shared_bytes + batch.grid.linked.static_shared_bytes,
    # Cooperative groups find a grid's barrier here.
    **{f"%envreg{i}": lambda batch: 0 for i in range(32)},
    "%envreg1": lambda batch: batch.grid.workspace >> 32,
    "%envreg2": lambda batch: batch.grid.workspace & 0xFFFF_FFFF,
    **{
        f"%reserved_smem_offset_{part}": lambda batch: batch.rank << RANK_SHIFT | RESERVED_START
        for part in ("begin", "0", "1")
    },
    "%reserved_smem_offset_end": lambda batch: batch.rank << RANK_SHIFT | SHARED_START,
    "%reserved_smem_offset_cap": lambda batch: SHARED_START,
}

SPECIAL_REGISTERS = {
    ("%is_explicit_cluster", ""): Register(np.dtype(bool), lambda batch: batch.cluster_blocks > 1),
    ("%gridid", ""): Register(np.dtype(np.uint64), lambda batch: batch.grid.parameters),
    **{(name, ""): Register(np.dtype(np.uint32), initial) for name, initial in _SCALAR.items()},
    **{
        (name, part): Register(np.dtype(np.uint32), partial(initial, axis=axis))
        for name, initial in _PER_AXIS.items()
        for axis, part in enumerate("xyz")
    },
}
# These count the launch's steps, so that a loop which waits on one of them ends.
TIMERS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")

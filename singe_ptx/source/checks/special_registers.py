"""The registers that PTX predefines."""

from typing import NamedTuple

from .forms import Need


class Special(NamedTuple):
    type: str = "u32"
    need: Need = Need()
    has_axes: bool = False


_CLUSTERS = Need((7, 8), 90)
_RESERVED = (f"%reserved_smem_offset_{part}" for part in ("begin", "end", "cap", "0", "1"))

SPECIAL_REGISTERS = {
    **dict.fromkeys(("%tid", "%ntid", "%ctaid", "%nctaid"), Special(has_axes=True)),
    **dict.fromkeys(
        ("%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid"), Special("u32", _CLUSTERS, True)
    ),
    **dict.fromkeys(("%cluster_ctarank", "%cluster_nctarank"), Special(need=_CLUSTERS)),
    **dict.fromkeys(("%laneid", "%warpid", "%nwarpid", "%smid", "%nsmid", "%clock", "%clock_hi"), Special()),
    **dict.fromkeys(("%globaltimer_lo", "%globaltimer_hi", "%total_smem_size", "%dynamic_smem_size"), Special()),
    **dict.fromkeys(("%gridid", "%clock64", "%globaltimer", "%current_graph_exec"), Special("u64")),
    **dict.fromkeys((f"%lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge")), Special()),
    **dict.fromkeys((*(f"%envreg{i}" for i in range(32)), *(f"%pm{i}" for i in range(8)), *_RESERVED), Special()),
    **dict.fromkeys((f"%pm{i}_64" for i in range(8)), Special("u64")),
    "%aggr_smem_size": Special(need=Need((8, 1), 90)),
    "%is_explicit_cluster": Special("pred", _CLUSTERS),
}

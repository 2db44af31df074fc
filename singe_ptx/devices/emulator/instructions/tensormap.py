"""Making and changing a tensor map on the device."""

import numpy as np

from .. import spaces, tensor_map
from ..decoding import Decoder, Run, Table
from ..faults import Unsupported
from ..lanes import Lanes
from ..spaces import UNITS
from .move import state_space
from .tma import one_by_one
from .warp import together

_UNITS_IN_MAP = range(0, tensor_map.RECORD.itemsize, 16)
_FIELDS = {"global_address": "address", "rank": "last_axis", "elemtype": "type", "swizzle_mode": "swizzle"}
_LISTS = {"box_dim": "box", "global_dim": "shape", "global_stride": "strides", "element_stride": "steps"}


def _read(lane: Lanes, space: str, address: np.ndarray) -> np.ndarray:
    return np.concatenate([spaces.load(lane, space, address + at, 16) for at in _UNITS_IN_MAP]).view(tensor_map.RECORD)


def _write(lane: Lanes, space: str, address: np.ndarray, record: np.ndarray) -> None:
    for at, unit in zip(_UNITS_IN_MAP, record.view(UNITS[16])[:, None], strict=True):
        spaces.store(lane, space, address + at, unit)


def _replace(d: Decoder) -> Run:
    d.drop("tile", "b1024")
    field, space = d.need(*_FIELDS, *_LISTS, "interleave_layout", "fill_mode"), state_space(d)
    address, value = d.address(0, space), d.read(len(d.operands) - 1, d.need("b32", "b64"))

    def run(lane: Lanes) -> None:
        record = _read(lane, space, address(lane))
        record["mark"] = tensor_map.MARK
        if field in _LISTS:
            record[_LISTS[field]][:, d.integer(1)] = value(lane)
        elif field in _FIELDS:
            record[_FIELDS[field]] = value(lane)
        elif value(lane).any():
            raise Unsupported(f"a tensor map whose {field} is not 0")
        _write(lane, space, address(lane), record)

    return one_by_one(run)


def _publish(d: Decoder) -> Run:
    destination, source = d.address(0, d.need("global")), d.address(1, d.need("shared::cta"))
    d.modifiers.clear()
    copy = one_by_one(lambda lane: _write(lane, "global", destination(lane), _read(lane, "shared", source(lane))))

    def run(lanes: Lanes) -> None:
        lanes.batch.clocks.synchronize_lanes(lanes.distinct_warps)
        copy(Lanes(lanes.batch, lanes.ids[::32]))

    return together(d, run)


TABLE: Table = {"tensormap": lambda d: _replace(d) if d.need("replace", "cp_fenceproxy") == "replace" else _publish(d)}

import pytest

from singe_ptx.devices.traits import Geometry, Traits

HOPPER = Traits.of(90, 132)


def grid_of(blocks, **changes):
    return Geometry((blocks, 1, 1), (128, 1, 1), 512, dependent=True, spreads=True)._replace(**changes)


@pytest.mark.parametrize("static_bytes", [0, 30720])
@pytest.mark.parametrize(("blocks", "share"), [(1, 1), (132, 1), (133, 2), (400, 4), (792, 6)])
def test_an_sm_has_room_for_exactly_its_share_of_a_small_grid(blocks, share, static_bytes):
    block_bytes = HOPPER.spread(grid_of(blocks), static_bytes).shared_bytes + static_bytes
    assert HOPPER.shared_bytes_each(share + 1) < block_bytes <= HOPPER.shared_bytes_each(share)


@pytest.mark.parametrize(
    "geometry",
    [
        grid_of(793),
        grid_of(64, spreads=False),
        grid_of(64, dependent=False),
        grid_of(200, block=(1024, 1, 1)),
        grid_of(200, shared_bytes=100_000),
    ],
)
def test_other_grids_keep_their_shared_memory(geometry):
    assert HOPPER.spread(geometry, 0) == geometry

import pytest

from singe_ptx.calling import named
from singe_ptx.kernels.gemm import plan, tiling


@pytest.fixture
def cut(monkeypatch):
    """Makes the planner take one dense tile and split, which it would choose only at sizes too large to emulate."""

    def choose(tile, splits=1):
        def forced(extent, tiles, traits):
            return tiling.tiling_of(extent, tile if tile in tiles else tiles[0], splits)

        monkeypatch.setattr(plan, "choose_tiling", forced)
        monkeypatch.setattr("singe_ptx.kernels.quant.plan._suits_dense_kernels", lambda *_: True)
        forget()

    def forget():
        named._program.cache_clear()
        plan.cut_columns.cache_clear()

    yield choose
    forget()

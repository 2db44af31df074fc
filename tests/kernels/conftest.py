import pytest

from singe_ptx.calling import named
from singe_ptx.kernels.gemm import plan, problem, tiling


@pytest.fixture
def take_dense_kernels(monkeypatch):
    """Call it to send a layer to the dense kernels, whatever the estimates say."""
    return lambda: monkeypatch.setattr("singe_ptx.kernels.quant.plan._suits_dense_kernels", lambda *_: True)


@pytest.fixture
def cut(monkeypatch, take_dense_kernels):
    """Makes the planner take one dense tile and split, which it would choose only at sizes too large to emulate."""

    def choose(tile, splits=1, keeps_residual=False):
        def forced(extent, tiles, traits, counts=None):
            return tiling.tiling_of(extent, tile if tile in tiles else tiles[0], splits)

        monkeypatch.setattr(plan, "choose_tiling", forced)
        monkeypatch.setattr(plan, "_MOST_UNSHARED_REDUCTION", 0)
        monkeypatch.setattr(plan, "_MOST_NARROW_REDUCTION", 0)
        if not keeps_residual:
            monkeypatch.setattr(problem, "_MOST_WAITING_REDUCTION", 0)
        take_dense_kernels()
        forget()

    def forget():
        named._program.cache_clear()
        plan.cut_columns.cache_clear()

    yield choose
    forget()

"""The opt-in check for races between blocks."""

import numpy as np
import pytest

import singe_ptx as sp
from tests import snippets

STORE, LOAD = "st.global.u32 [%data], %r1;", "ld.global.u32 %r0, [%data];"
SIGNAL = "red.global.add.u32 [%data + 4], 1;"
AWAIT = "WAIT: ld.volatile.global.u32 %r0, [%data + 4]; setp.eq.u32 %p1, %r0, 0; @%p1 bra WAIT;"
BULK_STORE = """.shared .align 16 .b8 tile[16]; cp.async.bulk.global.shared::cta.bulk_group [%data], [tile], 16;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""


def run(emulator, both="", first="", second=""):
    body = f"mov.u32 %r1, %ctaid.x; {both} setp.ne.u32 %p0, %r1, 0; @%p0 bra SECOND; {first} ret; SECOND: {second}"
    snippets.launcher(emulator, body).run(np.zeros(4, np.uint32), grid=2, block=1)


@pytest.mark.parametrize(
    ("parts", "is_race"),
    [
        ((STORE,), True),
        ((LOAD,), False),
        ((LOAD, STORE), True),
        (("", STORE, LOAD), True),
        (("", LOAD, "st.global.u8 [%data + 3], 1;"), True),
        (("", LOAD, "st.global.u8 [%data + 4], 1;"), False),
        (("", BULK_STORE, LOAD), True),
        ((SIGNAL,), False),
        (("", SIGNAL, "ld.global.u32 %r0, [%data + 4];"), True),
        (("", STORE + SIGNAL, AWAIT + LOAD), True),
        (("", STORE + "fence.acq_rel.gpu;" + SIGNAL, AWAIT + LOAD), False),
        (("", STORE + "fence.acq_rel.gpu;", LOAD), True),
    ],
)
def test_a_race_is_found_only_on_request(emulator, monkeypatch, parts, is_race):
    monkeypatch.delenv("SINGE_PTX_EMULATOR_GLOBAL_RACES", raising=False)
    run(emulator, *parts)
    monkeypatch.setenv("SINGE_PTX_EMULATOR_GLOBAL_RACES", "1")
    if is_race:
        with pytest.raises(sp.DeviceError, match=r"(?s)a race in global memory.*the other access is at"):
            run(emulator, *parts)
    else:
        run(emulator, *parts)

"""Divergence, calls and the state spaces. These run on a GPU too, where there is one."""

import numpy as np

from tests import snippets

THREADS = np.arange(96)


def results(body, before=""):
    """What each thread leaves in %r0."""
    data = np.zeros(len(THREADS), np.int32)
    body += "\nmad.wide.u32 %data, %thread, 4, %data; st.global.b32 [%data], %r0;"
    snippets.launcher(None, body, before=before, target="sm_75").run(data, grid=1, block=len(THREADS))
    return data.tolist()


def test_loops_of_different_lengths_meet_again_at_a_shuffle():
    body = """mov.u32 %r0, 0; mov.u32 %r1, %thread;
        LOOP: setp.eq.u32 %p0, %r1, 0; @%p0 bra DONE; add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; bra LOOP;
        DONE: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;"""
    assert results(body) == ((THREADS ^ 1) * ((THREADS ^ 1) + 1) // 2).tolist()


def test_a_branch_table():
    body = """rem.u32 %r1, %thread, 3; TABLE: .branchtargets A, B, C; brx.idx %r1, TABLE;
        A: mov.u32 %r0, 10; bra END; B: mov.u32 %r0, 20; bra END; C: mov.u32 %r0, 30; END:"""
    assert results(body) == (THREADS % 3 * 10 + 10).tolist()


def test_calls_by_register_and_by_parameter():
    functions = """
        .func (.reg .b32 y) twice(.reg .b32 x) { add.u32 x, x, x; mov.b32 y, x; ret; }
        .func (.param .b32 sum) add_twice(.param .align 4 .b8 pair[8]) {
            .reg .b32 a, b; ld.param.b32 a, [pair]; ld.param.b32 b, [pair + 4];
            call (b), twice, (b); add.u32 a, a, b; st.param.b32 [sum], a; ret;
        }"""
    body = """{ .param .align 4 .b8 pair[8]; .param .b32 sum; st.param.b32 [pair], 5; st.param.b32 [pair + 4], %thread;
        call.uni (sum), add_twice, (pair); ld.param.b32 %r0, [sum]; }
        setp.lt.u32 %p0, %thread, 40; @%p0 call (%r0), twice, (%r0);"""
    assert results(body, functions) == ((5 + 2 * THREADS) * np.where(THREADS < 40, 2, 1)).tolist()


def test_vectors_as_arguments_and_a_table_of_functions():
    functions = """.func (.reg .v2 .b32 out) turn(.reg .v4 .b32 in) { mov.b32 out.x, in.w; mov.b32 out.y, in.x; ret; }
        .global .u64 table[1] = {turn};"""
    body = """.reg .v4 .b32 %four; .reg .v2 .b32 %two; mov.v4.b32 %four, {7, 0, 0, %thread}; ld.global.u64 %w0, [table];
        SHAPE: .callprototype (.reg .v2 .b32 _) _ (.reg .v4 .b32 _);
        call (%two), %w0, (%four), SHAPE; mad.lo.u32 %r0, %two.x, 10, %two.y;"""
    assert results(body, functions) == (10 * THREADS + 7).tolist()


def test_generic_addresses_reach_every_space():
    variables = ".const .s32 constants[2] = {1, -7}; .global .s32 globals[2][2] = {{1, 2}, {3, 4}};"
    body = """.local .s32 own; .shared .s32 common; st.local.s32 [own], %thread; st.shared.s32 [common], 99; bar.sync 0;
        cvta.local.u64 %w0, own; cvta.shared.u64 %w1, common; cvta.const.u64 %w2, constants + 4; cvta.global.u64 %w3, globals + 8;
        and.b32 %r1, %thread, 1; setp.eq.u32 %p0, %r1, 0; selp.b64 %w0, %w0, %w1, %p0; selp.b64 %w2, %w2, %w3, %p0;
        and.b32 %r1, %thread, 2; setp.eq.u32 %p0, %r1, 0; selp.b64 %w0, %w0, %w2, %p0; ld.s32 %r0, [%w0];"""
    assert results(body, variables) == np.choose(THREADS % 4, (THREADS, 99, -7, 3)).tolist()


def test_an_index_in_a_register_counts_elements():
    body = "and.b32 %r1, %thread, 1; ld.const.u32 %r0, table[%r1 + 1];"
    assert results(body, ".const .u32 table[] = {1, 7, 9};") == [7, 9] * 48


def test_a_barrier_does_not_wait_for_threads_that_have_left():
    assert results("setp.ge.u32 %p0, %thread, 64; @%p0 ret; bar.sync 0; mov.u32 %r0, 1;") == [1] * 64 + [0] * 32


def test_a_thread_may_poll_for_what_a_later_one_writes():
    body = """.shared .u32 flag; st.shared.u32 [flag], 0; bar.sync 0; setp.ge.u32 %p0, %thread, 64; @%p0 bra WRITE;
        POLL: ld.volatile.shared.u32 %r0, [flag]; setp.eq.u32 %p1, %r0, 0; @%p1 bra POLL;
        WRITE: mov.u32 %r0, 5; st.volatile.shared.u32 [flag], %r0;"""
    assert results(body) == [5] * 96


def test_atomics_give_each_thread_its_own_turn():
    assert sorted(results("atom.global.add.u32 %r0, [counter], 1;", ".global .u32 counter;")) == THREADS.tolist()


def test_additions_and_subtractions_share_the_carry_flag(emulator):
    body = """
        sub.cc.u32 %r0, 5, 3; addc.u32 %r1, 0, 0;
        mov.u32 %r0, 5; add.cc.u32 %r0, %r0, 3; subc.u32 %r2, 9, 0;
        st.global.v2.u32 [%data], {%r1, %r2};
    """
    data = np.zeros(2, np.uint32)
    snippets.launcher(emulator, body).run(data, grid=1, block=1)
    assert data.tolist() == [1, 8]

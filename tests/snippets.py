"""Small kernels around a few lines of PTX."""

import singe_ptx as sp

HEADER = ".version 8.4\n.target {target}\n.address_size 64\n"


def module(body, parameters=".param .u64 data", before="", target="sm_90a"):
    """A kernel in which %thread is the thread's index in its block, and %data its first parameter."""
    return f"""{HEADER.format(target=target)}{before}
.visible .entry snippet({parameters})
{{
    .reg .b32 %thread, %r<16>; .reg .b64 %data, %w<8>; .reg .pred %p<4>;
    mov.u32 %thread, %tid.x; ld.param.u64 %data, [data];
{body}
    ret;
}}
"""


def launcher(device, body, **options):
    return sp.Launcher.from_ptx(module(body, **options), device=device)


SAXPY = """.version 7.0
.target sm_75
.address_size 64
.visible .entry saxpy(.param .u64 x, .param .u64 y, .param .f32 a, .param .u32 n)
{
    .reg .u32 %i, %block, %size, %n;
    .reg .u64 %x, %y;
    .reg .f32 %a, %u, %v;
    .reg .pred %past;
    mov.u32 %i, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mad.lo.u32 %i, %block, %size, %i;
    ld.param.u32 %n, [n];
    setp.ge.u32 %past, %i, %n;
    @%past ret;
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    ld.param.f32 %a, [a];
    mad.wide.u32 %x, %i, 4, %x;
    mad.wide.u32 %y, %i, 4, %y;
    ld.global.f32 %u, [%x];
    ld.global.f32 %v, [%y];
    fma.rn.f32 %v, %a, %u, %v;
    st.global.f32 [%y], %v;
    ret;
}
"""

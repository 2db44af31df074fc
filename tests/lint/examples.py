"""For each rule, kernels that break it and kernels that come close and do not."""

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def kernel(body, header=HEADER, parameters=""):
    """%a, %b and %p hold the thread's index, a parameter, and whether that is zero. %at is a global address."""
    return f"""{header}.visible .entry example(.param .u64 data, .param .u32 count{parameters})
{{
    .reg .u32 %a, %b; .reg .u64 %at; .reg .pred %p;
    mov.u32 %a, %tid.x; ld.param.u32 %b, [count]; ld.param.u64 %at, [data]; setp.eq.u32 %p, %b, 0;
    {body}
    ret;
}}
"""


HOPPER = HEADER.replace("80", "90a")
TILE = ".shared .align 16 .b8 tile[64];"
COPY = f"{TILE} cp.async.ca.shared.global [tile], [%at], 16;"
WGMMA = (
    ".reg .f32 %d<4>; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3}, %at, %at, 0, 1, 1, 0, 0;"
)
WIDEN = ".reg .u64 %wide; cvt.u64.u32 %wide, %a; add.u64 %at, %at, %wide; st.global.u32 [%at], %b;"
INDEX = "mad.wide.u32 %at, %a, 4, %at; st.global.u32 [%at], %b;"

FAILING = {
    "E001": ["", " \n", "\x7fELF\0\0\1"],
    "E002": ["\ufeff" + kernel("")],
    "E003": [kernel("// caf\u00e9"), kernel("add.u32 %a,\u00a0%a, 1;")],
    "E004": [kernel("add.u32 %a, %a, 1"), kernel("/* never closed"), kernel("{")],
    "W003": [kernel("", HEADER.replace(".address_size 64\n", ""))],
    "E101": [
        kernel("", HEADER.replace(".version 8.0\n", "")),
        kernel("", HEADER.replace(".target sm_80\n", "")),
        kernel("", HEADER.replace("64", "32")),
        kernel("", HEADER.replace("8.0", "6.5")),
        kernel("", HEADER.replace("8.0", "7.9")),
        kernel("", HEADER.replace("sm_80", "sm_81")),
        kernel("", ".target sm_80\n.version 8.0\n.address_size 64\n"),
    ],
    "E102": [kernel("ad.u32 %a, %a, 1;")],
    "E103": [kernel("add.u33 %a, %a, 1;"), kernel("mul.u32 %a, %a, 2;")],
    "E104": [
        kernel(COPY + "cp.async.wait_all;", HEADER.replace("80", "75")),
        kernel("mov.u32 %a, %clusterid.x;"),
        kernel("elect.sync %a|%p, -1;", HEADER.replace("8.0", "7.8").replace("80", "90")),
        kernel("wgmma.fence.sync.aligned;", HEADER.replace("80", "90")),
    ],
    "E201": [
        kernel("add.u32 %c, %a, 1;"),
        kernel("@%p bra AWAY;"),
        kernel(".reg .b32 %r<2>; mov.b32 %r1, 0; mov.b32 %r2, 0;"),
    ],
    "E202": [kernel(".reg .u32 %a; mov.u32 %a, 0;"), kernel("$L: $L: @%p bra $L;"), kernel("") + kernel("", "")],
    "E203": [
        kernel(".shared .align 3 .b8 tile[4];"),
        kernel(".shared .b8 tile[];"),
        kernel(".shared .b8 tile[1] = {1};"),
        kernel("", HEADER + ".global .u8 two[2] = {1, 2, 3};\n"),
        kernel("").replace("{", ".maxntid 0 {"),
        kernel("mov.u64 %at, big;", parameters=", .param .b8 big[5000]"),
    ],
    "E301": [kernel("add.u32 %a, %a;"), HEADER + ".func f() { ret; }\n" + kernel("call f, (%a);", "")],
    "E302": [
        kernel("add.u64 %at, %at, %a;"),
        kernel("add.f32 %a, %a, %a;"),
        kernel("add.u32 %a, %tid.x, 1;"),
        kernel("@%a ret;"),
        kernel("ld.global.v2.u32 {%a}, [%at];"),
        kernel("ld.global.u32 %a, %at;"),
        kernel("ld.global.u32 %a, [%b];"),
        kernel(TILE + "ld.global.u32 %a, [tile];"),
    ],
    "E401": [kernel("ld.param.u64 %at, [count];"), kernel("ld.param.u32 %a, [data + 8];")],
    "E402": [kernel(".shared .b8 tile[49153]; mov.u32 %a, tile;")],
    "E403": [
        kernel(TILE + "st.shared.u32 [tile + 64], %a;"),
        kernel(TILE + "mov.u32 %b, tile; st.shared.u32 [%b + -4], %a;"),
    ],
    "E404": [
        kernel(TILE + "st.shared.v2.u32 [tile + 4], {%a, %b};"),
        kernel(COPY.replace("[tile]", "[tile + 4]") + "cp.async.wait_all;"),
    ],
    "W001": [kernel("", HEADER.replace("8.0", "9.9"))],
    "W002": [kernel("future.u32 %a;", HEADER.replace("8.0", "9.2"))],
    "W101": [
        kernel(".reg .u32 %c; add.u32 %c, %c, 1;"),
        kernel(".reg .u32 %c; @%p bra SKIP; mov.u32 %c, 1; SKIP: add.u32 %a, %c, 1;"),
    ],
    "W102": [kernel(".reg .b32 %laneid; mov.u32 %laneid, 0;"), kernel("{ .reg .b32 %tid; mov.u32 %tid, 0; }")],
    "W103": [kernel("{ .reg .u32 %a; mov.u32 %a, 0; }")],
    "W201": [
        kernel("setp.lt.u32 %p, %a, 32; @%p bra SKIP; bar.sync 0; SKIP:"),
        kernel("setp.lt.u32 %p, %a, 32; @%p bar.sync 0;"),
        kernel("LOOP: bar.sync 0; add.u32 %a, %a, 64; setp.lt.u32 %p, %a, %b; @%p bra LOOP;"),
    ],
    "W202": [
        kernel(COPY + "cp.async.wait_group 0;"),
        kernel(COPY + "cp.async.commit_group;"),
        kernel(WGMMA + "wgmma.commit_group.sync.aligned;", HOPPER),
    ],
    "W301": [kernel("mul.lo.u32 %a, %b, 4;" + WIDEN), kernel("mad.lo.u32 %a, %b, %b, %a;" + INDEX)],
    "W401": [kernel(".reg .u32 %c;"), kernel(".reg .u32 %r<4>;")],
    "W402": [kernel("", parameters=", .param .u32 spare")],
    "W403": [kernel("NOWHERE:")],
    "W404": [kernel("ret; add.u32 %a, %a, 1;")],
}

PASSING = {
    "E001": [kernel("") + "\0"],
    "E002": [kernel("")],
    "E003": [kernel("// cafe ~")],
    "E004": [kernel("add.u32 %a, /* ; */ %a,\n (1 << 3) + WARP_SZ;")],
    "E101": [kernel("", "// first\n" + HEADER.replace("sm_80", "sm_80, texmode_unified"))],
    "W003": [kernel("", HEADER + ".visible .func f()\n.visible .func f() { ret; }\n")],
    "E102": [kernel("vadd.u32.u32.u32 %a, %a.b0, %b;")],
    "E103": [kernel("ld.u32.global %a, [%at];")],
    "E104": [kernel("mov.u32 %a, %clusterid.x; wgmma.fence.sync.aligned;", HOPPER)],
    "E201": [kernel("@%p bra LATER; LATER:")],
    "E202": [kernel("{ L: @%p bra L; } { L: @%p bra L; }")],
    "E203": [kernel("mov.u32 %a, tile;", HEADER + ".extern .shared .align 16 .b8 tile[];\n")],
    "E301": [kernel("bar.sync 0; bar.sync 1, 64;")],
    "E302": [kernel("ld.global.u8 %a, [%at]; add.s32 %a, %a, %b; cvt.u64.u16 %at, %a; mov.b64 {%a, _}, %at;")],
    "E401": [kernel("ld.param.u32 %a, [data + 4];")],
    "E402": [kernel(".shared .b8 tile[49152]; mov.u32 %a, tile;")],
    "E403": [
        kernel(
            TILE + "mov.u32 %b, tile; add.u32 %b, %b, %a; st.shared.u32 [%b + 64], %a; st.shared.u32 [tile + 60], %a;"
        )
    ],
    "E404": [kernel(TILE + "st.shared.v2.u32 [tile + 8], {%a, %b};")],
    "W001": [kernel("", HEADER.replace("8.0", "9.0"))],
    "W002": [kernel("add.u32 %a, %a, 1;", HEADER.replace("8.0", "9.0"))],
    "W101": [
        kernel(".reg .u32 %c; @%p bra ELSE; mov.u32 %c, 1; bra END; ELSE: mov.u32 %c, 2; END: add.u32 %a, %c, 1;")
    ],
    "W102": [kernel(".reg .b32 %lane; mov.u32 %lane, %laneid;")],
    "W103": [kernel("{ .reg .u32 %c; mov.u32 %c, 0; } { .reg .u32 %c; mov.u32 %c, 1; }")],
    "W201": [
        kernel("@%p bra SKIP; bar.sync 0; SKIP:"),
        kernel("setp.lt.u32 %p, %a, 32; @%p bra SKIP; bar.sync 1, 64; SKIP: bar.sync 0;"),
        kernel("setp.lt.u32 %p, %a, 32; setp.eq.u32 %p, %b, 1; @%p bar.sync 0;"),
    ],
    "W202": [
        kernel(COPY + "cp.async.wait_all;"),
        kernel(f"LOOP: cp.async.wait_group 0; {COPY} cp.async.commit_group; @%p bra LOOP;"),
        kernel(WGMMA + "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;", HOPPER),
    ],
    "W301": [
        kernel("mul.lo.u32 %a, %a, 4;" + WIDEN),
        kernel(
            ".reg .u32 %block; mov.u32 %block, %ctaid.x; mov.u32 %b, %ntid.x; mad.lo.u32 %a, %block, %b, %a;" + INDEX
        ),
    ],
    "W401": [kernel(".reg .u32 %r<4>; mov.u32 %r1, 0;")],
    "W402": [kernel("mov.u64 %at, spare;", parameters=", .param .u32 spare")],
    "W403": [kernel("$L__tmp0:")],
    "W404": [kernel("@%p ret; add.u32 %a, %a, 1; exit;")],
}

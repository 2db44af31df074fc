"""Users' templates: `from_template`, `expand` and `lint -D`."""

import shutil

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.cli import main
from singe_ptx.source.templates import PTX_ROOT
from singe_ptx.source.user_templates import expand

KERNEL = """#from "lib/module.ptx" import header
#from "parts/value.ptx" import put
#set THREADS, SHARED_BYTES = 1, 16
${header(ARCH)}
.extern .shared .align 4 .b8 room[];
.entry k(.param .u64 out)
{
    .reg .u64 %out;
    ld.param.u64 %out, [out];
    st.shared.u32 [room + 12], 0;
    ${put(OFFSET, ARCH)}
}"""
MACRO = """#from "offset.ptx" import SKIP
#macro put(offset, value)
    st.global.u32 [%out + ${SKIP + offset}], ${value};
#endmacro"""


@pytest.fixture
def path(tmp_path):
    """Saved as Windows editors do, and with no end to the last line."""
    (tmp_path / "parts").mkdir()
    for name, text in {"k.ptx": KERNEL, "parts/value.ptx": MACRO, "parts/offset.ptx": "#set SKIP = 0"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "k.ptx"


def test_it_sees_its_tier_its_imports_and_its_own_launch(device, path):
    out = np.zeros(2, np.int32)
    sp.Launcher.from_template(path, device=device, OFFSET=4).run(out, grid=1)
    assert out.tolist() == [0, device.traits.tier]


def test_a_changed_import_is_read_again(path):
    out = np.zeros(2, np.int32)
    for skip in 0, 4:
        (path.parent / "parts/offset.ptx").write_text(f"#set SKIP = {skip}")
        sp.Launcher.from_template(str(path), OFFSET=0).run(out, grid=1)
    assert out.all()


def test_a_fault_gives_the_written_line(emulator, path):
    with pytest.raises(sp.DeviceError, match=r"parts/value\.ptx:3: st\.global"):
        sp.Launcher.from_template(path, device=emulator, OFFSET=8).run(np.zeros(2, np.int32), grid=1)


def test_a_copy_of_a_shipped_kernel_expands_as_it_does(emulator, tmp_path):
    out, half = sp.empty((128, 128), "float32", emulator), sp.empty((128, 128), "bfloat16", emulator)
    step = sp.Launcher("matmul_bf16_f32").bind(out, half, half)._program.steps[0]
    variant = step._origin[0]
    copy = shutil.copy(PTX_ROOT / variant.file, tmp_path)
    assert expand(tmp_path / copy, dict(variant.constants))[0].text == step.code.source.text
    assert sp.Launcher.from_template(copy, **dict(variant.constants)).name == step.code.entry.name


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        ("\n${WIDTH}", 2, "'WIDTH' is undefined"),
        ('#from "lib/module.ptx" import header\n${header(TIER)}', 2, r"'TIER' is undefined.*in ptx/lib/module\.ptx"),
        ('\n#import "nothing.ptx" as x', 2, r"there is no nothing\.ptx"),
        ('#from "lib/module.ptx" import nothing\n${nothing()}', 2, "nothing"),
        ("\n#define X 1", 2, "unknown tag 'define'"),
        ("\n${1 // 0}", 2, "ZeroDivisionError"),
        ('\n${require(ARCH < 0, "an old GPU")}', 2, "an old GPU"),
        ("#for i in range(10 ** 30)\n#endfor", 1, "limit of 200,000 steps"),
        ("#set all = [0]\n#for i in all\n#set _ = all.append(i)\n#endfor", 2, "limit of 200,000 steps"),
        ("#macro f()\n${f()}\n#endmacro\n${f()}", None, "nest without end"),
        ('#import "bad.ptx" as x', 1, "nest without end"),
        ("\n${'\\n' * 2}.entry k() { bad! }", 2, "expected"),
    ],
)
def test_an_error_has_its_place(tmp_path, text, line, reason):
    (tmp_path / "bad.ptx").write_text(text)
    with pytest.raises(sp.CompileError, match=reason) as raised:
        sp.Launcher.from_template(tmp_path / "bad.ptx")
    assert (raised.value.file, raised.value.line) == (str(tmp_path / "bad.ptx"), line or raised.value.line)


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(sp.CompileError, match="cannot read"):
        sp.Launcher.from_template(tmp_path / "missing.ptx")
    for given in KERNEL, 3:
        with pytest.raises(sp.ArgumentError, match="path: expected the path of a file"):
            sp.Launcher.from_template(given)


def test_expand_and_lint(path, capsys):
    assert main(["expand", str(path), "-D", "OFFSET=8", "-DARCH=80"]) == 0
    assert "st.global.u32 [%out + 8], 80;" in capsys.readouterr().out
    assert main(["lint", "--strict", "-D", "OFFSET=8", str(path.parent)]) == 0
    assert main(["lint", "-D", "OTHER=bf16", str(path)]) == 1
    assert "value.ptx:3:1: E005 'OFFSET' is undefined" in capsys.readouterr().out
    assert main(["lint", str(path)]) == 1  # nothing is expanded unasked
    assert "E004" in capsys.readouterr().out

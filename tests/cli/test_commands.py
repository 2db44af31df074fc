import pytest

import singe_ptx as sp
from singe_ptx.cli import main
from singe_ptx.source import ptxas, text


def output_of(capsys, *arguments):
    assert main(arguments) == 0
    return capsys.readouterr().out


def test_demo_checks_its_product_and_says_where_it_ran(capsys):
    printed = output_of(capsys, "demo", "--device", "emulator", "--size", "136")
    assert "ran on the emulator" in printed
    assert "allowed: right" in printed


def test_info_and_list(capsys):
    assert sp.get_device().name in output_of(capsys, "info")
    assert output_of(capsys, "list").split() == sp.kernel_names()


def test_list_takes_a_family_or_a_pattern(capsys):
    (line,) = output_of(capsys, "list", "matm*l_F64").splitlines()
    assert line.split(maxsplit=2) == ["matmul_f64", "gemm", sp.Launcher("matmul_f64").run.__doc__.splitlines()[0]]
    assert {line.split()[1] for line in output_of(capsys, "list", "rows").splitlines()} >= {"rows"}
    assert main(["list", "nothing-like-it"]) != 0
    assert "the families are" in capsys.readouterr().err


def test_show_gives_the_signature_and_the_files(capsys):
    printed = output_of(capsys, "show", "matmul_bf16_f32")
    assert "lhs_row_stride" in printed
    assert "ptx/gemm/dense_wgmma.ptx" in printed


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_show_prints_ptx_that_ptxas_takes(capsys, arch):
    assert ptxas.assemble(
        text.from_text(output_of(capsys, "show", "matmul_f16_f32", "--ptx", "--arch", arch))
    ).succeeded


def test_export_writes_every_kernel(capsys, tmp_path):
    output_of(capsys, "export", str(tmp_path / "all of it"))
    assert {path.name.split(".")[0] for path in (tmp_path / "all of it").iterdir()} == set(sp.kernel_names())
    assert (tmp_path / "all of it/matmul_f16_f32.ptx").read_text() == output_of(
        capsys, "show", "matmul_f16_f32", "--ptx"
    )


def test_an_unknown_kernel_is_misuse(capsys):
    assert main(["show", "matmul"]) == 2
    assert "no kernel 'matmul'" in capsys.readouterr().err

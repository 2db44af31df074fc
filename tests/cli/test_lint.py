import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.cli import main
from singe_ptx.lint import lint_paths
from singe_ptx.source import ptxas
from tests.lint.examples import kernel
from tests.processes import ROOT, python
from tests.snippets import SAXPY

WARNING, ERROR = kernel("NOWHERE:"), kernel("addd.u32 %a, %a, 1;")
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing nul": lambda text: text.encode() + b"\0",
}
ENCODED = {"utf-8-sig": "byte-order mark", "utf-16": "UTF-16", "utf-16-le": "UTF-16", "utf-16-be": "UTF-16"}


@pytest.fixture
def lint(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, *arguments):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["lint", *(arguments or files)])
        printed = capsys.readouterr()
        return status, printed.out, printed.err

    return run


@pytest.mark.parametrize(
    ("content", "options", "status"),
    [
        (SAXPY, ["--strict"], 0),
        (WARNING, [], 0),
        (WARNING, ["--strict"], 1),
        (ERROR, [], 1),
        (ERROR, ["--ignore", "E1,W"], 0),
        (ERROR, ["--select", "W"], 0),
        ("garbage", ["--select", "W402"], 1),
        (SAXPY, ["--select", ""], 2),
        (SAXPY, ["--ptxas", "--arch", "sm_70"], 2),
        (SAXPY, ["--select", "Q1"], 2),
        (SAXPY, ["--arch", "sm_90"], 2),
        (SAXPY, ["--ptxas", "--arch", "sm_90 --help"], 2),
    ],
)
def test_exit_status(lint, content, options, status):
    assert lint({"a.ptx": content}, ".", *options)[0] == status


def test_the_text_format(lint):
    assert lint({"a.ptx": ERROR})[1].splitlines()[:4] == [
        "a.ptx:8:5: E102 there is no instruction addd",
        "    8 |     addd.u32 %a, %a, 1;",
        "      |     ^",
        "      = hint: did you mean add?",
    ]


def test_standard_input(lint, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(ERROR.encode())))
    assert lint({}, "-")[1].startswith("<stdin>:8:5: E102")


def test_names_and_source_stay_text(lint):
    name, content = 'a,b: "c"%0A\n::stop::.ptx', kernel('NOWHERE: // "\x1b[2J\\')
    (finding,) = json.loads(lint({name: content}, name, "--format", "json")[1])
    assert (finding["file"], finding["code"], finding["text"]) == (name, "W403", content.split("\n")[7])
    (line,) = lint({}, name, "--format", "github")[1].splitlines()
    assert line.startswith('::warning title=W403 unused-label,file=a%2Cb%3A "c"%250A%0A%3A%3Astop%3A%3A.ptx,line=8,')
    assert "\x1b" not in lint({}, name)[1]


def test_a_file_that_cannot_be_read_gets_one_line_and_the_rest_are_checked(lint):
    files = {"empty.ptx": b"", "binary.ptx": bytes(range(256)), "bad.ptx": ERROR}
    status, printed, _ = lint(files, "missing.ptx", *files)
    assert status == 1
    assert [line.split()[1] for line in printed.splitlines()[:4]] == ["E001", "E001", "E001", "E102"]


def test_ptxas_reports_resources_or_its_absence(lint, monkeypatch):
    assert "saxpy on sm_86: 10 registers" in lint({"a.ptx": SAXPY}, "a.ptx", "--ptxas", "--arch", "sm_86")[1]
    monkeypatch.setattr(ptxas, "from_wheel", lambda major: None)
    monkeypatch.setattr("shutil.which", lambda *arguments, **options: None)
    status, _, complaint = lint({}, "a.ptx", "--ptxas")
    assert status == 2
    assert "ptxas was not found" in complaint


def loads(path):
    y = np.ones(4, np.float32)
    sp.Launcher.from_ptx(path).run(y, y, 2, 4, grid=1, block=4)
    return (y == 3).all()


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(tmp_path, way):
    path = tmp_path / "mon noyau \u00e9t\u00e9.ptx"
    path.write_bytes(SAVED[way](WARNING))
    assert [(finding.code, finding.line) for finding in lint_paths(path)] == [("W403", 8)]
    path.write_bytes(SAVED[way](SAXPY))
    assert loads(path)


@pytest.mark.parametrize("encoding", ENCODED)
def test_an_encoding_is_named_by_lint_and_decoded_by_from_ptx(tmp_path, encoding):
    path = tmp_path / "a.ptx"
    path.write_text(SAXPY, encoding)
    (finding,) = lint_paths(path)
    assert ENCODED[encoding] in finding.message
    assert loads(path)


def test_a_folder_without_ptx_is_a_warning(lint, tmp_path):
    for name in "real", "outer":
        (tmp_path / name).mkdir()
    (tmp_path / "outer/link").symlink_to(tmp_path / "real")
    status, printed, _ = lint({"real/a.ptx": ERROR}, "outer")
    assert status == 0
    assert "W501 this folder has no .ptx file; links" in printed
    assert "0 file(s) checked: 0 error(s), 1 warning(s)" in printed
    assert lint({}, "outer", "--strict")[0] == 1


@pytest.mark.parametrize("errors", [1, 3000])
def test_the_status_outlives_a_reader_that_has_left(tmp_path, errors):
    (tmp_path / "bad.ptx").write_text(kernel("addd.u32 %a, %a, 1;\n" * errors))
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "singe_ptx", "lint", tmp_path / "bad.ptx"]
    result = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize(("closed", "status", "complaint"), [(0, 1, "input is closed"), (1, 2, "output is closed")])
def test_a_closed_standard_stream_is_named(closed, status, complaint):
    result = python("-m", "singe_ptx", "lint", "-", preexec_fn=lambda: os.close(closed))
    assert result.returncode == status
    assert complaint in result.stdout + result.stderr
    assert "Traceback" not in result.stderr

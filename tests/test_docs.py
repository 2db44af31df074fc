"""The code in the manual runs, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys

import pytest

import singe_ptx as sp
from singe_ptx.cli import main
from tests.processes import ROOT
from tools.bench.report import tables
from tools.pages import blocks, save_ptx


def run_page(page):
    names = {"__name__": "page"}
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/launching.md",
        "docs/lint.md",
        "docs/kernels/attention.md",
        "docs/checkpoints.md",
        "docs/kernels/decoder.md",
    ],
)
def test_a_page_runs(page):
    run_page(page)


@pytest.mark.parametrize("page", ["docs/interop.md", "docs/own-kernels.md"])
def test_a_page_with_torch_runs(torch, page):
    run_page(page)


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/writing-kernels.md"])
def test_a_page_with_templates_runs_outside_the_checkout(page, tmp_path):
    save_ptx(page, tmp_path)
    assert main(["lint", "--strict", "--ptxas", "-D", "TILE=32", "-D", "T=f16", str(tmp_path)]) == 0
    place = {} if sp.get_device().traits.has_wgmma else {"SINGE_PTX_DEVICE": "emulator"}
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | place
    script = "\n".join(blocks(page, "python"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = (
        (page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", page.read_text())
    )
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_the_performance_page_shows_the_recorded_run():
    page, results = (ROOT / "docs/performance.md").read_text(), json.loads((ROOT / "docs/performance.json").read_text())
    assert not [table for table in tables(results).split("\n\n") if table not in page]

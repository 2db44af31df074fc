"""The code in the manual runs, and its links lead somewhere."""

import json
import re

import jinja2
import pytest

from singe_ptx.kernels import registry
from singe_ptx.source import templates
from tests.processes import ROOT
from tools.bench.report import tables


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_page(page):
    names = {"__name__": "page"}
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/launching.md", "docs/lint.md"])
def test_a_page_runs(page):
    run_page(page)


def test_the_interop_page_runs(torch):
    run_page("docs/interop.md")


def test_the_example_kernel_passes_its_own_test(device, monkeypatch):
    page, environment = "docs/writing-kernels.md", templates._environment()
    added = jinja2.DictLoader({"example/square.ptx": blocks(page, "ptx")[0]})
    monkeypatch.setattr(environment, "loader", jinja2.ChoiceLoader([added, environment.loader]))
    names = run_page(page)
    monkeypatch.setitem(registry.kernels(), "square", names["KERNELS"][0])
    names["test_square"](device)


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = (
        (page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", page.read_text())
    )
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_the_performance_page_shows_the_recorded_run():
    page, results = (ROOT / "docs/performance.md").read_text(), json.loads((ROOT / "docs/performance.json").read_text())
    assert not [table for table in tables(results).split("\n\n") if table not in page]

"""Fails a whole run in which a file of ptx/, or a value that a planner can give one of its constants, never ran.

With --variant-coverage a partial run is checked too, for the files that it used.
"""

import pytest

from singe_ptx.calling.program import Program
from singe_ptx.devices.traits import TIERS
from singe_ptx.kernels import registry
from singe_ptx.kernels.plan import Variant
from singe_ptx.kernels.variants import sample_steps
from singe_ptx.source.templates import PTX_ROOT

_ran = set()  # each file, and each "file CONSTANT=value"
_missing = []


def _features(variant):
    return {f"ptx/{variant.file} {name}={value}" for name, value in variant.constants if name != "ARCH"}


def _files(variant):
    return {file for file, _ in variant.code().source.origins}


def pytest_addoption(parser):
    parser.addoption("--variant-coverage", action="store_true", help=__doc__.splitlines()[-1])


@pytest.fixture(autouse=True, scope="session")
def _record_variants():
    pack, seen = Program.pack, set()

    def recording_pack(program, *arguments):
        for variant in {each for step in program.steps for each in step._origin if type(each) is Variant} - seen:
            seen.add(variant)
            _ran.update(_features(variant), _files(variant))
        return pack(program, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "pack", recording_pack)
        yield


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _ran.update(getattr(node, "workeroutput", {}).get("ran", ()))


def pytest_sessionfinish(session):
    config, option = session.config, session.config.option
    if hasattr(config, "workeroutput"):
        config.workeroutput["ran"] = sorted(_ran)
        return
    is_partial = (
        option.file_or_dir or option.keyword or option.markexpr or option.collectonly or getattr(option, "lf", 0)
    )
    if session.exitstatus or (is_partial and not option.variant_coverage):
        return
    from tests.conftest import DEFAULT

    tiers = [tier for tier in TIERS if tier <= DEFAULT.traits.arch]
    variants = {
        step.variant for kernel in registry.kernels().values() for tier in tiers for step in sample_steps(kernel, tier)
    }
    wanted = {
        each for variant in variants if not is_partial or f"ptx/{variant.file}" in _ran for each in _features(variant)
    }
    if not is_partial and tiers == list(TIERS):
        wanted |= {f"ptx/{path.relative_to(PTX_ROOT).as_posix()}" for path in PTX_ROOT.rglob("*.ptx")}
    _missing.extend(sorted(wanted - _ran))
    if _missing:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for feature in _missing:
        terminalreporter.line(f"FAILED: no test ran {feature}", red=True)

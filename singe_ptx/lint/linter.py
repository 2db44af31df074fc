"""Running the rules over one source."""

from collections.abc import Iterator
from typing import NamedTuple

from ..errors import CompileError
from ..source import checks, ptxas
from ..source.checks.problem import Problem
from ..source.parser import parse
from ..source.text import Source
from . import addresses, synchronization, usage
from .findings import Finding, placed
from .flow import MAX_STATE_BITS, Flow

_FLOW_RULES = (
    addresses.wrong_accesses,
    addresses.narrow_products,
    synchronization.never_awaited,
    usage.shadowing,
    usage.unreachable,
    usage.unused,
)
_PROPAGATING_RULES = (synchronization.divergent_barriers, usage.read_before_write)


class Assembled(NamedTuple):
    findings: list[Finding]
    arch: str
    resources: list[ptxas.Resources]


def lint_source(source: Source) -> list[Finding]:
    return _findings(source, _problems(source))


def assemble_source(source: Source, arch: str | None, program: str | None = None) -> Assembled:
    assembly = ptxas.assemble(source, arch, program)
    problems = [
        Problem(source.offset_of(message.line or 1), "E901" if message.is_error else "W901", f"ptxas: {message.text}")
        for message in assembly.messages
    ]
    return Assembled(_findings(source, iter(problems)), assembly.arch, assembly.resources)


def _findings(source: Source, problems: Iterator[Problem]) -> list[Finding]:
    found = (finding for problem in problems if (finding := placed(source, problem)))
    return sorted({each.key: each for each in found}.values())


def _problems(source: Source) -> Iterator[Problem]:
    if source.encoding:
        yield Problem(0, "E002", f"the file is saved as {source.encoding}, which the driver does not read")
    foreign = source.foreign_characters()
    yield from (Problem(at, "E003", reason) for at, reason in foreign)
    try:
        module = parse(source)
    except CompileError as error:
        if not any(source.position(at) == (error.file, error.line, error.column) for at, _ in foreign):
            yield Problem(error.offset, "E004", error.reason)
        return
    bodies, problems = checks.check(module)
    yield from problems
    for body in bodies:
        flow = Flow(body)
        is_too_large = len(flow.order) * len(flow.writers) > MAX_STATE_BITS
        if is_too_large:
            size = f"{len(flow.order):,} blocks and {len(flow.writers):,} registers"
            yield Problem(body.function.at, "W502", f"with {size}, this function is not checked for W101 and W201")
        for rule in _FLOW_RULES if is_too_large else (*_FLOW_RULES, *_PROPAGATING_RULES):
            yield from rule(flow)

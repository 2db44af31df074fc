"""The reasons for which a driver would refuse a module. The linter reports them, and the emulator refuses them too."""

from ..syntax import Module
from .header import Header, header_problems
from .instructions import instruction_problems
from .problem import Problem
from .resolving import Body, Resolver
from .shared_memory import shared_memory_problems


def check(module: Module) -> tuple[list[Body], list[Problem]]:
    header, resolver = Header.of(module), Resolver(module)
    problems = [*header_problems(module), *resolver.problems, *shared_memory_problems(resolver.bodies, header.target)]
    problems += (
        problem for body in resolver.bodies for step in body.steps for problem in instruction_problems(step, header)
    )
    return resolver.bodies, sorted(problems)

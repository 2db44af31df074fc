"""The limit on static shared memory."""

from collections.abc import Iterator

from ..syntax import Function, Variable
from .forms import Target
from .problem import Problem
from .resolving import Body

_LIMIT = 48 * 1024
_SPECIFIC_LIMIT = 228 * 1024  # of the most generous architecture-specific targets


def shared_memory_problems(bodies: list[Body], target: Target | None) -> Iterator[Problem]:
    limit = _SPECIFIC_LIMIT if target and target.suffix else _LIMIT
    named = {body.function: {found for step in body.steps for found in step.names.values()} for body in bodies}
    arrays = {function: {each for each in found if _is_static(each)} for function, found in named.items()}
    callees = {
        function: [each for each in found if isinstance(each, Function) and each in named]
        for function, found in named.items()
    }
    if sum(array.nbytes for array in set().union(*arrays.values()) if isinstance(array, Variable)) <= limit:
        return
    for entry in (function for function in named if function.is_entry):
        reached, queue = {entry}, [entry]
        for function in queue:
            queue += (callee for callee in callees[function] if callee not in reached)
            reached.update(callees[function])
        used = {array for function in reached for array in arrays[function] if isinstance(array, Variable)}
        if (total := sum(array.nbytes for array in used)) > limit:
            largest = max(used, key=lambda array: (array.nbytes, array.at))
            yield Problem(
                largest.at, "E402", f"{entry.name} has {total} bytes of static shared memory; the limit is {limit}"
            )


def _is_static(found: object) -> bool:
    return isinstance(found, Variable) and found.space == "shared" and found.linkage != "extern"

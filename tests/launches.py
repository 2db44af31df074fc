"""Counting what a call launches."""

from singe_ptx.calling.bound import recording


def launches_of(call):
    """Its result, and the number of kernels that made it."""
    token = recording.set(calls := [])
    try:
        result = call()
    finally:
        recording.reset(token)
    return result, sum(len(bound.program.steps) for _, bound in calls)

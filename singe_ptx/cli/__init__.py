"""The singe-ptx command."""

import argparse
import os
import sys
from collections.abc import Sequence

from ..errors import ArgumentError, SingeError
from . import catalogue, demo, expand, info, lint


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="singe-ptx", description="Machine-learning GPU kernels in hand-written PTX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, info, catalogue, lint, expand):
        module.add_commands(commands)
    options = parser.parse_args(arguments)
    status = 0
    try:
        if sys.stdout is None:
            raise ArgumentError("standard output is closed; send it to /dev/null instead")
        status = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SingeError, OSError) as error:
        print(f"singe-ptx: {error}", file=sys.stderr)
        return 2 if isinstance(error, ArgumentError) else 1
    return status

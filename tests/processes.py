"""Running Python in a process of its own."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parent.parent


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=240, **options
    )


def output_of(script):
    """What a script prints. It must succeed, and print nothing else."""
    result = python("-c", dedent(script))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()

"""Measures the linter against ptxas: on mutations of our kernels, or on any PTX files that are given."""

import argparse
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from singe_ptx.devices.traits import TIERS
from singe_ptx.errors import CompileError
from singe_ptx.kernels.plan import Variant
from singe_ptx.kernels.variants import all_steps, distinct
from singe_ptx.lint.linter import lint_source
from singe_ptx.source import ptxas, text

Mutation = Callable[[str, str, random.Random], str]  # of a line, given the whole text

_MODIFIER, _REGISTER, _NUMBER = r"\.[a-z][\w:]*", r"%\w+", r"\b[0-9]+\b"


def _replacing(pattern: str, by: str | None) -> Mutation:
    """Replaces one match in the line by a fixed text, or with None by another match from anywhere in the module."""

    def mutate(line: str, whole: str, chance: random.Random) -> str:
        if not (found := list(re.finditer(pattern, line))):
            return line
        match = chance.choice(found)
        new = chance.choice(re.findall(pattern, whole)) if by is None else match.expand(by)
        return line[: match.start()] + new + line[match.end() :]

    return mutate


MUTATIONS: dict[str, Mutation] = {
    "drop the line": lambda line, whole, chance: "",
    "repeat the line": lambda line, whole, chance: f"{line} {line}",
    "drop a character": _replacing(r"\S", ""),
    "change a character": _replacing(r"\w", None),
    "drop a modifier": _replacing(_MODIFIER, ""),
    "change a modifier": _replacing(_MODIFIER, None),
    "change a register": _replacing(_REGISTER, None),
    "change a number": _replacing(_NUMBER, None),
    "change the opcode": _replacing(r"(?<= )[a-z]+(?=\.)", None),
    "drop an operand": _replacing(r", [^,;]+", ""),
    "repeat an operand": _replacing(r", [^,;]+", r"\g<0>\g<0>"),
    "swap two operands": _replacing(r"([^ ,]+), ([^,;]+)", r"\2, \1"),
}


def mutants(count: int, seed: int) -> Iterator[tuple[str, str, text.Source]]:
    """The kind of each mutation, the changed line, and the module. Every file in ptx/ is as likely as any other."""
    chance = random.Random(seed)
    by_file: dict[str, list[Variant]] = {}
    for step in distinct(step for tier in TIERS for step in all_steps(tier)):
        by_file.setdefault(step.variant.file, []).append(step.variant)
    while count:
        source = chance.choice(by_file[chance.choice(sorted(by_file))]).code().source
        lines = re.sub("//.*", "", source.text).split("\n")
        # A written line counts once, however often a loop repeats it.
        index = chance.choice(list({origin: i for i, origin in enumerate(source.origins) if lines[i].strip()}.values()))
        kind = chance.choice(list(MUTATIONS))
        changed = MUTATIONS[kind](lines[index], "\n".join(lines), chance)
        if changed != lines[index]:
            count -= 1
            yield (
                kind,
                f"{lines[index].strip()}  ->  {changed.strip()}",
                text.Source("\n".join([*lines[:index], changed, *lines[index + 1 :]])),
            )


def measure_mutations(count: int, seed: int) -> None:
    tally: Counter[str] = Counter()
    for kind, change, source in mutants(count, seed):
        assembly = ptxas.assemble(source)
        errors = [finding for finding in lint_source(source) if finding.is_error]
        tally["rejected"] += not assembly.succeeded
        tally["caught"] += bool(errors) and not assembly.succeeded
        if not assembly.succeeded and not errors:
            print(f"missed ({kind}): {change[:200]}\n    {assembly.messages[0].text}")
        elif assembly.succeeded and errors:
            print(f"only lint objects ({kind}): {change[:200]}\n    {errors[0].code} {errors[0].message}")
    rejected, caught = tally["rejected"], tally["caught"]
    print(f"of {count} mutations ptxas rejects {rejected}, and lint {caught} of those: {caught / max(rejected, 1):.1%}")


def measure_files(paths: list[Path]) -> None:
    files = lines = 0
    codes: Counter[str] = Counter()
    for path in sorted(file for root in paths for file in (root.rglob("*.ptx") if root.is_dir() else [root])):
        try:
            source = text.from_file(path)
        except CompileError:
            continue
        if ptxas.assemble(source).succeeded:
            findings = lint_source(source)
            files, lines = files + 1, lines + source.text.count("\n")
            codes.update(finding.code for finding in findings)
            print(*(f"{finding}\n" for finding in findings if finding.is_error), sep="", end="", flush=True)
    print(f"ptxas accepts {files} files of {lines} lines, in which lint finds: {dict(sorted(codes.items()))}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; with none, our kernels are mutated")
    parser.add_argument("--count", type=int, default=1000, help="of mutations")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.paths:
        measure_files(options.paths)
    else:
        measure_mutations(options.count, options.seed)
    return 0


if __name__ == "__main__":
    sys.exit(main())

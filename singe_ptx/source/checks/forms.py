"""The table of instruction forms in forms.txt, and matching a mnemonic against it."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, int]

_NEED = re.compile(r"(\d+)\.(\d+)(?:/(\d+)([a+]?))?")
_SLOT = re.compile(r"([=~]?)(\[t?\]|#|\w+?)([_+&]*)(?:\*(\w))?(\|pred)?(\??)")
_WIDTHS = "|".join(f"m64n{n}k\\1" for n in range(8, 257, 8))


class Target(NamedTuple):
    arch: int
    suffix: str = ""  # "a" or "f" for code that is specific to an architecture or its family

    def __str__(self) -> str:
        return f"sm_{self.arch}{self.suffix}"


class Need(NamedTuple):
    """The least .version and .target. A `suffix` of "a" asks for exactly that target, and "+" for any specific one."""

    version: Version = (1, 0)
    arch: int = 0
    suffix: str = ""

    @classmethod
    def of(cls, text: str) -> "Need":
        match = _NEED.fullmatch(text)
        return cls((int(match[1]), int(match[2])), int(match[3] or 0), match[4] or "") if match else cls()

    def unmet(self, version: Version, target: Target) -> str:
        """What is needed and lacking, or ""."""
        if self.suffix == "a" and target != (self.arch, "a"):
            return f".target sm_{self.arch}a"
        if self.suffix == "+" and (target.arch < self.arch or not target.suffix):
            return f".target sm_{self.arch}a, or a later one with a suffix"
        if target.arch < self.arch:
            return f".target sm_{self.arch} or later"
        return ".version {}.{} or later".format(*self.version) if version < self.version else ""


class Slot(NamedTuple):
    """One operand. forms.txt explains the marks."""

    role: str  # "=" for a result, "~" for one that is read too, else ""
    kind: str
    marks: str
    parts: str
    may_pair: bool
    is_optional: bool


class Group(NamedTuple):
    name: str
    is_optional: bool
    choices: dict[str, Need]


@dataclass(frozen=True, eq=False)
class Form:
    groups: tuple[Group, ...]
    slots: tuple[Slot, ...]
    need: Need
    any_modifiers: bool
    any_operands: bool

    def slots_for(self, count: int) -> tuple[Slot, ...] | None:
        """The slot of each of `count` operands, or None if that is the wrong number."""
        spare = len(self.slots) - count
        if spare <= 0:
            return (*self.slots, *[_ANY] * -spare) if self.any_operands or not spare else None
        optional = [i for i, slot in enumerate(self.slots) if slot.is_optional]
        if spare > len(optional):
            return None
        return tuple(slot for i, slot in enumerate(self.slots) if i not in optional[-spare:])


class Match(NamedTuple):
    form: Form
    chosen: dict[str, str]  # for each named group
    needs: tuple[Need, ...]

    def unmet(self, version: Version, target: Target) -> str:
        strictest = sorted(self.needs, key=lambda need: (need.arch, need.version), reverse=True)
        return next(filter(None, (need.unmet(version, target) for need in strictest)), "")


_ANY = Slot("", "any", "", "", False, False)


@cache
def forms() -> dict[str, list[Form]]:
    """By opcode."""
    table: dict[str, list[Form]] = {}
    sets: dict[str, str] = {}
    for written in Path(__file__).with_name("forms.txt").read_text().splitlines():
        if not written or written.startswith("#"):
            continue
        line = re.sub(r"(?<!^)\$\w+", lambda match: sets[match[0]], written)
        if line.startswith("$"):
            name, _, choices = line.split()
            sets[name] = choices
        else:
            opcodes, *words = re.sub(r"m64nNk(\d+)", _WIDTHS, line).split()
            form = _form(words)
            for opcode in opcodes.split(","):
                table.setdefault(opcode, []).append(form)
    return table


def _form(words: list[str]) -> Form:
    need = Need.of(words.pop()[1:]) if words[-1].startswith("@") else Need()
    modifiers, operands = words[: words.index(":")], words[words.index(":") + 1 :]
    groups, slots = [], []
    for word in modifiers:
        if word != "...":
            name, _, choices = word.strip("[]").rpartition("=")
            parts = (choice.partition("@") for choice in choices.split("|"))
            groups.append(Group(name, word[0] == "[", {choice: Need.of(text) for choice, _, text in parts}))
    for word in operands:
        if match := _SLOT.fullmatch(word):
            slots.append(Slot(match[1], match[2], match[3], match[4] or "", bool(match[5]), bool(match[6])))
    return Form(tuple(groups), tuple(slots), need, "..." in modifiers, "..." in operands)


@lru_cache(maxsize=4096)
def matches(opcode: str, modifiers: tuple[str, ...]) -> tuple[Match, ...]:
    """The forms that take these modifiers. As in ptxas, their order matters only among those of one kind."""
    return tuple(match for form in forms().get(opcode, ()) if (match := _match(form, modifiers)))


def _match(form: Form, modifiers: tuple[str, ...]) -> Match | None:
    filled: dict[int, str] = {}
    last_type = -1
    for modifier in modifiers:
        first = last_type + 1 if _is_type(modifier) else 0
        free = (i for i in range(first, len(form.groups)) if i not in filled and modifier in form.groups[i].choices)
        if (index := next(free, None)) is not None:
            filled[index] = modifier
            last_type = index if _is_type(modifier) else last_type
        elif not form.any_modifiers and not (modifier in filled.values() and modifier in ("sync", "aligned")):
            return None
    if any(i not in filled and not group.is_optional for i, group in enumerate(form.groups)):
        return None
    chosen = {form.groups[i].name: modifier for i, modifier in filled.items()}
    return Match(form, chosen, (form.need, *(form.groups[i].choices[modifier] for i, modifier in filled.items())))


def _is_type(modifier: str) -> bool:
    return re.fullmatch(r"(?:[bfsu]|bf|tf|e\dm)\d+(?:x2)?", modifier) is not None


def modifiers_of(opcode: str) -> set[str]:
    return {choice for form in forms()[opcode] for group in form.groups for choice in group.choices}

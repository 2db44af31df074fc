""".version, .target and .address_size."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..syntax import Module
from .forms import Target, Version
from .problem import Problem

TABLE_VERSION = (9, 0)  # of forms.txt
NEWEST_VERSION = (9, 5)  # that is known to exist
_LAST_MINOR = {1: 5, 2: 3, 3: 2, 4: 3, 5: 1, 6: 5, 7: 8, 8: 8}
_TARGET_OPTIONS = ("debug", "texmode_unified", "texmode_independent", "map_f64_to_f32")
# The version that brought each target.
_TARGETS: dict[str, Version] = {
    "10": (1, 0),
    "11": (1, 0),
    "12": (1, 2),
    "13": (1, 2),
    "20": (2, 0),
    "21": (2, 0),
    "30": (3, 0),
    "32": (4, 0),
    "35": (3, 1),
    "37": (4, 1),
    "50": (4, 0),
    "52": (4, 1),
    "53": (4, 2),
    "60": (5, 0),
    "61": (5, 0),
    "62": (5, 0),
    "70": (5, 1),
    "72": (6, 1),
    "75": (6, 3),
    "80": (7, 0),
    "82": (6, 2),
    "86": (7, 1),
    "87": (7, 4),
    "88": (7, 3),
    "89": (7, 8),
    "90": (7, 8),
    "90a": (8, 0),
    "100f": (8, 8),
    "101f": (8, 8),
    "120f": (8, 8),
    **dict.fromkeys(("100", "100a", "101", "101a"), (8, 6)),
    **dict.fromkeys(("120", "120a"), (8, 7)),
    **dict.fromkeys(("103", "103a", "103f", "121", "121a", "121f"), (8, 8)),
    **dict.fromkeys(("110", "110a", "110f"), (9, 0)),
}


class Header(NamedTuple):
    """None stands for a directive that is missing or makes no sense."""

    version: Version | None
    target: Target | None

    @classmethod
    def of(cls, module: Module) -> "Header":
        version, target = module.directive("version"), module.directive("target")
        major, _, minor = version.arguments[0].partition(".") if version else ("", "", "")
        found = (
            re.fullmatch(r"(?:sm|compute)_([0-9]{2,3})([af]?)", each) for each in (target.arguments if target else ())
        )
        match = next(filter(None, found), None)
        return cls((int(major), int(minor)) if version else None, Target(int(match[1]), match[2]) if match else None)

    @property
    def is_past_table(self) -> bool:
        return bool(self.version and self.version > TABLE_VERSION)


def header_problems(module: Module) -> Iterator[Problem]:
    header, places = Header.of(module), [item.at for item in module.declarations]
    directives = [directive for directive in module.directives if directive.name != "alias"]
    order = ("version", "target", "address_size")
    for name in order:
        if not module.directive(name):
            first = min([*places, *(each.at for each in directives)], default=0)
            yield Problem(first, "W003" if name == "address_size" else "E101", f".{name} is missing")
    for i, directive in enumerate(directives):
        follows_later = i and order.index(directives[i - 1].name) >= order.index(directive.name) + (
            directive.name == "target"
        )
        if follows_later or directive.at > min(places, default=directive.at):
            yield Problem(directive.at, "E101", f".{directive.name} is repeated or out of place")
        elif reason := _why_wrong(directive.name, directive.arguments, header):
            yield Problem(directive.at, "E101", reason)
        elif directive.name == "version" and header.version and header.version > NEWEST_VERSION:
            newest = "{}.{}".format(*NEWEST_VERSION)
            yield Problem(
                directive.at, "W001", f".version {directive.arguments[0]} is above {newest}, the highest known here"
            )


def _why_wrong(name: str, arguments: tuple[str, ...], header: Header) -> str:
    version, target = header
    if name == "address_size":
        return "" if arguments == ("64",) else f".address_size is {arguments[0]}, where drivers take only 64"
    if header.is_past_table:
        return ""
    if name == "version":
        return (
            ""
            if version and version[1] <= _LAST_MINOR.get(version[0], 0) and version[0]
            else f"there is no .version {arguments[0]}"
        )
    needed = _TARGETS.get(f"{target.arch}{target.suffix}") if target else None
    if not needed or sum(argument not in _TARGET_OPTIONS for argument in arguments) != 1:
        return f"there is no .target {', '.join(arguments)}"
    return f".target {target} needs .version {needed[0]}.{needed[1]} or later" if version and version < needed else ""

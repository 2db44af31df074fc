"""The rules. A code that begins with E is an error, and one with W a warning."""

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import ArgumentError


class Rule(NamedTuple):
    name: str
    hint: str


RULES = {
    "E001": Rule("unreadable-file", ""),
    "E002": Rule("encoding", "save the file as plain ASCII"),
    "E003": Rule("non-ascii", "replace the character"),
    "E004": Rule("syntax", "look just before this place too, for a missing ';', ',' or bracket"),
    "E005": Rule("template", ""),
    "E101": Rule("header", "a module begins with .version, .target and .address_size 64, in that order"),
    "E102": Rule("unknown-opcode", "check the spelling"),
    "E103": Rule("unknown-modifiers", "check the instruction's syntax in the PTX ISA"),
    "E104": Rule("unavailable-instruction", "raise the module's .version or .target, or use an older instruction"),
    "E201": Rule("undeclared", "declare it before this line, in this block or one around it"),
    "E202": Rule("declared-twice", "rename one, or put it in a { } block of its own"),
    "E203": Rule("invalid-declaration", "correct the declaration"),
    "E301": Rule("operand-count", "check the instruction's syntax in the PTX ISA"),
    "E302": Rule("operand-type", "convert the value with cvt or mov, or change the register's type"),
    "E401": Rule("past-parameter", "match the load's type and offset to the parameter's declaration"),
    "E402": Rule("shared-limit", "use .extern .shared memory, whose size is given at launch"),
    "E403": Rule("outside-shared-array", "offsets count bytes, not elements"),
    "E404": Rule("misaligned", "an access must be aligned to its whole width"),
    "E901": Rule("ptxas-error", ""),
    "W001": Rule("newer-version", "a driver refuses any version newer than itself"),
    "W002": Rule("newer-instruction", "it is misspelt, or newer than the linter; --ptxas can tell"),
    "W003": Rule("no-address-size", "add .address_size 64, since PTX defines the default as 32"),
    "W101": Rule("read-before-write", "give the register a value on every path to here"),
    "W102": Rule("shadows-special-register", "rename it: here the name no longer means the special register"),
    "W103": Rule("shadows-outer-name", "rename it: in this block the outer one cannot be reached"),
    "W201": Rule("divergent-barrier", "move the barrier to where all threads pass, or give it a thread count"),
    "W202": Rule("never-awaited", "commit the group, and wait for it before its data is used"),
    "W301": Rule("narrow-product", "multiply with mul.wide or mad.wide, so that offsets past 2**32 are right"),
    "W401": Rule("unused-register", "remove the declaration"),
    "W402": Rule("unused-parameter", "remove it, or check that another was not loaded in its place"),
    "W403": Rule("unused-label", "remove it, or check that no branch was meant to go here"),
    "W404": Rule("unreachable-code", "remove it, or check the branch before it"),
    "W501": Rule("nothing-checked", "name the files, or the folder that a link leads to"),
    "W502": Rule("too-large", "split the function, or check it with --ptxas"),
    "W901": Rule("ptxas-warning", ""),
}


def _codes_of(selectors: Iterable[str], option: str) -> set[str]:
    """Each selector is a code, the start of some codes, a rule's name or ALL. One string may list several."""
    chosen = set()
    for selector in ",".join([selectors] if isinstance(selectors, str) else selectors).replace(",", " ").split():
        found = {code for code, rule in RULES.items() if code.startswith(selector) or selector in (rule.name, "ALL")}
        if not found:
            raise ArgumentError(
                f"{option}: expected a rule's code or name, such as W101, W or E3; got {selector[:40]!r}"
            )
        chosen |= found
    return chosen


def enabled_codes(select: Iterable[str], ignore: Iterable[str]) -> set[str]:
    """A file that could not be read or parsed is reported whatever is selected, since it was not checked."""
    if not (selected := _codes_of(select, "select")):
        raise ArgumentError("select: expected at least one rule; got none")
    return (selected | {"E001", "E004", "E005"}) - _codes_of(ignore, "ignore")

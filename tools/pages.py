"""The code in the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def save_ptx(page: str, folder: Path) -> None:
    """Each block under the name that its first line begins with."""
    for block in blocks(page, "ptx"):
        (folder / block.split()[1].rstrip(":")).write_text(block)

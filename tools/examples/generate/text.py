"""A model's tokenizer, chat template and end tokens."""

from datetime import datetime
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from .config import read_json


def tokenizer_of(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def end_tokens(folder: Path) -> set[int]:
    files = (folder / name for name in ("config.json", "generation_config.json"))
    stored = (read_json(file).get("eos_token_id") for file in files if file.exists())
    return {token for each in stored for token in (each if isinstance(each, list) else [each]) if token is not None}


def as_chat(folder: Path, prompt: str) -> str:
    """The prompt as a user's message. It is a value in the model's template, and is never expanded itself."""

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    stored, file = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = file.read_text("utf-8-sig") if file.exists() else stored.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if not template:
        raise ValueError("this model has no chat template")
    names = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in stored.items()
        if name.endswith("_token") and value
    }
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    try:
        messages = [{"role": "user", "content": prompt}]
        return jinja.from_string(template).render(names, messages=messages, add_generation_prompt=True)
    except TemplateError as error:
        raise ValueError(f"the model's chat template failed: {error}") from None

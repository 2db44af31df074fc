"""Continues prompts with a Llama, Mistral, Qwen2 or Qwen3 model. The first streams, and the others follow."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from tokenizers.decoders import DecodeStream

import singe_ptx as sp

from . import checkpoint, text
from .config import Config
from .engine import Engine


def _within(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def number(word: str) -> Any:
        if not low <= (value := kind(word)) <= high:
            raise argparse.ArgumentTypeError(f"expected {low} to {high}; got {word}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.examples.generate", description=__doc__)
    parser.add_argument("model", help="a Hugging Face name, or a folder")
    parser.add_argument("prompts", nargs="+", metavar="prompt")
    parser.add_argument("--max-tokens", type=_within(int, 1, 2**20), default=128, help="new tokens (default: 128)")
    parser.add_argument(
        "--temperature", type=_within(float, 0, 1e6), help="default: 1 with --top-k or --top-p, else 0, which is greedy"
    )
    parser.add_argument("--top-k", type=_within(int, 0, 2**31 - 1), default=0)
    parser.add_argument("--top-p", type=_within(float, 0, 1), default=1.0)
    parser.add_argument("--seed", type=_within(int, 0, 2**64 - 1), default=0)
    parser.add_argument("--chat", action="store_true", help="put each prompt in the model's chat template")
    parser.add_argument("--quantize", choices=["int4", "fp8"], help="round the layers' weights as they are loaded")
    return parser


def peak_bandwidth() -> float | None:
    """Bytes per second, from the memory's clock and width. The emulator has none."""
    _, _, ordinal = sp.get_device().place.partition(":")
    if not ordinal:
        return None
    names = driver.CUdevice_attribute
    wanted = names.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, names.CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH
    kilohertz, bits = (driver.cuDeviceGetAttribute(each, int(ordinal))[1] for each in wanted)
    return 2e3 * kilohertz * bits / 8


def _run(options: argparse.Namespace) -> None:
    for prompt in options.prompts:
        prompt.encode()  # refuses bytes that were no text in the terminal's encoding
    folder = checkpoint.folder_of(options.model)
    config, tokenizer = Config.read(folder / "config.json"), text.tokenizer_of(folder)
    written = [text.as_chat(folder, each) if options.chat else each for each in options.prompts]
    prompts = [tokenizer.encode(each, add_special_tokens=not options.chat).ids for each in written]
    if not all(prompts):
        raise ValueError("a prompt has no tokens")
    if (length := max(map(len, prompts)) + options.max_tokens) > config.max_positions:
        raise ValueError(f"a prompt and --max-tokens make {length} tokens; the model takes {config.max_positions}")
    cuts = options.top_k > 0 or options.top_p < 1
    temperature = float(cuts) if options.temperature is None else options.temperature
    sampling = {"temperature": temperature, "top_k": options.top_k, "top_p": options.top_p}
    model = checkpoint.load(folder, config, options.quantize)
    engine, ends = Engine(model, prompts, options.max_tokens, options.seed, **sampling), text.end_tokens(folder)

    streams = [DecodeStream(prompt, skip_special_tokens=True) for prompt in prompts]
    pieces: list[list[str]] = [[] for _ in prompts]
    print(options.prompts[0], end="\n" * options.chat, flush=True)
    sp.get_device().synchronize()
    started = time.perf_counter()
    for sequence, token in engine.generate(ends):
        pieces[sequence].append(streams[sequence].step(tokenizer, token) or "")
        if sequence == 0:
            print(pieces[0][-1], end="", flush=True)
    seconds = time.perf_counter() - started
    print()
    for prompt, rest in zip(options.prompts[1:], pieces[1:], strict=True):
        print(f"\n{prompt}", "".join(rest), sep="\n" * options.chat)
    count, rate, peak = sum(map(len, pieces)), engine.bytes_read() / seconds, peak_bandwidth()
    share = f", reading {rate / 1e9:.0f} GB/s: {rate / peak:.0%} of the memory's bandwidth" if peak else ""
    print(f"\n{count} tokens on {sp.get_device().name}, at {count / seconds:.1f} a second{share}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        _run(options)
    except (OSError, ValueError, sp.SingeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

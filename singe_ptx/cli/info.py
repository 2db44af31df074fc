"""`singe-ptx info`: the device that kernels would run on."""

import argparse
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from ..devices import get_device
from ..kernels.registry import kernel_names


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("info", help="describe the device that kernels run on")
    parser.add_argument("--device", help="cuda, cuda:N or emulator")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    device = get_device(options.device)
    traits = device.traits
    try:
        release = version("singe-ptx")
    except PackageNotFoundError:
        release = "(not installed)"
    print(f"singe-ptx {release}, {len(kernel_names())} kernels")
    print(f"device         {device.place}: {device.name}")
    if device.place != "emulator":
        from ..devices.cuda import driver

        print(f"driver         CUDA {'.'.join(map(str, driver.version()))}")
    print(f"architecture   sm_{traits.arch}{', with wgmma' if traits.has_wgmma else ''}")
    print(f"SMs            {traits.sm_count}")
    print(f"shared memory  {traits.shared_bytes // 1024} KiB a block")
    return 0

"""The choice of a device, and why torch cannot use a GPU that the machine has."""

import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

from czsl.errors import CzslError, warn

CPU = torch.device("cpu")
PCI = Path("/sys/bus/pci/devices")
LOWEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
OLD_BUILD, NEW_BUILD = "cu126", "cu130"
BUILDS = "from https://pytorch.org/get-started/locally/"


def choose(wanted: str, setting: str) -> torch.device:
    """`wanted` is auto, cpu, cuda or cuda:N. `setting` is the name that the user knows it by."""
    if not (form := re.fullmatch("auto|cpu|cuda(?::([0-9]+))?", wanted)):
        raise CzslError(f"{setting} is {wanted!r}, but should be auto, cpu, cuda or cuda:N.")
    if wanted == "cpu":
        return CPU
    cause = fault(int(form[1]) if form[1] else None)
    with warnings.catch_warnings(action="ignore"):
        available = torch.cuda.is_available()
    if available and not cause:
        index, count = int(form[1] or torch.cuda.current_device()), torch.cuda.device_count()
        if index >= count:
            raise CzslError(f"{setting} is {wanted}, but the last GPU is cuda:{count - 1}.")
        return torch.device("cuda", index)
    if wanted != "auto":
        raise CzslError(
            f"{setting} is {wanted}, but {cause or 'torch finds no GPU.'} "
            "To do without a GPU, set it to cpu."
        )
    if cause:
        warn(f"This runs on the CPU, because {cause} To hide this note, set {setting} to cpu.")
    return CPU


def fault(index: int | None = None) -> str | None:
    """Why a GPU that is there cannot be used, and the remedy. By default, of the current one."""
    with warnings.catch_warnings(action="ignore"):  # torch's own name no remedy for a pinned build
        if not torch.cuda.is_available():
            return _out_of_reach()
        index = torch.cuda.current_device() if index is None else index
        return _lacks_kernels(index) if index < torch.cuda.device_count() else None


def _lacks_kernels(index: int) -> str | None:
    """Machine code runs on later cards of its own generation, and PTX on any later card."""
    found = (re.match(r"(sm|compute)_(\d+)(\d)", arch) for arch in torch.cuda.get_arch_list())
    built = [(arch[1], (int(arch[2]), int(arch[3]))) for arch in found if arch]
    own = torch.cuda.get_device_capability(index)
    if not built or any(at <= own and (kind == "compute" or at[0] == own[0]) for kind, at in built):
        return None
    age, build = ("old", OLD_BUILD) if own < max(at for _, at in built) else ("new", NEW_BUILD)
    return (
        f"the {torch.cuda.get_device_name(index)} is too {age} for torch {torch.__version__}. "
        f"Install the build {build}, with `make install TORCH={build}` in a clone or {BUILDS}."
    )


def _out_of_reach() -> str | None:
    """None where there is no GPU, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not (found := _ask_driver()):
        return _without_driver()
    (name, driver), cuda = found, torch.version.cuda
    start = f"torch {torch.__version__} cannot use the {name}"
    if cuda is None:
        return f"{start}: it is built without CUDA. Install a build with CUDA, {BUILDS}."
    lowest = LOWEST_DRIVER.get(cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) < lowest:
        return (
            f"{start}: CUDA {cuda} needs NVIDIA's driver {lowest} or later, and this one is "
            f"{driver}. Update the driver, or install a build of torch for an older CUDA, {BUILDS}."
        )
    return (
        f"{start}, whose driver is {driver}. Check CUDA_VISIBLE_DEVICES. "
        '`python -c "import torch; torch.cuda.init()"` prints the cause.'
    )


def _ask_driver() -> tuple[str, str] | None:
    """The first GPU's name, and the driver's version."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d[\d.]*)", answer)
    return (found[1], found[2]) if found else None


def _without_driver() -> str | None:
    for vendor in PCI.glob("*/vendor"):
        if (vendor.read_text()[:6], (vendor.parent / "class").read_text()[:4]) == (
            "0x10de",
            "0x03",
        ):
            return (
                "the machine's NVIDIA GPU has no driver that answers. Install or restart the "
                "driver until `nvidia-smi` works, and start a container with `--gpus all`."
            )
    return None

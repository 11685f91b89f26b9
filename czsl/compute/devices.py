"""This module chooses a device, and explains why torch cannot use a GPU that the machine has."""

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
OLD_BUILD = "cu126"  # the build of torch for a GPU that is too old for the installed one
NEW_BUILD = "cu130"  # and for one that is too new
NVIDIA_VENDOR_ID = "0x10de"
DISPLAY_CLASS_ID = "0x03"  # the PCI class of graphics cards
BUILDS_ADVICE = "from https://pytorch.org/get-started/locally/"


def choose(wanted: str, setting: str) -> torch.device:
    """Return the device that `wanted` names: auto, cpu, cuda or cuda:N.

    If a GPU cannot be used, `auto` warns and returns the CPU, and `cuda` raises. `setting` is what
    those messages call the option, such as "--device".
    """
    match = re.fullmatch("auto|cpu|cuda(?::([0-9]+))?", wanted)
    if not match:
        raise CzslError(f"{setting} is {wanted!r}, but should be auto, cpu, cuda or cuda:N.")
    if wanted == "cpu":
        return CPU
    wanted_index = int(match[1]) if match[1] else None
    cause = explain_unusable_gpu(wanted_index)
    with warnings.catch_warnings(action="ignore"):
        available = torch.cuda.is_available()
    if available and not cause:
        index = torch.cuda.current_device() if wanted_index is None else wanted_index
        count = torch.cuda.device_count()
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


def explain_unusable_gpu(index: int | None = None) -> str | None:
    """Return why a GPU of this machine cannot be used and how to fix that, or else None.

    Without an index, it checks the current GPU. The result is None both if the GPU works and if the
    machine has none.
    """
    # torch's own warnings name no remedy for a pinned build.
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return _explain_unavailable_gpu()
        index = torch.cuda.current_device() if index is None else index
        return _explain_missing_kernels(index) if index < torch.cuda.device_count() else None


def _explain_missing_kernels(index: int) -> str | None:
    """Return advice on which torch to install if this one has no kernels for GPU `index`.

    Otherwise it returns None. Kernels count if they are built for the same or an earlier card of
    the GPU's generation, or are PTX (portable code) for the same or any earlier card.
    """
    capability = torch.cuda.get_device_capability(index)
    built_for = []
    for architecture in torch.cuda.get_arch_list():
        match = re.match(r"(sm|compute)_(\d+)(\d)", architecture)
        if not match:
            continue
        target = (int(match[2]), int(match[3]))
        is_ptx = match[1] == "compute"
        if target <= capability and (is_ptx or target[0] == capability[0]):
            return None
        built_for.append(target)
    if not built_for:
        return None
    age, build = ("old", OLD_BUILD) if capability < max(built_for) else ("new", NEW_BUILD)
    return (
        f"the {torch.cuda.get_device_name(index)} is too {age} for torch {torch.__version__}. "
        f"Install the build {build}, with `make install TORCH={build}` in a clone or "
        f"{BUILDS_ADVICE}."
    )


def _explain_unavailable_gpu() -> str | None:
    """Return why torch finds no GPU, or None if there is none or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    gpu = _query_driver()
    if not gpu:
        return _explain_missing_driver()
    name, driver = gpu
    cuda = torch.version.cuda
    problem = f"torch {torch.__version__} cannot use the {name}"
    if cuda is None:
        return f"{problem}: it is built without CUDA. Install a build with CUDA, {BUILDS_ADVICE}."
    lowest_driver = LOWEST_DRIVER.get(cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) < lowest_driver:
        return (
            f"{problem}: CUDA {cuda} needs NVIDIA's driver {lowest_driver} or later, and this one "
            f"is {driver}. Update the driver, or install a build of torch for an older CUDA, "
            f"{BUILDS_ADVICE}."
        )
    return (
        f"{problem}, whose driver is {driver}. Check CUDA_VISIBLE_DEVICES. "
        '`python -c "import torch; torch.cuda.init()"` prints the cause.'
    )


def _query_driver() -> tuple[str, str] | None:
    """Return the first GPU's name and its driver's version, as nvidia-smi reports them.

    The result is None if nvidia-smi is missing, fails or times out.
    """
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.match(r"(.+), (\d[\d.]*)", answer)
    return (match[1], match[2]) if match else None


def _explain_missing_driver() -> str | None:
    """Return advice on the driver if an NVIDIA GPU is on the PCI bus, and else None."""
    for vendor in PCI.glob("*/vendor"):
        is_nvidia = vendor.read_text().startswith(NVIDIA_VENDOR_ID)
        if is_nvidia and (vendor.parent / "class").read_text().startswith(DISPLAY_CLASS_ID):
            return (
                "the machine's NVIDIA GPU has no driver that answers. Install or restart the "
                "driver until `nvidia-smi` works, and start a container with `--gpus all`."
            )
    return None

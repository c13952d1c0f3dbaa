"""Which version of the kernels a device runs."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch


@cache
def kernel_path(device: torch.device) -> Literal["triton", "pytorch"]:
    """Triton on the NVIDIA GPUs it supports (Ampere and later), if it is installed."""
    nvidia = device.type == "cuda" and torch.version.hip is None
    if nvidia and torch.cuda.get_device_capability(device) >= (8, 0) and find_spec("triton"):
        return "triton"
    return "pytorch"

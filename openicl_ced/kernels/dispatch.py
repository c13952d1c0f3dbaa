"""Which version of the kernels a device runs."""

import os
import warnings
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch


@cache
def kernel_path(device: torch.device) -> Literal["triton", "pytorch"]:
    """Triton on the NVIDIA GPUs it supports (Ampere and later), unless OPENICL_CED_TRITON is 0."""
    nvidia = device.type == "cuda" and torch.version.hip is None
    supported = nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
    wanted = os.environ.get("OPENICL_CED_TRITON") != "0"
    return "triton" if supported and wanted and _triton_starts() else "pytorch"


def _triton_starts() -> bool:
    if not find_spec("triton"):
        return False
    try:
        import triton

        # This builds Triton's driver, for which slim containers have no C compiler.
        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        warnings.warn(f"Triton cannot start, so PyTorch's kernels are used: {error}", stacklevel=1)
        return False
    return True

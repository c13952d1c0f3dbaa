import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize(("architecture", "shared_kib"), [(80, 99), (90, 227)])
def test_kernels_compile_without_atomics_and_fit(architecture, shared_kib, tmp_path):
    """99 KiB is the least shared memory of any Ampere or Ada GPU."""
    # A process of its own, since this one may have turned Triton's interpreter on.
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    command = [sys.executable, script, str(architecture)]
    output = subprocess.check_output(command, env=environment, text=True)
    kernels = [json.loads(line) for line in output.splitlines()]
    assert [kernel["name"] for kernel in kernels] == ["sweep_kernel"] * 3 + ["scale_kernel"] * 2
    for kernel in kernels:
        assert kernel["bytes"] > 0 and not kernel["atomics"]
        assert kernel["shared"] <= shared_kib * 1024

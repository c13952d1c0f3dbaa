"""Compile what our launches would run on a CUDA architecture, and print one JSON line each.

It needs no GPU: Triton is told which one to aim at, and stops before it would launch.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from openicl_ced.kernels import Head, triton_loss, triton_scale

launch = triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    compiled = launch(kernel, *arguments, **{**options, "warmup": True})
    facts = {
        "name": compiled.name,
        "bytes": len(compiled.asm["cubin"]),
        "shared": compiled.metadata.shared,
        "atomics": len(re.findall(r"\b(?:atom|red)\.", compiled.asm["ptx"])),
    }
    print(json.dumps(facts))


triton.JITFunction.run = compile_only
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
    )
)

for dtype, tokens, capped, with_gradient in [
    (torch.bfloat16, 93, False, True),
    (torch.float16, 1, True, False),
    (torch.float32, 64, True, True),
]:
    weight = torch.empty(50_257, 768, dtype=dtype)
    head = Head(weight, torch.empty(50_257, dtype=dtype), 30.0) if capped else Head(weight)
    triton_loss.logsumexp(weight[:tokens], head, with_gradient)

x = torch.empty(2, 93, 768, dtype=torch.bfloat16, requires_grad=True)
triton_scale.ScaleRows.apply(x, torch.empty(2, 768), torch.arange(2)).sum().backward()

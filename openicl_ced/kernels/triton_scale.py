"""`scale_rows` as Triton kernels: one read of the activations each way, and no float32 copy."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = {"POSITIONS": 32, "COLUMNS": 128}


@triton.jit
def scale_kernel(
    source: tl.tensor,  # [rows, length, width]
    result: tl.tensor,  # out: source × (1 + delta)
    deltas: tl.tensor,  # [adapters, width], rows `delta_stride` apart
    adapter_of_row: tl.tensor,  # [rows], int64
    other: tl.tensor,  # like source, or None
    sums: tl.tensor,  # out: (source × other) summed over length, [rows, width], or None
    length: int,
    width: int,
    delta_stride: int,
    POSITIONS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    is_column = column < width
    adapter = tl.load(adapter_of_row + row)
    scale = 1 + tl.load(deltas + adapter * delta_stride + column, is_column, 0.0)

    # One program walks the whole row, so the sum's order is fixed.
    total = tl.zeros([POSITIONS, COLUMNS], tl.float32)
    for start in range(0, length, POSITIONS):
        position = start + tl.arange(0, POSITIONS)[:, None]
        place = (row * length + position) * width + column[None, :]
        inside = (position < length) & is_column[None, :]
        values = tl.load(source + place, inside, 0.0).to(tl.float32)
        tl.store(result + place, (values * scale[None, :]).to(result.dtype.element_ty), inside)
        if sums is not None:
            total += values * tl.load(other + place, inside, 0.0).to(tl.float32)
    if sums is not None:
        tl.store(sums + row * width + column, tl.sum(total, axis=0), is_column)


def _launch(
    source: Tensor,
    deltas: Tensor,
    adapter_of_row: Tensor,
    other: Tensor | None = None,
    sums: Tensor | None = None,
) -> Tensor:
    rows, length, width = source.shape
    result = torch.empty_like(source)
    with torch.cuda.device_of(source):
        scale_kernel[rows, triton.cdiv(width, TILE["COLUMNS"])](
            source,
            result,
            deltas,
            adapter_of_row,
            other,
            sums,
            length,
            width,
            deltas.stride(0),
            enable_fp_fusion=True,
            **TILE,
        )
    return result


class ScaleRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, deltas: Tensor, adapter_of_row: Tensor) -> Tensor:
        x, adapter_of_row = x.contiguous(), adapter_of_row.contiguous()
        deltas = deltas if deltas.stride(1) == 1 else deltas.contiguous()
        ctx.save_for_backward(x, deltas, adapter_of_row)
        return _launch(x, deltas, adapter_of_row)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, deltas, adapter_of_row = ctx.saved_tensors
        per_row = deltas.new_empty((len(x), deltas.shape[1]))
        grad_x = _launch(grad.contiguous(), deltas, adapter_of_row, x, per_row)
        # On CUDA this sorts before it adds, where index_add_ would race.
        grad_deltas = torch.zeros_like(deltas).index_put_(
            (adapter_of_row,), per_row, accumulate=True
        )
        return grad_x, grad_deltas, None

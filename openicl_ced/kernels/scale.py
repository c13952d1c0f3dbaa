"""The (IA)³ scale, with an adapter of its own for each row of a batch."""

from torch import Tensor

from openicl_ced.kernels.dispatch import kernel_path


def scale_rows(x: Tensor, deltas: Tensor, adapter_of_row: Tensor) -> Tensor:
    """Scale `x` [rows, length, width] by one plus each row's `deltas` [adapters, width].

    `deltas` are float32, and so is the product before it is rounded: near 1, bfloat16 steps by
    0.008, which would erase most of an adapter.
    """
    if kernel_path(x.device) == "triton":
        from openicl_ced.kernels.triton_scale import ScaleRows

        return ScaleRows.apply(x, deltas, adapter_of_row)
    return (x * (1 + deltas[adapter_of_row, None])).to(x.dtype)

import pytest
import torch

from openicl_ced.kernels import scale, scale_rows

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=["pytorch", "triton"])
def path(request, monkeypatch):
    if request.param == "triton":
        pytest.importorskip("triton")
    monkeypatch.setattr(scale, "kernel_path", lambda device: request.param)


def row_by_row(x, deltas, adapter_of_row):
    rows = [row.double() * (1 + deltas[a]) for row, a in zip(x, adapter_of_row, strict=True)]
    return torch.stack(rows).to(x.dtype)


def assert_equals_definition(shape, dtype):
    rows, _, width = shape
    torch.manual_seed(0)
    x, grad = torch.randn(2, *shape, device=DEVICE).to(dtype)
    table = torch.randn(3, width + 5, device=DEVICE) / 10
    adapter_of_row = torch.randint(3, (rows,), device=DEVICE)  # some shared, some unused
    results = []
    for function in (scale_rows, row_by_row):
        leaves = x.clone().requires_grad_(), table.clone().requires_grad_()
        y = function(leaves[0], leaves[1][:, 5:], adapter_of_row)  # a slice, as sites get
        results.append((y, *torch.autograd.grad(y, leaves, grad)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 37, 130), (2, 64, 128)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_equals_the_definition(path, shape, dtype):
    assert_equals_definition(shape, dtype)


def test_an_offset_finer_than_bfloat16_is_not_lost():
    x = torch.linspace(1, 2, 4096, device=DEVICE).view(1, -1, 1).bfloat16()
    y = scale_rows(x, torch.tensor([[0.0035]], device=DEVICE), torch.tensor([0], device=DEVICE))
    assert (1 + torch.tensor(0.0035)).bfloat16() == 1
    assert torch.equal(y, (x.double() * 1.0035).bfloat16()) and not torch.equal(y, x)


@pytest.mark.gpu
def test_bfloat16_on_cuda():
    assert_equals_definition((9, 93, 3072), torch.bfloat16)


@pytest.mark.gpu
def test_indices_past_2_to_the_31():
    x = torch.ones(2049, 256, 4096, dtype=torch.bfloat16, device="cuda")
    deltas = torch.zeros(2049, 4096, device="cuda")
    deltas[-1] = 1
    y = scale_rows(x, deltas.requires_grad_(), torch.arange(2049, device="cuda"))
    (gradient,) = torch.autograd.grad(y, deltas, y)
    assert (y[-1] == 2).all() and (y[0] == 1).all()
    assert (gradient[-1] == 512).all() and (gradient[0] == 256).all()

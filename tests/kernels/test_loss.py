import pytest
import torch
from torch.nn.functional import cross_entropy, linear

from openicl_ced.kernels import Head, gemm, loss, token_losses

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Tokens, hidden size and vocabulary: one token, GPT-2's vocabulary, sizes that fill no tile.
SHAPES = [(1, 24, 50_257), (67, 40, 1_031), (130, 96, 7), (3, 1, 1)]


@pytest.fixture(params=["pytorch", "triton"])
def path(request, monkeypatch):
    if request.param == "triton":
        pytest.importorskip("triton")
    monkeypatch.setattr(loss, "kernel_path", lambda device: request.param)


def problem(tokens, width, words, dtype=torch.float32, bias=False, softcap=None, device=DEVICE):
    torch.manual_seed(tokens + words)
    weight = (torch.randn(words, width, device=device) * 3 / width**0.5).to(dtype)
    head = Head(weight, torch.randn(words, device=device).to(dtype) if bias else None, softcap)
    hidden = torch.randn(tokens, width, device=device).to(dtype)
    return hidden, head, torch.randint(words, (tokens,), device=device)


def definition(dtype):
    def losses(hidden, head, targets):
        bias = None if head.bias is None else head.bias.to(dtype)
        logits = linear(hidden.to(dtype), head.weight.to(dtype), bias).double()
        if head.softcap:
            logits = head.softcap * torch.tanh(logits / head.softcap)
        return cross_entropy(logits, targets, reduction="none")

    return losses


def with_gradient(function, hidden, head, targets):
    hidden = hidden.clone().requires_grad_()
    losses = function(hidden, head, targets)
    (losses * torch.linspace(1, 2, len(losses), device=hidden.device)).sum().backward()
    return losses.detach().double(), hidden.grad.double()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("extras", [{}, {"bias": True, "softcap": 4.0}], ids=["plain", "capped"])
def test_float32_equals_the_definition(path, shape, extras):
    arguments = problem(*shape, **extras)
    expected = with_gradient(definition(torch.float64), *arguments)
    torch.testing.assert_close(
        with_gradient(token_losses, *arguments), expected, atol=2e-5, rtol=1e-5
    )


def test_without_a_gradient_and_with_logits_that_would_overflow(path):
    hidden, head, targets = problem(5, 16, 300, bias=True)
    expected = definition(torch.float64)(hidden * 100, head, targets)
    torch.testing.assert_close(token_losses(hidden * 100, head, targets), expected.float())


def test_a_span_of_many_tiles(monkeypatch):
    triton_loss = pytest.importorskip("openicl_ced.kernels.triton_loss")
    monkeypatch.setattr(triton_loss, "_PROGRAMS", 1)
    hidden, head, _ = problem(70, 40, 500)
    expected = loss.logsumexp(hidden, head, True)
    torch.testing.assert_close(triton_loss.logsumexp(hidden, head, True), expected)


def assert_no_worse_than_pytorch(arguments, dtype):
    exact = with_gradient(definition(torch.float64), *arguments)
    theirs = with_gradient(definition(dtype), *arguments)
    ours = with_gradient(token_losses, *arguments)
    for truth, their, our in zip(exact, theirs, ours, strict=True):
        assert (our - truth).norm() <= 2 * (their - truth).norm()


def test_float16_errs_like_pytorch(path):
    assert_no_worse_than_pytorch(problem(67, 40, 2_500, torch.float16), torch.float16)


def test_bfloat16_errs_like_pytorch_on_the_cpu():
    arguments = problem(67, 40, 2_500, torch.bfloat16, device="cpu")
    assert_no_worse_than_pytorch(arguments, torch.bfloat16)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_the_same(monkeypatch):
    monkeypatch.setattr(gemm, "prefers_onednn", lambda weight: True)
    arguments = problem(67, 40, 2_500, bias=True, device="cpu")
    expected = with_gradient(definition(torch.float64), *arguments)
    torch.testing.assert_close(
        with_gradient(token_losses, *arguments), expected, atol=2e-5, rtol=1e-5
    )


@pytest.mark.gpu
@pytest.mark.parametrize("softcap", [None, 30.0])
def test_bfloat16_on_cuda_is_accurate_and_repeatable(softcap):
    arguments = problem(1_001, 768, 50_257, torch.bfloat16, softcap=softcap)
    assert_no_worse_than_pytorch(arguments, torch.bfloat16)
    first, second = (with_gradient(token_losses, *arguments) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(("tokens", "words"), [(2**19 + 3, 200), (8, 2**19 + 3)])
def test_indices_past_2_to_the_31(tokens, words):
    from openicl_ced.kernels import triton_loss

    hidden, head, _ = problem(tokens, 4096, words, torch.bfloat16)
    head.weight[-1] = hidden[-1] / 100  # the last word must decide the last token's result
    normaliser, gradient = triton_loss.logsumexp(hidden, head, True)
    expected = loss.logsumexp(hidden[-1:].float(), Head(head.weight.float()), True)
    torch.testing.assert_close((normaliser[-1:], gradient[-1:]), expected, atol=1e-2, rtol=1e-3)

"""The vocabulary sweep of `loss.py` as a Triton kernel.

A program takes a block of tokens across one span of the vocabulary, and a tile of logits lives
only in its registers. Programs write to places of their own and the spans are merged afterwards:
with no atomic additions, the order of every sum is the same in every run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from openicl_ced.kernels.loss import Head

_PROGRAMS = 256  # spans are added until about this many programs share the work


def launch_options(dtype: torch.dtype) -> dict[str, int]:
    """Float32 runs without tensor cores and needs twice the space, so its tiles are smaller."""
    if dtype == torch.float32:
        return {"TOKENS": 64, "WORDS": 64, "DEPTH": 32, "num_warps": 4}
    return {"TOKENS": 128, "WORDS": 128, "DEPTH": 64, "num_warps": 8}


@triton.jit
def sweep_kernel(
    hidden: tl.tensor,  # [tokens, WIDTH]
    weight: tl.tensor,  # [words, WIDTH]
    bias: tl.tensor,  # [words], or None
    peaks: tl.tensor,  # out: [spans, tokens]
    totals: tl.tensor,  # out: [spans, tokens]
    gradients: tl.tensor,  # out, zeroed: [spans, tokens, WIDTH], or None
    tokens: int,
    words: int,
    span_words: int,
    WIDTH: tl.constexpr,
    SOFTCAP: tl.constexpr,
    TOKENS: tl.constexpr,
    WORDS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # Row numbers are 64-bit, since a row number times WIDTH can pass 2³¹.
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    span = tl.program_id(1)
    slot = span.to(tl.int64) * tokens + token
    is_token = token < tokens
    peak = tl.full([TOKENS], float("-inf"), tl.float32)
    total = tl.zeros([TOKENS], tl.float32)

    for start in range(span * span_words, tl.minimum((span + 1) * span_words, words), WORDS):
        word = (start + tl.arange(0, WORDS)).to(tl.int64)
        is_word = word < words
        logits = tl.zeros([TOKENS, WORDS], tl.float32)
        for offset in range(0, WIDTH, DEPTH):
            column = offset + tl.arange(0, DEPTH)[None, :]
            h = tl.load(
                hidden + token[:, None] * WIDTH + column, is_token[:, None] & (column < WIDTH), 0.0
            )
            w = tl.load(
                weight + word[:, None] * WIDTH + column, is_word[:, None] & (column < WIDTH), 0.0
            )
            logits = tl.dot(h, tl.trans(w), logits, input_precision="ieee")
        if bias is not None:
            logits += tl.load(bias + word, is_word, 0.0).to(tl.float32)[None, :]
        if SOFTCAP is not None:
            tanh = 2 * tl.sigmoid(logits * (2 / SOFTCAP)) - 1
            logits = SOFTCAP * tanh
        logits = tl.where(is_word[None, :], logits, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(logits, axis=1))
        shrink = tl.exp(peak - new_peak)
        peak = new_peak
        odds = tl.exp(logits - peak[:, None])
        total = total * shrink + tl.sum(odds, axis=1)

        if gradients is not None:
            if SOFTCAP is not None:
                odds *= 1 - tanh * tanh
            weights = odds.to(weight.dtype.element_ty)
            # A whole gradient row is too wide for registers, so it accumulates in memory.
            for offset in range(0, WIDTH, DEPTH):
                column = offset + tl.arange(0, DEPTH)[None, :]
                w = tl.load(
                    weight + word[:, None] * WIDTH + column,
                    is_word[:, None] & (column < WIDTH),
                    0.0,
                )
                place = gradients + slot[:, None] * WIDTH + column
                inside = is_token[:, None] & (column < WIDTH)
                so_far = tl.load(place, inside, 0.0) * shrink[:, None]
                tl.store(place, tl.dot(weights, w, so_far, input_precision="ieee"), inside)
            tl.debug_barrier()  # another thread may load what this one has just stored

    tl.store(peaks + slot, peak, is_token)
    tl.store(totals + slot, total, is_token)


def logsumexp(hidden: Tensor, head: Head, with_gradient: bool) -> tuple[Tensor, Tensor | None]:
    """Each token's `logsumexp(logits)`, and on request its gradient in `hidden`."""
    (tokens, width), words = hidden.shape, len(head.weight)
    options = launch_options(hidden.dtype)
    blocks, tiles = triton.cdiv(tokens, options["TOKENS"]), triton.cdiv(words, options["WORDS"])
    span_words = triton.cdiv(tiles, max(1, _PROGRAMS // blocks)) * options["WORDS"]
    spans = triton.cdiv(words, span_words)

    peaks = hidden.new_empty((spans, tokens), dtype=torch.float32)
    totals = torch.empty_like(peaks)
    gradients = peaks.new_zeros((spans, tokens, width)) if with_gradient else None
    with torch.cuda.device_of(hidden):
        sweep_kernel[blocks, spans](
            hidden.contiguous(),
            head.weight.contiguous(),
            head.bias,
            peaks,
            totals,
            gradients,
            tokens,
            words,
            span_words,
            WIDTH=width,
            SOFTCAP=head.softcap,
            enable_fp_fusion=True,
            **options,
        )

    normaliser = (peaks + totals.log()).logsumexp(dim=0)
    if gradients is None:
        return normaliser, None
    return normaliser, gradients.mul_((peaks - normaliser).exp()[:, :, None]).sum(dim=0)

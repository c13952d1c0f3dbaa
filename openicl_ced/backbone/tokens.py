"""From texts to token ids, and from ids to padded batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from openicl_ced.backbone.loading import refusal

_WIDEST_TOKEN = 32  # characters; ordinary text averages about four
_TEXTS_AT_ONCE = 256
_Sliceable = TypeVar("_Sliceable", str, tuple[int, ...])


class Tokens(NamedTuple):
    """A text as the model sees it. The loss is the mean over `target`."""

    source: tuple[int, ...]  # what an encoder reads; empty for a causal model
    target: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.source) + len(self.target)


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Tensor]  # the model's keyword arguments
    targets: Tensor  # [rows, length]
    is_target: Tensor  # [rows, length]; False on padding


class TextEncoder:
    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, max_length: int
    ) -> None:
        config = model.config
        self._tokenizer = tokenizer
        self._device = model.device
        self._has_encoder = config.is_encoder_decoder
        positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
        self._limit = min(max_length, positions) if positions > 0 else max_length

        if self._has_encoder:
            starts = [
                getattr(c, "decoder_start_token_id", None)
                for c in (config, model.generation_config)
            ]
        else:
            starts = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        start = next((token for token in starts if token is not None), None)
        if start is None:
            raise refusal(model, "it has no token to start a text with")
        self._start: int = start
        self._end: int = start if tokenizer.eos_token_id is None else tokenizer.eos_token_id

        # What the tokenizer puts around an encoder's input, such as BART's <s> and </s>.
        framed = tokenizer("a", return_special_tokens_mask=True)
        ids, special = framed["input_ids"], framed["special_tokens_mask"]
        if 0 not in special:
            raise refusal(model, "its tokenizer is empty; are the tokenizer's files missing?")
        self._before = tuple(ids[: special.index(0)])
        self._after = tuple(ids[len(ids) - special[::-1].index(0) :])

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        rows: list[Tokens] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            # A huge text is trimmed first, so that it is never tokenised whole.
            chunk = [
                _ends(text, self._limit * _WIDEST_TOKEN)
                for text in texts[start : start + _TEXTS_AT_ONCE]
            ]
            encoded = self._tokenizer(
                chunk, add_special_tokens=False, split_special_tokens=True, verbose=False
            )
            # A text with no tokens is scored as one that ends at once.
            rows += [
                self._split(_ends(tuple(ids), self._limit) or (self._end,))
                for ids in encoded["input_ids"]
            ]
        return rows

    def collate(self, rows: Sequence[Tokens]) -> Batch:
        targets, is_target = self._pad([row.target for row in rows])
        previous = torch.cat([torch.full_like(targets[:, :1], self._start), targets[:, :-1]], dim=1)
        if self._has_encoder:
            sources, is_source = self._pad([row.source for row in rows])
            inputs = {"input_ids": sources, "attention_mask": is_source.long()}
            return Batch({**inputs, "decoder_input_ids": previous}, targets, is_target)
        # Padding comes last, where causal attention never looks, so nothing needs masking.
        inputs = {"input_ids": previous, "attention_mask": torch.ones_like(previous)}
        return Batch(inputs, targets, is_target)

    def _split(self, ids: tuple[int, ...]) -> Tokens:
        if not self._has_encoder:
            return Tokens((), ids)
        half = len(ids) // 2
        return Tokens(self._before + ids[:half] + self._after or (self._end,), ids[half:])

    def _pad(self, rows: list[tuple[int, ...]]) -> tuple[Tensor, Tensor]:
        longest = max(map(len, rows))
        ids = torch.tensor([row + (-1,) * (longest - len(row)) for row in rows]).to(self._device)
        return ids.where(ids >= 0, self._end), ids >= 0


def _ends(items: _Sliceable, limit: int) -> _Sliceable:
    """At most `limit` items. The middle goes, so that a closing question survives."""
    if len(items) <= limit:
        return items
    return items[: limit // 2] + items[limit // 2 - limit :]

"""Train many adapters in one batch.

Each row's loss touches only its own adapter, and both optimisers work element by element, so an
adapter comes out as it would have alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from openicl_ced.adapters.early_stopping import EarlyStopping
from openicl_ced.backbone.model import Advance, Backbone
from openicl_ced.backbone.tokens import Tokens
from openicl_ced.config import CEDConfig

# Offsets are small, so float16 keeps three digits of each, in half the memory.
ADAPTER_DTYPE = torch.float16
_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}


def train_adapters(
    backbone: Backbone,
    rows: Sequence[Tokens],
    config: CEDConfig,
    dev: Sequence[Tokens] = (),
    advance: Advance = int,
) -> Tensor:
    """An adapter for each row, [rows, width], on the CPU. `dev` turns on early stopping."""
    copies: dict[Tokens, list[int]] = {}
    for position, row in enumerate(rows):
        copies.setdefault(row, []).append(position)
    texts = list(copies)
    adapters = torch.empty(len(rows), backbone.width, dtype=ADAPTER_DTYPE)

    def train(batch: list[int]) -> None:
        members = [texts[i] for i in batch]
        deltas = _train_batch(backbone, members, config, dev).to(ADAPTER_DTYPE).cpu()
        places = [place for text in members for place in copies[text]]
        repeats = torch.tensor([len(copies[text]) for text in members])
        adapters[places] = deltas.repeat_interleave(repeats, dim=0)
        advance(len(places))

    backbone.batcher.run(texts, train)
    return adapters


def _train_batch(
    backbone: Backbone, rows: list[Tokens], config: CEDConfig, dev: Sequence[Tokens]
) -> Tensor:
    deltas = torch.zeros(len(rows), backbone.width, device=backbone.device)
    deltas.grad = gradients = torch.zeros_like(deltas)
    optimizer = _OPTIMIZERS[config.optimizer]([deltas], lr=config.learning_rate)
    stopping = EarlyStopping(backbone, rows, dev, config.steps) if dev else None
    active = list(range(len(rows)))
    for step in range(1, config.steps + 1):
        _, gradients[active] = backbone.gradients([rows[i] for i in active], deltas[active])
        optimizer.step()
        if stopping and not (active := stopping.still_improving(step, deltas, active)):
            break
    return stopping.best if stopping else deltas

"""Train many adapters in one batch.

Each row's loss touches only its own adapter, and both optimisers work element by element, so an
adapter comes out as it would have alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from openicl_ced.adapters.early_stopping import EarlyStopping
from openicl_ced.backbone.model import Advance, Backbone
from openicl_ced.backbone.tokens import Tokens
from openicl_ced.config import CEDConfig

# Offsets are small, so float16 keeps three digits of each, in half the memory.
ADAPTER_DTYPE = torch.float16
_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}


class Demonstration(NamedTuple):
    input: Tokens
    lesson: Tokens  # what its adapter learns: the input, or the input and the output


def train_adapters(
    backbone: Backbone,
    rows: Sequence[Demonstration],
    config: CEDConfig,
    dev: Sequence[Tokens] = (),
    advance: Advance = int,
) -> Tensor:
    """An adapter for each row, [rows, width], on the CPU. `dev` turns on early stopping."""
    copies: dict[Demonstration, list[int]] = {}
    for position, row in enumerate(rows):
        copies.setdefault(row, []).append(position)
    distinct = list(copies)
    adapters = torch.empty(len(rows), backbone.width, dtype=ADAPTER_DTYPE)

    def train(batch: list[int]) -> None:
        members = [distinct[i] for i in batch]
        deltas = _train_batch(backbone, members, config, dev).to(ADAPTER_DTYPE).cpu()
        places = [place for row in members for place in copies[row]]
        repeats = torch.tensor([len(copies[row]) for row in members])
        adapters[places] = deltas.repeat_interleave(repeats, dim=0)
        advance(len(places))

    backbone.batcher.run([row.lesson for row in distinct], train)
    return adapters


def _train_batch(
    backbone: Backbone, rows: list[Demonstration], config: CEDConfig, dev: Sequence[Tokens]
) -> Tensor:
    deltas = torch.zeros(len(rows), backbone.width, device=backbone.device)
    deltas.grad = gradients = torch.zeros_like(deltas)
    optimizer = _OPTIMIZERS[config.optimizer]([deltas], lr=config.learning_rate)
    inputs, lessons = zip(*rows, strict=True)
    stopping = EarlyStopping(backbone, inputs, dev, config.steps) if dev else None
    active = list(range(len(rows)))
    for step in range(1, config.steps + 1):
        _, gradients[active] = backbone.gradients([lessons[i] for i in active], deltas[active])
        optimizer.step()
        if stopping and not (active := stopping.still_improving(step, deltas, active)):
            break
    return stopping.best if stopping else deltas

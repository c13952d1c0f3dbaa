"""Notice adapters that training has spoiled."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from openicl_ced.adapters.early_stopping import draw
from openicl_ced.backbone.model import Backbone
from openicl_ced.backbone.tokens import Tokens
from openicl_ced.config import CEDConfig
from openicl_ced.errors import NumericalError, OvertrainingWarning

_SAMPLE = 8
_HARM = 0.05  # nats per token


def require_finite(adapters: Tensor) -> None:
    for row, adapter in enumerate(adapters):
        if not adapter.isfinite().all():
            raise NumericalError(
                f"training on row {row} of texts diverged; "
                'use a lower learning_rate, or dtype="float32"'
            )


def harm_to_others(
    backbone: Backbone, inputs: Sequence[Tokens], adapters: Tensor, seed: int
) -> float:
    """How much a sample of adapters raises the loss of other texts of the pool, on average."""
    sample = draw(inputs, _SAMPLE, seed)
    if len(sample) < 2:
        return 0.0
    rows = [inputs[i] for i in sample]
    adapted = backbone.losses(rows, adapters, torch.tensor(sample).roll(1))
    return (adapted - backbone.losses(rows)).mean().item()


def warn_if_overtrained(
    backbone: Backbone, inputs: Sequence[Tokens], adapters: Tensor, config: CEDConfig
) -> None:
    """An adapter that has memorised its text harms all others, and scores then rank that harm."""
    harm = harm_to_others(backbone, inputs, adapters, config.seed)
    if harm > _HARM:
        warnings.warn(
            f"The adapters are over-trained: they raise the loss of other texts in the pool by "
            f"{harm:.2f} nats per token, so exact scores may be little better than chance. Lower "
            f"steps ({config.steps}) or learning_rate ({config.learning_rate:g}), stop early with "
            'dev_size, or use scoring="gradient".',
            OvertrainingWarning,
            stacklevel=3,
        )

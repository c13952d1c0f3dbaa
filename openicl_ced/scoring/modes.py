"""The three scoring modes.

ced(x, i) = L(x; base) − L(x; base + δᵢ)     exact: a forward pass for each pair
          ≈ −∇L(x; base) · δᵢ                first order: a backward pass for each query
"""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor

from openicl_ced.backbone.model import Advance, Backbone
from openicl_ced.backbone.tokens import Tokens
from openicl_ced.config import CEDConfig
from openicl_ced.errors import NumericalError

# Queries and adapters are taken in blocks of about this many numbers, so that memory grows with
# neither.
_BLOCK = 2**23
_FEWEST_QUERIES = 32


class Scorer:
    """Scores queries against `adapters` [pool, width], for a choice of `k` of them."""

    def __init__(self, backbone: Backbone, adapters: Tensor, config: CEDConfig, k: int = 1) -> None:
        self._backbone, self._adapters, self._mode = backbone, adapters, config.scoring
        shortlist = min(max(config.shortlist, k), len(adapters))
        self._rescored = {"exact": len(adapters), "shortlist": shortlist, "gradient": 0}[self._mode]

    @property
    def passes_per_query(self) -> int:
        return 1 + self._rescored

    def rows(
        self, queries: Sequence[Tokens], exclude: Sequence[Collection[int]], advance: Advance = int
    ) -> Iterator[tuple[int, Tensor]]:
        """Each query's position and its scores [pool], in no set order; unscored is -inf."""
        order = sorted(range(len(queries)), key=lambda i: (-queries[i].size, queries[i]))
        size = max(_FEWEST_QUERIES, _BLOCK // max(self._adapters.shape))
        for start in range(0, len(order), size):
            block = order[start : start + size]
            allowed = torch.ones(len(block), len(self._adapters), dtype=torch.bool)
            for row, position in enumerate(block):
                allowed[row, list(exclude[position])] = False
            scores, scored = self._score([queries[i] for i in block], allowed, advance)
            if broken := (scored & ~scores.isfinite()).any(dim=1).nonzero().flatten().tolist():
                raise NumericalError(
                    f"query {block[broken[0]]} has no finite score; "
                    'use dtype="float32", or a lower learning_rate'
                )
            yield from zip(block, scores.where(scored, -torch.inf), strict=True)

    def _score(
        self, queries: list[Tokens], allowed: Tensor, advance: Advance
    ) -> tuple[Tensor, Tensor]:
        """Scores [queries, pool], and which of them count."""
        if self._mode == "exact":
            base = self._backbone.losses(queries, advance=advance)
            return self._exact(queries, base, allowed, advance), allowed
        base, estimates = self._first_order(queries, advance)
        if self._mode == "gradient" or not estimates.isfinite().all():
            return estimates, allowed
        ranked = estimates.where(allowed, -torch.inf).argsort(dim=1, descending=True, stable=True)
        listed = torch.zeros_like(allowed).scatter_(1, ranked[:, : self._rescored], True) & allowed
        return self._exact(queries, base, listed, advance), listed

    def _exact(
        self, queries: list[Tokens], base: Tensor, wanted: Tensor, advance: Advance
    ) -> Tensor:
        query, adapter = wanted.nonzero(as_tuple=True)
        rows = [queries[i] for i in query.tolist()]
        scores = torch.zeros(wanted.shape)
        scores[wanted] = base[query] - self._backbone.losses(rows, self._adapters, adapter, advance)
        advance(len(queries) * self._rescored - len(rows))
        return scores

    def _first_order(self, queries: list[Tokens], advance: Advance) -> tuple[Tensor, Tensor]:
        """The base losses [queries], which come free, and the estimates [queries, pool]."""
        backbone = self._backbone
        base = torch.empty(len(queries), device=backbone.device)
        gradients = torch.empty(len(queries), backbone.width, device=backbone.device)

        def differentiate(batch: list[int]) -> None:
            base[batch], gradients[batch] = backbone.gradients([queries[i] for i in batch])
            advance(len(batch))

        backbone.batcher.run(queries, differentiate)
        parts = self._adapters.split(max(1, _BLOCK // backbone.width))
        products = [(gradients @ part.to(backbone.device).float().t()).cpu() for part in parts]
        return base.cpu(), -torch.cat(products, dim=1)

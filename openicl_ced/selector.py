"""The framework-free front: fit a pool of texts, then select from it."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from openicl_ced.adapters.early_stopping import draw
from openicl_ced.adapters.export import export_peft
from openicl_ced.adapters.health import require_finite, warn_if_overtrained
from openicl_ced.adapters.training import ADAPTER_DTYPE, Demonstration, train_adapters
from openicl_ced.backbone.loading import ModelSource
from openicl_ced.backbone.model import Backbone, load_referee
from openicl_ced.backbone.tokens import Tokens
from openicl_ced.config import CEDConfig
from openicl_ced.errors import InputError, require_integer
from openicl_ced.scoring import Scorer
from openicl_ced.selection import Selection, read_exclusions, top_k
from openicl_ced.texts import read_list, read_texts

DEFAULT_MODEL = "distilbert/distilgpt2"


class CEDSelector:
    """Picks the demonstrations whose adapters make a query most likely.

    Args:
        model: A hub name, a folder, or a loaded `(model, tokenizer)` pair, which is left as it is.
        config: How to train and score.
        device: "auto", or any torch device.
        dtype: "auto", "float32", "bfloat16" or "float16".
        progress: Whether work that takes over a second shows a progress bar.
    """

    def __init__(
        self,
        model: ModelSource = DEFAULT_MODEL,
        *,
        config: CEDConfig | None = None,
        device: str | torch.device = "auto",
        dtype: str = "auto",
        progress: bool = True,
    ) -> None:
        if not isinstance(config, CEDConfig | None):
            raise InputError(f"config must be a CEDConfig, not a {type(config).__name__}")
        self._config = config or CEDConfig()
        self._progress = progress
        self._backbone = Backbone(model, self._config, device, dtype)
        self._referee = load_referee(model, self._backbone, self._config, dtype)
        self._adapters = torch.empty(0, self._backbone.width, dtype=ADAPTER_DTYPE)
        self._dev: list[Tokens] = []

    @property
    def config(self) -> CEDConfig:
        return self._config

    def __len__(self) -> int:
        return len(self._adapters)

    def fit(
        self,
        texts: Iterable[str],
        outputs: Iterable[object] | None = None,
        dev_texts: Iterable[str] | None = None,
    ) -> Self:
        """Make `texts` the pool, and train an adapter on each.

        `outputs` are their labels or answers, which `train_on="input_and_output"` needs.
        `dev_texts` turn on early stopping, in place of `dev_size` texts drawn from the pool.
        """
        pool = self._read_pool(texts, outputs)
        inputs = [row.input for row in pool]
        if not pool:
            raise InputError("the pool is empty; fit needs at least one text")
        if dev_texts is None:
            dev = [inputs[i] for i in draw(inputs, self.config.dev_size, self.config.seed)]
        elif not (dev := self._encode("dev_texts", dev_texts)):
            raise InputError("dev_texts is empty; give at least one text, or None")
        adapters = self._train(pool, dev)
        if self.config.scoring != "gradient":  # the first-order score does not suffer from it
            warn_if_overtrained(self._backbone, inputs, adapters, self.config)
        self._adapters, self._dev = adapters, dev
        return self

    def add(self, texts: Iterable[str], outputs: Iterable[object] | None = None) -> Self:
        """Append to the pool. Earlier indices and the development set stay as they are."""
        if not len(self):
            return self.fit(texts, outputs)
        added = self._train(self._read_pool(texts, outputs), self._dev)
        self._adapters = torch.cat([self._adapters, added])
        return self

    def scores(self, queries: Iterable[str]) -> NDArray[np.float32]:
        """CED scores, [queries, pool]. "shortlist" leaves -inf outside each query's list."""
        self._require_fitted()
        rows = self._encode("queries", queries)
        scores = np.empty((len(rows), len(self)), dtype=np.float32)
        for position, row in self._score(rows, [()] * len(rows), k=1):
            scores[position] = row
        return scores

    def select(
        self,
        queries: Iterable[str],
        k: int = 4,
        exclude: Iterable[Iterable[int]] | None = None,
    ) -> list[Selection]:
        """The best `k` for each query. `exclude` lists, for each, indices that it may not have."""
        self._require_fitted()
        require_integer("k", k, minimum=0)
        rows = self._encode("queries", queries)
        exclusions = read_exclusions(exclude, queries=len(rows), pool=len(self), k=k)
        if k == 0:
            return [Selection([], []) for _ in rows]
        picks = {position: top_k(row, k) for position, row in self._score(rows, exclusions, k)}
        return [picks[position] for position in range(len(rows))]

    def export_peft(self, index: int, path: str | os.PathLike[str]) -> None:
        """Write demonstration `index`'s adapter as a folder for `PeftModel.from_pretrained`."""
        self._require_fitted()
        require_integer("index", index, minimum=0)
        if index >= len(self):
            raise InputError(f"index is {index}, but the pool has only {len(self)} demonstrations")
        export_peft(self._backbone, self._adapters[index], Path(path))

    def _require_fitted(self) -> None:
        if not len(self):
            raise InputError("the pool is empty; call fit(texts) first")

    def _encode(self, name: str, texts: Iterable[str]) -> list[Tokens]:
        rows = self._backbone.encoder.encode(read_texts(name, texts))
        for number, row in enumerate(rows):
            if max(row.source + row.target) >= self._backbone.vocabulary:
                raise InputError(
                    f"row {number} of {name} has a token that was added to the tokenizer but not "
                    "to the model; call model.resize_token_embeddings(len(tokenizer))"
                )
        return rows

    def _read_pool(
        self, texts: Iterable[str], outputs: Iterable[object] | None
    ) -> list[Demonstration]:
        texts = read_list("texts", texts)
        answers = None if outputs is None else read_list("outputs", outputs)
        if answers is not None and len(answers) != len(texts):
            raise InputError(f"there are {len(texts)} texts but {len(answers)} outputs")
        inputs = self._encode("texts", texts)
        if self.config.train_on == "input":
            return [Demonstration(row, row) for row in inputs]
        if answers is None:
            raise InputError('train_on="input_and_output" needs outputs, one for each text')
        if missing := [row for row, answer in enumerate(answers) if answer is None]:
            raise InputError(f"row {missing[0]} of outputs is None, so it cannot be trained on")
        both = [f"{t} {a}" if str(a) else t for t, a in zip(texts, answers, strict=True)]
        return list(map(Demonstration, inputs, self._encode("outputs", both)))

    def _train(self, rows: list[Demonstration], dev: list[Tokens]) -> torch.Tensor:
        with self._bar("Training adapters", len(rows), "adapter") as bar:
            adapters = train_adapters(self._backbone, rows, self.config, dev, bar.update)
        require_finite(adapters)
        return adapters

    def _score(
        self, rows: list[Tokens], exclusions: Sequence[Collection[int]], k: int
    ) -> Iterator[tuple[int, NDArray[np.float32]]]:
        scorer = Scorer(self._backbone, self._adapters, self.config, k, self._referee)
        with self._bar("Scoring queries", len(rows) * scorer.passes_per_query, "pass") as bar:
            for position, scores in scorer.rows(rows, exclusions, bar.update):
                yield position, scores.numpy()
            bar.total = bar.n  # exclusions leave some passes out

    def _bar(self, title: str, total: int, unit: str) -> tqdm:
        return tqdm(desc=title, total=total, unit=unit, delay=1, disable=not self._progress)

"""Read generated text as one of a question's choices."""

import re
from collections.abc import Sequence
from functools import lru_cache

_LETTER = re.compile(r"\(([A-Za-z])\)|([A-Z])(?:[).:](?:\s|$)|$)")


def match_choice(text: str, choices: Sequence[str]) -> int | None:
    """The position of the choice that `text` means, or None if it means none of them."""
    for rule in (named_choice, _mentioned_first, _most_words_shared):
        if (position := rule(text, choices)) is not None:
            return position
    return None


def named_choice(text: str, choices: Sequence[str]) -> int | None:
    """The position of the choice that `text` gives outright, in its words or by its letter."""
    position = _same(text.strip(), choices)
    return _lettered(text.strip(), choices) if position is None else position


@lru_cache(maxsize=4096)  # the same choices come with query after query
def _words(text: str) -> tuple[str, ...]:
    # A number keeps its sign and its point, or "-1.5" would mention the choices "1" and "5".
    return tuple(re.findall(r"(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|[^\W_]+", text.casefold()))


def _same(text: str, choices: Sequence[str]) -> int | None:
    exact = [i for i, choice in enumerate(choices) if choice.strip() == text]
    alike = [i for i, choice in enumerate(choices) if _words(choice) == _words(text) != ()]
    return next(iter(exact + alike), None)


def _lettered(text: str, choices: Sequence[str]) -> int | None:
    if not (found := _LETTER.match(text)):
        return None
    position = ord((found[1] or found[2]).upper()) - ord("A")
    return position if position < len(choices) else None


def _mentioned_first(text: str, choices: Sequence[str]) -> int | None:
    padded = f" {' '.join(_words(text))} "
    mentions = [
        (padded.index(phrase), -len(phrase), i)
        for i, words in enumerate(map(_words, choices))
        if words and (phrase := f" {' '.join(words)} ") in padded
    ]
    return min(mentions)[2] if mentions else None


def _most_words_shared(text: str, choices: Sequence[str]) -> int | None:
    said = set(_words(text)) - {"a", "an", "the"}
    shared = [len(said.intersection(_words(choice))) for choice in choices]
    most = max(shared, default=0)
    return shared.index(most) if most and shared.count(most) == 1 else None

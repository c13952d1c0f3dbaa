"""Which demonstrations a query may not have."""

from collections.abc import Iterable
from numbers import Integral

from openicl_ced.errors import InputError


def read_exclusions(
    exclude: Iterable[Iterable[int]] | None, *, queries: int, pool: int, k: int
) -> list[frozenset[int]]:
    """One set of pool indices for each query, each leaving at least `k` to choose from."""
    if k > pool:
        raise InputError(f"k is {k}, but the pool has only {pool} demonstrations")
    if exclude is None:
        return [frozenset()] * queries
    if not isinstance(exclude, Iterable) or len(exclude := list(exclude)) != queries:
        raise InputError(f"exclude needs one list of pool indices for each of {queries} queries")

    exclusions = []
    for query, entry in enumerate(exclude):
        if not isinstance(entry, Iterable):
            raise InputError(f"exclude[{query}] must be a list of pool indices, not {entry!r}")
        indices = list(entry)
        for index in indices:
            if isinstance(index, bool) or not isinstance(index, Integral) or not 0 <= index < pool:
                raise InputError(f"exclude[{query}] has {index!r}; indices are 0 to {pool - 1}")
        exclusions.append(frozenset(map(int, indices)))
        if (left := pool - len(exclusions[-1])) < k:
            raise InputError(f"k is {k}, but exclude leaves query {query} only {left} to pick from")
    return exclusions

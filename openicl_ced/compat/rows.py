"""Which rows a retriever is asked about, and which it may answer with."""

from collections import defaultdict, deque
from numbers import Integral
from typing import Any

from openicl_ced.compat.repair import altered
from openicl_ced.errors import InputError


def process_count(owner: Any) -> int:
    """How many processes share the work of a retriever or an inferencer."""
    return 1 if owner.accelerator is None else owner.accelerator.num_processes


def whole_test_set(retriever: Any) -> tuple[Any, range]:
    """The test rows of all processes, and where this process's rows stand among them."""
    count = process_count(retriever)
    if count == 1:
        return retriever.test_ds, range(len(retriever.test_ds))
    whole = retriever.dataset_reader.dataset
    if isinstance(whole, dict):
        whole = whole[retriever.test_split]
    return whole, range(retriever.accelerator.process_index, len(whole), count)


def own_rows(retriever: Any) -> list[int] | None:
    """Each test row's index in `index_ds` when the two hold the same rows, otherwise None.

    Rows are compared by their inputs, in any order. Labels are never read.
    """
    whole, positions = whole_test_set(retriever)
    if whole is retriever.index_ds:
        return list(positions)

    reader = retriever.dataset_reader
    one_split = not isinstance(reader.dataset, dict) or (
        retriever.index_split == retriever.test_split
    )
    if not one_split and len(whole) != len(retriever.index_ds):
        return None

    shared = set(whole.column_names) & set(retriever.index_ds.column_names)
    columns = sorted(shared.intersection(reader.input_columns) - {reader.output_column})
    if not columns:
        return None
    unmatched: dict[str, deque[int]] = defaultdict(deque)
    for index, inputs in enumerate(retriever.index_ds.select_columns(columns)):
        unmatched[repr(inputs)].append(index)
    matches = []
    for inputs in whole.select_columns(columns):
        if not (indices := unmatched[repr(inputs)]):
            return None
        matches.append(indices.popleft())
    return [matches[position] for position in positions]


def safe_picks(retriever: Any) -> list[list[int]]:
    """`retrieve()` as fresh, checked lists, in which no row is its own demonstration."""
    picks = _checked(retriever)
    own = own_rows(retriever)
    if own is None or not any(row in picked for row, picked in zip(own, picks, strict=True)):
        return picks

    if retriever.ice_num >= len(retriever.index_ds):
        raise InputError(
            f"ice_num is {retriever.ice_num}, but the pool has only {len(retriever.index_ds) - 1} "
            "rows besides the query itself, which cannot be its own demonstration"
        )
    wider = altered(retriever, ice_num=retriever.ice_num + 1)
    if hasattr(wider, "candidate_num"):
        wider.candidate_num += 1
    for row, picked, more in zip(own, picks, _checked(wider), strict=True):
        if row in picked:
            spare = [index for index in more if index not in picked]
            picked[:] = [index for index in picked if index != row] + spare[:1]
    return picks


def _checked(retriever: Any) -> list[list[int]]:
    picks = [list(picked) for picked in retriever.retrieve()]
    name, pool = type(retriever).__name__, len(retriever.index_ds)
    if len(picks) != len(retriever.test_ds):
        raise InputError(
            f"{name} returned picks for {len(picks)} rows, but it has "
            f"{len(retriever.test_ds)} test rows"
        )
    for row, picked in enumerate(picks):
        if not all(isinstance(index, Integral) and 0 <= int(index) < pool for index in picked):
            raise InputError(
                f"{name} picked {picked} for test row {row}, but its pool has rows 0 to {pool - 1}"
            )
    return picks

"""Check the texts that users hand in."""

from collections.abc import Iterable, Mapping, Set

from openicl_ced.errors import InputError


def read_list(name: str, items: object) -> list:
    """`items` as a list. A string, a mapping or a set would iterate, but not as was meant."""
    is_table = hasattr(items, "columns")
    if (
        is_table
        or isinstance(items, str | bytes | Mapping | Set)
        or not isinstance(items, Iterable)
    ):
        raise InputError(f"{name} must be a list, not a {type(items).__name__}")
    return list(items)


def read_texts(name: str, texts: object) -> list[str]:
    rows = read_list(name, texts)
    for row, text in enumerate(rows):
        if not isinstance(text, str):
            raise InputError(f"row {row} of {name} is {text!r:.60}, not a string")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"row {row} of {name} is not valid Unicode: {error}") from None
    return [str(text) for text in rows]  # numpy's strings are a subclass that tokenizers refuse

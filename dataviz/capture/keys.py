"""The user's key: how an example gives its id."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from dataviz.errors import DatavizError

Key = str | int | Callable[[Any], Any]


def check_key(key: Key | None) -> None:
    if not (key is None or isinstance(key, str | int) or callable(key)):
        raise DatavizError(f"key={key!r} must be a field's name, a position in a tuple, or a function.")


def describe_key(key: Key | None) -> str | None:
    if callable(key):
        return str(getattr(key, "__name__", type(key).__name__))
    return None if key is None else repr(key)


def ids_of_examples(examples: list[Any], key: Key) -> list[Any]:
    if callable(key):
        return list(map(key, examples))
    try:
        return list(map(itemgetter(key), examples))
    except TypeError:  # named tuples and data classes
        return [getattr(example, str(key)) for example in examples]


def ids_of_item(item: Any, key: Key) -> list[Any]:
    """The ids in what a dataset yields when the loader does no batching: one example, or a whole batch."""
    if isinstance(item, list) and isinstance(key, str):
        return ids_of_examples(item, key)
    [value] = ids_of_examples([item], key)
    if getattr(value, "ndim", 0) > 0:
        return list(value.tolist())
    return value if isinstance(value, list) else [value]


def explain_bad_key(key: Key, examples: list[Any], error: Exception) -> str:
    example = next((e for e in examples if isinstance(e, Mapping) and key not in e), examples[0])
    if isinstance(example, Mapping):
        shape = f"a dict with the fields {', '.join(map(repr, example))}"
        remedy = "Pass one of these fields as key"
    elif isinstance(example, tuple | list):
        shape = f"a {type(example).__name__} of {len(example)} items"
        remedy = "Pass the id's position as key, such as key=0"
    else:
        shape, remedy = f"of type {type(example).__name__}", "Pass a function that returns its id as key"
    return (
        f"key={describe_key(key)} finds no id in an example that is {shape} "
        f"({type(error).__name__}: {error}). {remedy}, or leave key out to tell examples apart by position."
    )

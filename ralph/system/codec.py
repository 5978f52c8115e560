"""Records to and from JSON values with camelCase keys, checked against their annotations."""

from __future__ import annotations

from collections.abc import Container
from functools import cache
from typing import Any, Callable, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def encode(value: Any) -> Any:
    """Turns a dataclass or NamedTuple, or a list of them, into a value for `json.dumps`."""
    if value is None or isinstance(value, (str, int, float, dict)):
        return value
    if type(value) in (list, tuple):
        return [encode(item) for item in value]
    return encode_fields(value)


def decode(kind: type[T], value: object) -> T:
    """Builds a record, or raises ValueError. Unknown keys are ignored, and missing ones take their default."""
    return cast(T, _decoder(cast(Any, kind))(value))


@cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


@cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    """Lists the attribute name, JSON key and type of each field of a record."""
    return [(name, camel_case(name), annotation) for name, annotation in get_type_hints(kind).items()]


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """Builds the function that decodes one type. A job may have 10,000 tasks, so each type is inspected only once."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Union:
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin in (list, tuple):
        item = _decoder(arguments[0])
        return lambda value: origin(map(item, _expect(value, list)))
    if origin is dict:
        return lambda value: _expect(value, dict)
    if kind in (str, int, float, bool):
        return lambda value: _expect(value, kind, int if kind is float else kind)

    def literal(value: Any) -> Any:
        if value not in arguments:
            raise ValueError(f"unknown value {repr(value)[:40]}")
        return value

    def record(value: Any) -> Any:
        _expect(value, dict)
        try:
            return kind(**{name: _decoder(inner)(value[key]) for name, key, inner in _fields(kind) if key in value})
        except TypeError:
            raise ValueError(f"a field of {kind.__name__} is missing") from None

    return literal if origin is Literal else record


def encode_fields(record: Any, skip: Container[str] = ()) -> dict[str, Any]:
    return {key: encode(getattr(record, name)) for name, key, _ in _fields(record.__class__) if name not in skip}


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, found {repr(value)[:40]}")
    return value

"""Dictionaries and lists that refuse to change, and still compare, print, pickle and encode as plain ones."""

from typing import Any, NoReturn

__all__ = ["read_only"]


def _refuse(self: object, *arguments: Any, **options: Any) -> NoReturn:
    raise TypeError("this is part of a snapshot and cannot be changed; change a .copy() of it")


class _Dict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Dict, (dict(self),)


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _List, (list(self),)


def read_only(value: Any) -> Any:
    """A copy in which no dictionary or list can be changed, at any depth.

    >>> read_only({"seen": [1, 2]})["seen"].append(3)
    Traceback (most recent call last):
    TypeError: this is part of a snapshot and cannot be changed; change a .copy() of it
    """
    if isinstance(value, _Dict | _List):
        return value
    if isinstance(value, dict):
        return _Dict({key: read_only(item) for key, item in value.items()})
    return _List(map(read_only, value)) if isinstance(value, list) else value

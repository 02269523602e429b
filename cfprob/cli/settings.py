"""`NAME=VALUE` options."""

import math
import re
from collections.abc import Container, Iterable

from cfprob.errors import QueryError

__all__ = ["parse_settings", "split_setting", "unquoted"]

_SETTING = re.compile(r"""\s*(`[^`]+`|[^=,<>!]+?)\s*=\s*("[^"]*"|'[^']*'|[^=,]+?)\s*(?:,|$)""")


def parse_settings(texts: Iterable[str] | None, option: str) -> dict[str, int | float | str]:
    """The values that a repeatable option gives. A label that holds a comma needs quotes.

    >>> parse_settings(["x=1, dose=2.5", "plan='a, b'", "site=01"], "--evidence")
    {'x': 1, 'dose': 2.5, 'plan': 'a, b', 'site': '01'}
    """
    settings: dict[str, int | float | str] = {}
    for text in texts or ():
        position = 0
        while position < len(text.rstrip()):
            found = _SETTING.match(text, position)
            if found is None:
                raise QueryError(f"{option} takes NAME=VALUE, not {text[position:].strip()!r}")
            name, value, position = found[1].strip("`"), _value(found[2]), found.end()
            if settings.setdefault(name, value) != value:
                raise QueryError(f"{option} gives {name!r} two values")
    return settings


def split_setting(text: str, usage: str, taken: Container[str] = ()) -> tuple[str, str]:
    """One name and all that follows it, for a value that may hold commas. `usage` says what the option takes.

    >>> split_setting("weights = [1, 2]", "--set takes NAME=VALUE")
    ('weights', '[1, 2]')
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals) or name in taken:
        raise QueryError(f"{usage}, not {text!r}")
    return name, value


def unquoted(text: str) -> str | None:
    """What stands between the quotes, or `None` if there are none."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else None


def _value(text: str) -> int | float | str:
    if (label := unquoted(text)) is not None:
        return label
    if not re.fullmatch(r"[+-]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text) or math.isinf(float(text)):
        return text
    return int(text) if text.lstrip("+-").isdecimal() else float(text)

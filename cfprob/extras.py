"""Importing optional dependencies."""

from importlib import import_module
from typing import Any

from cfprob.errors import MissingExtra

__all__ = ["import_extra"]


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say in one line how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"this needs the {extra!r} extra; in cfprob's folder, run: pip install '.[{extra}]'"
        ) from error

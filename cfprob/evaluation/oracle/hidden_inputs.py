"""The outputs of a function with hidden inputs, found by trying every one of their values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class Run:
    """One setting of the hidden inputs, with the output at the factual input and at the imagined one."""

    hidden: Mapping[str, int]
    factual: int
    imagined: int


def all_runs(function: Callable[..., int], hidden: Mapping[str, tuple[int, int]], x: int, new_x: int) -> list[Run]:
    """`hidden` gives each input's lowest and highest value."""
    states = product(*(range(low, high + 1) for low, high in hidden.values()))
    settings = (dict(zip(hidden, state, strict=True)) for state in states)
    return [Run(setting, function(x, **setting), function(new_x, **setting)) for setting in settings]

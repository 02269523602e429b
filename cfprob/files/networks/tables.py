"""What every network format comes down to: each variable's states, parents and conditional table."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cfprob.errors import ModelError, TooLarge, did_you_mean
from cfprob.model.families import SUM_TOLERANCE

__all__ = ["Network", "Table", "probabilities_in"]

MAX_TABLE_CELLS = 1_000_000  # A `default` row can stand for a table of any size.


@dataclass(frozen=True)
class Table:
    """One row of probabilities for each setting of the parents, the last of which varies fastest."""

    parents: tuple[str, ...]
    rows: tuple[tuple[float, ...], ...]


class Network:
    """A network as a reader builds it: variables first, and then their tables."""

    def __init__(self) -> None:
        self.states: dict[str, tuple[str, ...]] = {}
        self.tables: dict[str, Table] = {}

    def add_variable(self, name: str, states: Iterable[str]) -> None:
        if not name:
            raise ModelError("a variable has no name")
        if name in self.states:
            raise ModelError(f"{name!r} is defined twice")
        self.states[name] = tuple(states)
        if not self.states[name]:
            raise ModelError(f"{name!r} has no states; only discrete variables can be read")
        [(state, count)] = Counter(self.states[name]).most_common(1)
        if count > 1:
            raise ModelError(f"{name!r} has the state {state!r} twice")

    def shape(self, name: str, parents: Sequence[str]) -> tuple[int, int]:
        """The rows and columns that the table of `name` must have."""
        for variable in (name, *parents):
            if variable not in self.states:
                raise ModelError(
                    f"a table names {variable!r}, which is not defined{did_you_mean(variable, self.states)}"
                )
        if len({name, *parents}) <= len(parents):
            raise ModelError(f"the table of {name!r} names a variable twice")
        rows, columns = math.prod(len(self.states[parent]) for parent in parents), len(self.states[name])
        if rows * columns > MAX_TABLE_CELLS:
            raise TooLarge(f"the table of {name!r} has over {MAX_TABLE_CELLS:,} cells")
        return rows, columns

    def add_table(self, name: str, parents: Sequence[str], cells: Sequence[float]) -> None:
        """Add a table from its cells, row after row."""
        height, width = self.shape(name, parents)
        if name in self.tables:
            raise ModelError(f"{name!r} has two tables")
        if len(cells) != height * width:
            raise ModelError(f"the table of {name!r} has {len(cells)} numbers, and needs {height * width}")
        rows = tuple(tuple(cells[start : start + width]) for start in range(0, len(cells), width))
        for number, row in enumerate(rows, start=1):
            if not (min(row) >= 0 and abs(sum(row) - 1) <= SUM_TOLERANCE):
                raise ModelError(
                    f"row {number} of the table of {name!r} is not a distribution: it has "
                    f"{', '.join(f'{cell:g}' for cell in row[:8])}, with the sum {sum(row):g}"
                )
        self.tables[name] = Table(tuple(parents), rows)

    def completed(self) -> Mapping[str, Table]:
        """Every variable's table, in the order that the variables were defined."""
        if not self.states:
            raise ModelError("the file defines no variables")
        for name in self.states:
            if name not in self.tables:
                raise ModelError(f"{name!r} has no table of probabilities")
        return {name: self.tables[name] for name in self.states}


def probabilities_in(text: str, name: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError as error:
        raise ModelError(f"the table of {name!r} holds something other than numbers ({error})") from None

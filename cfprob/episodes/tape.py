"""What passes between a run and the world: written down while recording, and played back in a replay."""

from __future__ import annotations

import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cfprob.episodes.episode import Call, Choice, Episode
from cfprob.episodes.snapshot import digest

__all__ = [
    "Ask",
    "NotOnRecord",
    "Playback",
    "Tape",
    "Unknown",
    "current_tape",
    "fresh_seed",
    "note_untracked",
    "using_tape",
]

# The widest seed that every common generator accepts.
SEED_BITS = 31


class NotOnRecord(BaseException):
    """A replay needs a call that it may not make. It is no `Exception`, so that a pipeline's handlers let it pass."""


@dataclass(frozen=True)
class Unknown:
    """An observation that the real run never made, and the values that it could have had.

    With `continuous`, `values` holds the two ends of an interval. With no values, nothing is known of it.
    """

    source: str
    case: str
    values: tuple[Any, ...]
    continuous: bool = False


Ask = Callable[[Unknown], Any]


def fresh_seed() -> int:
    return secrets.randbits(SEED_BITS)


class Tape:
    """The calls that one run made for real, its choices, and what `note_untracked` told it."""

    def __init__(self, seed: int | None, inputs_digest: str) -> None:
        self.seed = seed
        self.inputs_digest = inputs_digest
        self.calls: list[Call] = []
        self.untracked: dict[str, bool] = {}
        self.choices: list[Choice] = []
        self._draws: Counter[str] = Counter()

    def uniform(self, name: str) -> float:
        """The noise behind a choice. Each name has its own stream, so a change elsewhere leaves it as it was."""
        if self.seed is None:
            self.seed = fresh_seed()
        self._draws[name] += 1
        return int(digest([self.seed, self.inputs_digest, name, self._draws[name]])[:13], 16) / 16**13


class Playback(Tape):
    """A replay, served from the episode's calls and from any that are `known` from an earlier replay.

    Attributes:
        forced: The actions that replace the run's choices, by name.
        suppose: Gives a value for an observation that was never made. `None` in the unchanged replay, which may use
            nothing but the record.
        live: How often each service was called for real.
        random: Whether any of those calls may give another result next time.
    """

    def __init__(
        self,
        episode: Episode,
        seed: int | None,
        forced: Mapping[str, Any],
        suppose: Ask | None,
        known: Iterable[Call] = (),
    ) -> None:
        super().__init__(seed, episode.inputs_digest)
        self.forced = forced
        self.suppose = suppose
        self.live: Counter[str] = Counter()
        self.random = False
        self._recorded: dict[tuple[str, str], list[Call]] = defaultdict(list)
        self._served: Counter[tuple[str, str]] = Counter()
        for call in (*episode.calls, *known):
            self._recorded[call.service, call.arguments].append(call)

    def serve(self, service: str, arguments: str, repeatable: bool) -> Call | None:
        """The next recorded call with these arguments. A `repeatable` one can be served any number of times."""
        recorded, turn = self._recorded[service, arguments], self._served[service, arguments]
        self._served[service, arguments] += 1
        if turn < len(recorded):
            return recorded[turn]
        return recorded[-1] if recorded and repeatable else None


_current: ContextVar[Tape | None] = ContextVar("tape", default=None)
_running: set[Tape] = set()
_NEVER_SET = object()


def current_tape() -> Tape | None:
    return _current.get()


def note_untracked(service: str, live: bool) -> None:
    """A service was called on no tape. A new thread does not inherit one, so any run under way may be the caller."""
    if _current.get(_NEVER_SET) is _NEVER_SET and threading.current_thread() is not threading.main_thread():
        for tape in tuple(_running):
            tape.untracked[service] = live


@contextmanager
def using_tape(tape: Tape | None) -> Iterator[None]:
    token = _current.set(tape)
    if tape is not None:
        _running.add(tape)
    try:
        yield
    finally:
        _running.difference_update([tape])
        _current.reset(token)

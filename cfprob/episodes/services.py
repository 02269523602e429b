"""The steps of a pipeline that touch the world: outside services, observations and random choices."""

from __future__ import annotations

import bisect
import inspect
import math
import random
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from itertools import accumulate
from types import MethodType
from typing import Any

from cfprob.episodes.episode import Call, Choice
from cfprob.episodes.snapshot import class_name, digest, freeze, freeze_each, loaded_class, thaw
from cfprob.episodes.tape import NotOnRecord, Playback, Unknown, current_tape, note_untracked, using_tape
from cfprob.errors import ModelError, did_you_mean
from cfprob.findings import Interval

__all__ = ["choose", "observation", "outside"]

# Propensities are divided by, so they must sum to 1 more closely than a model's typed probabilities.
PROBABILITY_TOLERANCE = 1e-6

_MAKE_THE_CALL = object()


def outside(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    deterministic: bool = False,
    live: bool = True,
    ignore: Iterable[str] = (),
) -> Any:
    """Mark a function as a call to an outside service.

    A run records what it returned. A replay gets that back while the arguments are unchanged, and otherwise calls it.

    Args:
        function: The function, plain or `async`.
        name: Its name in the record; by default its own.
        deterministic: Whether the same arguments always give the same result, so that one replay is enough.
        live: Whether a replay may call it. Set this to false for anything that pays, sends or writes.
        ignore: Parameters, such as a client or a key, that do not count as arguments.
    """
    wrap = partial(_Service, name=name, deterministic=deterministic, live=live, ignore=ignore)
    return wrap if function is None else wrap(function)


def observation(
    function: Callable[..., Any] | None = None,
    *,
    values: Sequence[Any] = (),
    between: Interval | None = None,
    name: str | None = None,
    ignore: Iterable[str] = (),
) -> Any:
    """Mark a function as a look at the world that cannot be taken later, such as a review of one case.

    A replay never calls it. One that asks about a case which the real run did not look at is contaminated by
    feedback, and gives bounds over what might have been seen.

    Args:
        function: The function, plain or `async`. Its arguments should name the case and nothing else.
        values: Everything that it can return.
        between: For a number, the lowest and highest that it can return.
        name: Its name in the record; by default its own.
        ignore: Parameters that do not count as arguments.
    """
    if between is not None and (len(values) or len(between) != 2 or not -math.inf < between[0] < between[1] < math.inf):
        raise ModelError("give an observation either its values, or between=(lowest, highest) with finite ends")
    domain = (tuple(between or values), between is not None)
    wrap = partial(_Service, name=name, deterministic=True, live=False, ignore=ignore, domain=domain)
    return wrap if function is None else wrap(function)


class _Service:
    is_outside_service = True

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        deterministic: bool,
        live: bool,
        ignore: Iterable[str],
        domain: tuple[tuple[Any, ...], bool] | None = None,
    ) -> None:
        update_wrapper(self, function)
        self.function, self.deterministic, self.live, self.domain = function, deterministic, live, domain
        self.name = name or function.__qualname__
        self.signature = inspect.signature(function)
        self.ignored = {"self", ignore} if isinstance(ignore, str) else {"self", *ignore}
        for unknown in sorted(self.ignored - {"self", *self.signature.parameters}):
            hint = did_you_mean(unknown, self.signature.parameters)
            raise ModelError(f"{self.name} has no parameter {unknown!r} to ignore{hint}")

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if current_tape() is None:
            note_untracked(self.name, self.live)
            return self.function(*arguments, **options)
        bound = self.signature.bind(*arguments, **options)
        bound.apply_defaults()
        given = {name: value for name, value in bound.arguments.items() if name not in self.ignored}
        if inspect.iscoroutinefunction(self.function):
            return self._call_async(given, partial(self.function, *arguments, **options))
        key = digest(freeze(given, f"the arguments of {self.name}"))
        if (result := self._from_record(key, given)) is _MAKE_THE_CALL:
            with self._for_real(key) as results:
                results.append(result := self.function(*arguments, **options))
        return result

    async def _call_async(self, given: dict[str, Any], call: Callable[[], Any]) -> Any:
        key = digest(freeze(given, f"the arguments of {self.name}"))
        if (result := self._from_record(key, given)) is _MAKE_THE_CALL:
            with self._for_real(key) as results:
                results.append(result := await call())
        return result

    def _from_record(self, key: str, given: dict[str, Any]) -> Any:
        tape = current_tape()
        if not isinstance(tape, Playback):
            return _MAKE_THE_CALL
        if (call := tape.serve(self.name, key, repeatable=self.deterministic)) is not None:
            if call.raised is not None:
                raise _raised_again(call)
            return thaw(call.result)
        if tape.suppose is not None and self.domain is not None:
            return tape.suppose(Unknown(self.name, key, *self.domain))
        if tape.suppose is None or not self.live:
            raise NotOnRecord(f"{self.name}({', '.join(map(reprlib.repr, given.values()))}) is not on the record")
        tape.live[self.name] += 1
        tape.random = tape.random or not self.deterministic
        return _MAKE_THE_CALL

    @contextmanager
    def _for_real(self, key: str) -> Iterator[list[Any]]:
        """Around the real call, whose result the block appends. What a service does inside is its own affair."""
        tape, results = current_tape(), list[Any]()
        try:
            with using_tape(None):
                yield results
        except Exception as error:
            if tape is not None:
                tape.calls.append(Call(self.name, key, str(error), class_name(type(error))))
            raise
        if tape is not None:
            self._check(results[0])
            tape.calls.append(Call(self.name, key, freeze(results[0], f"the result of {self.name}")))

    def _check(self, result: Any) -> None:
        values, continuous = self.domain or ((), False)
        if values and not (values[0] <= result <= values[1] if continuous else result in values):
            raise ModelError(f"{self.name} returned {result!r}, which is outside what was declared for it: {values}")


def _raised_again(call: Call) -> BaseException:
    kind = loaded_class(str(call.raised))
    if kind is None or not issubclass(kind, Exception):
        return NotOnRecord(f"{call.service} raised {call.raised}, which is not imported")
    # Constructors differ too much to call, and the handlers of a pipeline go by the class.
    error = kind.__new__(kind)
    error.args = (call.result,)
    return error


def choose(
    name: str,
    options: Mapping[Any, float] | Sequence[Any],
    *,
    context: Mapping[str, Any] | None = None,
    chosen: Any = None,
) -> Any:
    """Pick an option at random, and keep its propensity in the episode.

    A replay reuses the same noise, and `{name: option}` as its change forces the choice.

    Args:
        name: The choice's name.
        options: Each label or number with its probability, or a list of equally likely ones.
        context: What the choice was based on, for off-policy tools.
        chosen: The option that the host's own policy drew with these probabilities.
    """
    chances = dict(options) if isinstance(options, Mapping) else {option: 1 / len(options) for option in options}
    if not all(chance >= 0 for chance in chances.values()) or abs(sum(chances.values()) - 1) > PROBABILITY_TOLERANCE:
        raise ModelError(f"the probabilities of {name!r} must be at least 0 and sum to 1, not {list(chances.values())}")
    if chosen is not None and not chances.get(chosen):
        raise ModelError(f"{chosen!r} was chosen for {name!r}, but had no chance among {list(chances)}")
    tape, actions, weights = current_tape(), list(chances), tuple(map(float, chances.values()))
    if isinstance(tape, Playback) and name in tape.forced:
        return tape.forced[name]
    if chosen is None:
        ends = list(accumulate(weights))
        noise = random.SystemRandom().random() if tape is None else tape.uniform(name)
        chosen = actions[bisect.bisect(ends, noise * ends[-1], hi=len(actions) - 1)]
    if tape is not None:
        frozen = tuple(freeze(actions, f"the options of {name!r}"))
        position = actions.index(chosen)
        tape.choices.append(
            Choice(name, frozen[position], weights[position], frozen, weights, freeze_each(context or {}))
        )
    return chosen

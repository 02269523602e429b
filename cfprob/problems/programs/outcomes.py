"""Counting what the hidden values gave, and the answer that follows."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from cfprob.answer import Answer, Status
from cfprob.errors import ImpossibleEvidence, TooLarge
from cfprob.findings import Experiment, Interval, Step
from cfprob.problems.programs.calls import Batch, Call, Raised, call_text, evidence_text, frozen, observation_text
from cfprob.problems.programs.hidden import Box, Hidden, size_of

if TYPE_CHECKING:
    from cfprob.problems.programs.problem import ProgramProblem

__all__ = ["ProgramAnswer", "Tally", "build_answer", "in_order"]

# Every fitting combination is counted, but only so many are listed, so that memory does not grow with the search.
LISTED_PER_OUTPUT = 1000
LISTED_IN_ALL = 10_000
MOST_OUTPUTS = 1_000_000
SHOWN = 12
EVERYTHING = (-math.inf, math.inf)
NOT_TRIED = "not tried, as the search ran out of time"

Assignment = dict[str, Any]


class ProgramAnswer(Answer):
    """An `Answer` whose `values` are the outputs that the imagined call could have returned."""

    @property
    def hidden_values(self) -> Mapping[Any, list[Assignment]]:
        """For each output, the hidden values behind it: the first 1,000, and about 10,000 in all."""
        return self.diagnostics["hidden_values"]

    @property
    def counts(self) -> Mapping[Any, int]:
        """For each output, how many combinations of hidden values are behind it."""
        return self.diagnostics["counts"]

    @property
    def probabilities(self) -> Mapping[Any, float] | None:
        """Each output's probability, if every hidden input has a law. Calls that raise take what is short of 1."""
        return self.diagnostics["probabilities"]

    @property
    def raised(self) -> Mapping[str, int]:
        """The exceptions that the imagined call could have raised, with the combinations behind each."""
        return self.diagnostics["raised"]

    @property
    def unfinished(self) -> Mapping[str, int]:
        """The combinations that a limit left undecided, by the limit. If there are any, `values` may lack outputs."""
        return self.diagnostics["unfinished"]


class Tally:
    def __init__(self, hidden: Mapping[str, Hidden]) -> None:
        self._hidden = hidden
        self._weighted = all(h.has_law for h in hidden.values()) and any(h.weights for h in hidden.values())
        self._listed = 0
        self.tried = 0
        self.counts: Counter[Any] = Counter()
        self.mass: dict[Any, float] = defaultdict(float)
        self.examples: dict[Any, list[Assignment]] = defaultdict(list)
        self.unfinished: Counter[str] = Counter()
        self.first_unfinished: dict[str, Assignment] = {}
        self.errors: Counter[str] = Counter()

    def add(self, box: Box, batch: Batch) -> None:
        self.tried += size_of(box)
        self.errors.update(batch.errors)
        weights = self._weights(box) if self._weighted and batch.outputs else None
        for output, positions in batch.outputs.items():
            output = output if type(output) is int else frozen(output)
            self.counts[output] += len(positions)
            self.mass[output] += sum(map(weights.__getitem__, positions)) if weights else len(positions)
            examples = self.examples[output]
            room = min(LISTED_PER_OUTPUT - len(examples), max(LISTED_IN_ALL - self._listed, not examples))
            examples += self._assignments(box, positions[:room])
            self._listed += min(room, len(positions))
        for limit, positions in batch.unfinished.items():
            self.unfinished[limit] += len(positions)
            self.first_unfinished.setdefault(limit, self._assignments(box, positions[:1])[0])
        if len(self.counts) > MOST_OUTPUTS:
            raise TooLarge(f"the call has more than {MOST_OUTPUTS:,} possible outputs")

    def _weights(self, box: Box) -> list[float]:
        weights = [1.0]
        for values, hidden in zip(box, self._hidden.values(), strict=True):
            own = [hidden.weights[value] for value in values] if hidden.weights else [1.0] * len(values)
            weights = [outer * inner for outer in weights for inner in own]
        return weights

    def _assignments(self, box: Box, positions: list[int]) -> list[Assignment]:
        assignments: list[Assignment] = [{} for _ in positions]
        for axis, (name, values) in enumerate(zip(self._hidden, box, strict=True) if positions else ()):
            stride, length = size_of(box[axis + 1 :]), len(values)
            for assignment, position in zip(assignments, positions, strict=True):
                assignment[name] = values[position // stride % length]
        return assignments


def in_order(values: Iterable[Any]) -> list[Any]:
    """Numbers by size, then the rest by their text."""
    return sorted(values, key=lambda value: (0, value, "") if _is_number(value) else (1, 0, repr(value)))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e308


def build_answer(problem: ProgramProblem, tally: Tally, total: int) -> ProgramAnswer:
    unfinished = {**tally.unfinished, **({NOT_TRIED: total - tally.tried} if tally.tried < total else {})}
    limits = [_limit_text(limit, count, tally) for limit, count in unfinished.items()]
    if not tally.counts:
        raise _nothing_fits(problem, tally, limits)
    outputs = in_order(output for output in tally.counts if not isinstance(output, Raised))
    raised = {output.exception: count for output, count in tally.counts.items() if isinstance(output, Raised)}
    probabilities = None
    if all(hidden.has_law for hidden in problem.model.hidden.values()) and not unfinished:
        mass = math.fsum(tally.mass.values())
        probabilities = {output: tally.mass[output] / mass for output in outputs}
    warnings = [*problem.warnings, *(f"other outputs may be possible: {limit}" for limit in limits)]
    warnings += [
        f"the call raises {name} for {count:,} of the hidden values that fit" for name, count in raised.items()
    ]
    query, status, bounds, logical_range = _summary(problem, tally, outputs, probabilities, bool(unfinished))
    is_mean = logical_range == EVERYTHING and not unfinished
    return ProgramAnswer(
        query=query,
        status=status,
        bounds=bounds,
        range=logical_range,
        sharp=not unfinished,
        method="enumeration" if problem.model.function else "enumeration in a sandbox",
        rung=3 if problem.observed and total > 1 else 2,
        values=frozenset(outputs),
        interval80=(_central_range(probabilities) if probabilities else bounds) if is_mean else None,
        assumptions=(*problem.assumptions, *(f"{name} in {hidden}" for name, hidden in problem.model.hidden.items())),
        evidence_used={call_text(problem.model.name, call.inputs): call.output for call in problem.observed},
        intervention=tuple(f"{name}={value!r}" for name, value in problem.changed.items()),
        warnings=tuple(warnings),
        experiments=() if status == "identified" or unfinished else _experiments(problem),
        steps=_steps(problem, tally, total, probabilities, limits),
        diagnostics={
            "hidden_values": {output: tally.examples[output] for output in outputs},
            "counts": {output: tally.counts[output] for output in outputs},
            "probabilities": probabilities,
            "raised": raised,
            "unfinished": unfinished,
        },
    )


def _summary(
    problem: ProgramProblem, tally: Tally, outputs: list[Any], probabilities: dict[Any, float] | None, unfinished: bool
) -> tuple[str, Status, Interval, Interval]:
    """The mean output. Where some outcome is no number there is no mean, so it is the chance of the first outcome."""
    if all(map(_is_number, tally.counts)):
        if unfinished:
            return problem.query, "not_identified", EVERYTHING, EVERYTHING
        if probabilities is None and len(outputs) > 1:
            return problem.query, "bounded", (float(outputs[0]), float(outputs[-1])), EVERYTHING
        mean = math.fsum(output * chance for output, chance in (probabilities or {outputs[0]: 1.0}).items())
        return problem.query, "identified", (mean, mean), EVERYTHING
    first = outputs[0] if outputs else next(iter(tally.counts))
    event = observation_text(problem.model.name, Call(problem.changed, first))
    query = f"P({event}{evidence_text(problem.model.name, problem.observed)})"
    if unfinished or (probabilities is None and len(tally.counts) > 1):
        return query, "not_identified", (0.0, 1.0), (0.0, 1.0)
    chance = tally.mass[first] / math.fsum(tally.mass.values())
    return query, "identified", (chance, chance), (0.0, 1.0)


def _central_range(probabilities: dict[Any, float]) -> Interval:
    cumulative = list(zip(probabilities, accumulate(probabilities.values()), strict=True))
    low, high = (next(value for value, below in cumulative if below >= level - 1e-12) for level in (0.1, 0.9))
    return float(low), float(high)


def _experiments(problem: ProgramProblem) -> tuple[Experiment, ...]:
    names = tuple(name for name, hidden in problem.model.hidden.items() if len(hidden.values) > 1)
    return (Experiment("measure", f"Record {', '.join(names)}, or observe a call with other inputs.", names),)


def _observations(problem: ProgramProblem) -> list[str]:
    return [observation_text(problem.model.name, call) for call in problem.observed]


def _assignment_text(assignment: Assignment) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in assignment.items()) or "no hidden input"


def _limit_text(limit: str, count: int, tally: Tally) -> str:
    if limit == NOT_TRIED:
        return f"{count:,} hidden values were {limit}"
    return f"{count:,} hidden values, such as {_assignment_text(tally.first_unfinished[limit])}, hit {limit}"


def _nothing_fits(problem: ProgramProblem, tally: Tally, limits: list[str]) -> Exception:
    if limits:
        return TooLarge(f"no output was found within the limits: {'; '.join(limits[:SHOWN])}")
    ranges = ", ".join(f"{name} in {hidden}" for name, hidden in problem.model.hidden.items()) or "call"
    errors = "".join(f"; {count:,} calls raised {name}" for name, count in tally.errors.items())
    return ImpossibleEvidence(f"no {ranges} gives {' and '.join(_observations(problem))}{errors}")


def _steps(
    problem: ProgramProblem, tally: Tally, total: int, probabilities: dict[Any, float] | None, limits: list[str]
) -> tuple[Step, ...]:
    fitting = tally.counts.total()
    predicted = []
    for output in in_order(tally.counts)[:SHOWN]:
        examples = "; ".join(map(_assignment_text, tally.examples[output][:3])) + "; ..." * (tally.counts[output] > 3)
        chance = f", probability {probabilities[output]:.4g}" if probabilities and output in probabilities else ""
        predicted.append(f"{output!r} for {tally.counts[output]:,} of them{chance}: {examples}")
    predicted += [f"and {len(tally.counts) - SHOWN:,} more outputs"] * (len(tally.counts) > SHOWN)
    ruled_out = [f"{count:,} were ruled out because a call raised {name}" for name, count in tally.errors.items()]
    return (
        Step("extract", (*str(problem.model).splitlines(), *_observations(problem))),
        Step("abduce", (f"{fitting:,} of {total:,} hidden values give the observed outputs", *ruled_out)),
        Step("act", (f"call {call_text(problem.model.name, problem.changed)}, keeping the hidden values",)),
        Step("predict", tuple(predicted)),
        Step("check", tuple(limits) or ("every hidden value was tried and every call finished, so the set is whole",)),
    )

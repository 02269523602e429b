"""One replay of one episode, as it runs on a worker."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from cfprob.episodes.episode import Call, Episode
from cfprob.episodes.feedback import Unrepeatable, search_unobserved
from cfprob.episodes.ledger.claim import is_close
from cfprob.episodes.question import Question
from cfprob.episodes.recording import Pipeline, error_text, measures_of
from cfprob.episodes.selection import Cells, cut_off_warnings, fill, find_gaps, newly_read
from cfprob.episodes.snapshot import digest, thaw_each
from cfprob.episodes.tape import SEED_BITS, Ask, NotOnRecord, Playback, using_tape

__all__ = ["Trial", "TrialJob"]

_THREADS = "it was called from another thread; run a pipeline's threads with contextvars.copy_context().run"


@dataclass(frozen=True)
class Trial:
    """What one replay found. It is stored as JSON, which is how a rerun resumes.

    Attributes:
        ends: The outcome twice, or its extremes over the unobserved cases. Empty if no outcome was reached.
        mismatch: How the unchanged replay differed from the record, if it did.
        error: Why the changed replay gave no outcome.
        random: Whether running it again may give another outcome.
        code_version: That of the code on the worker.
        live: How often each outside service was called for real.
        unobserved: As in `Reach`, like `gap` and `effect`.
    """

    ends: Sequence[float] = ()
    mismatch: str | None = None
    error: str | None = None
    random: bool = False
    code_version: str | None = None
    measures: Mapping[str, Any] = field(default_factory=dict)
    live: Mapping[str, int] = field(default_factory=dict)
    unobserved: Mapping[str, int] = field(default_factory=dict)
    gap: str | None = None
    effect: str | None = None
    warnings: Sequence[str] = ()


class TrialJob:
    """Draw 0 first confirms the record, on the same worker. Later draws only repeat the changed run."""

    def __init__(self, pipeline: Pipeline, question: Question, draw: int, reseed: bool) -> None:
        self.pipeline, self.question, self.draw, self.reseed = pipeline, question, draw, reseed

    def __call__(self) -> Trial:
        episode, version = self.question.episode, self.pipeline.code_version
        if self.draw == 0 and (mismatch := self._mismatch(episode)) is not None:
            return Trial(mismatch=mismatch, code_version=version)
        try:
            return self._changed(episode, version)
        except NotOnRecord as error:
            return Trial(error=f"{error}, and a replay may not call it", code_version=version)
        except Exception as error:
            return Trial(error=error_text(error), code_version=version)

    def _mismatch(self, episode: Episode) -> str | None:
        if (metric := self.pipeline._declared.metric_name) != episode.metric:
            return f"the pipeline now measures {metric!r}, and the record has {episode.metric!r}"
        for service in (service for service, live in episode.untracked.items() if not live):
            return f"a replay might call {service} for real, since {_THREADS}"
        try:
            found: float | str = self._run(Playback(episode, episode.seed, {}, None), {}, {})[0]
        except NotOnRecord as error:
            return f"the unchanged replay went another way: {error}"
        except Exception as error:
            found = error_text(error)
        if isinstance(found, str):
            # Messages hold addresses and times, so a failure is matched by its class.
            same_failure = found.partition(":")[0] == str(episode.error).partition(":")[0]
            return None if same_failure else f"the unchanged replay raised {found}"
        if self.pipeline._declared.stochastic or (episode.outcome is not None and is_close(found, episode.outcome)):
            return None
        return f"the unchanged replay gave {found:.10g}, and the record has {episode.error or episode.outcome}"

    def _changed(self, episode: Episode, version: str) -> Trial:
        change = thaw_each(self.question.change)
        seed = change.get("seed", episode.seed)
        if self.reseed:
            seed = int(digest([seed, self.draw]), 16) % 2**SEED_BITS
        before = {**episode.inputs, **episode.config}
        held = {name: value for name, value in before.items() if name not in change}
        gaps = find_gaps(held, before, change)
        known: list[Call] = []
        runs: list[tuple[Playback, Any]] = []

        def run(suppose: Ask) -> float:
            tape = Playback(episode, seed, change, suppose, known)
            cells: Cells = {}
            for gap in gaps:
                cells.setdefault(gap.place, {})[gap.row] = suppose(gap.unknown)
            outcome, result = self._run(tape, self.question.change, cells)
            known.extend(tape.calls)  # A deterministic service need not be paid twice.
            runs[1:] = [(tape, result)]
            if tape.random or self.pipeline._declared.stochastic:
                raise Unrepeatable(outcome)
            return outcome

        reach = search_unobserved(run, self.pipeline._declared.unobserved)
        doubts: list[str] = []
        if not (reach.unobserved or reach.random):
            gaps, doubts = newly_read(
                held,
                self._keeps(episode.outcome, episode.seed, {}, ()),
                self._keeps(reach.ends[0], seed, self.question.change, known),
            )
            if gaps:
                reach = search_unobserved(run, self.pipeline._declared.unobserved)
        untracked = episode.untracked | (runs[0][0].untracked if runs else {})
        return Trial(
            ends=reach.ends,
            random=reach.random,
            code_version=version,
            measures=measures_of(runs[0][1]) if runs and not (reach.unobserved or reach.random) else {},
            live=dict(runs[0][0].live) if runs else {},
            unobserved=reach.unobserved,
            gap=reach.gap,
            effect=reach.effect,
            warnings=[
                *doubts,
                *cut_off_warnings(held, before, change),
                *(f"{name} was not held, since {_THREADS}." for name in untracked),
            ],
        )

    def _keeps(
        self, outcome: float | None, seed: int | None, change: Mapping[str, Any], known: Sequence[Call]
    ) -> Callable[[Cells], bool]:
        """A test of whether a run still gives `outcome` with some cells filled. It calls no service for real."""

        def keeps(cells: Cells) -> bool:
            tape = Playback(self.question.episode, seed, thaw_each(change), None, known)
            try:
                return outcome is not None and is_close(self._run(tape, change, cells)[0], outcome)
            except (Exception, NotOnRecord):
                return False

        return keeps

    def _run(self, tape: Playback, change: Mapping[str, Any], cells: Cells) -> tuple[float, Any]:
        """Call the function on fresh copies of its arguments. A parameter that the record lacks keeps its default."""
        episode, signature = self.question.episode, self.pipeline.signature
        recorded = {**episode.frozen_inputs, **episode.frozen_config}
        gathered = [name for name in recorded if name not in signature.parameters]
        if gathered and not self.pipeline._keywords:
            raise TypeError(f"{self.pipeline.name} no longer has the parameter {gathered[0]!r}")
        values = thaw_each({**recorded, **change, "seed": tape.seed})
        fill(values, cells)
        values[self.pipeline._keywords] = {name: values[name] for name in gathered}
        call = signature.bind_partial()
        call.arguments.update({name: values[name] for name in signature.parameters if name in values})
        call.apply_defaults()
        with using_tape(tape):
            result = self.pipeline.function(*call.args, **call.kwargs)
            if inspect.iscoroutine(result):
                # This thread may already be running an event loop, as a notebook's is.
                with ThreadPoolExecutor(1) as thread:
                    result = thread.submit(copy_context().run, asyncio.run, result).result()
            return float(self.pipeline._declared.outcome_of(result)), result

    def __reduce__(self) -> tuple[Any, ...]:
        """A pipeline that a worker can import travels by name. Any other travels whole, without its ledger."""
        function = self.pipeline.function
        module, name = function.__module__, getattr(function, "__qualname__", "")
        found = getattr(sys.modules.get(module), name, None)
        if module != "__main__" and isinstance(found, Pipeline) and found.function is function:
            return _imported_job, (module, name, self.question, self.draw, self.reseed)
        bare = Pipeline(function, None, self.pipeline.name, self.pipeline.settings, self.pipeline._declared)
        return TrialJob, (bare, self.question, self.draw, self.reseed)


def _imported_job(module: str, name: str, *arguments: Any) -> TrialJob:
    return TrialJob(getattr(import_module(module), name), *arguments)

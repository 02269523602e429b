"""Replay: run a recorded episode again with one thing changed and all else held."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from cfprob.answer import Answer
from cfprob.episodes.episode import Episode
from cfprob.episodes.jobs import Failure, run_jobs
from cfprob.episodes.ledger import Ledger
from cfprob.episodes.ledger.chain import new_id
from cfprob.episodes.ledger.claim import Tier
from cfprob.episodes.question import Question
from cfprob.episodes.recording import Pipeline
from cfprob.episodes.snapshot import digest
from cfprob.episodes.trials import Trial, TrialJob
from cfprob.errors import QueryError
from cfprob.findings import Experiment, Step
from cfprob.progress import track

__all__ = ["REPEATS", "Replay", "replay", "replay_each"]

# Enough for an 80% interval and a rough mean, where each repeat may be a paid call.
REPEATS = 20


@dataclass(frozen=True, repr=False)
class Replay:
    """What replaying one episode with one change showed."""

    _question: Question
    _trials: tuple[Trial, ...]
    _model_changed: bool = False
    _reseeded: bool = False

    @property
    def episode(self) -> Episode:
        """The run that was replayed."""
        return self._question.episode

    @property
    def reproduced(self) -> bool | None:
        """Whether the unchanged replay matched the record; `None` if it never finished or the pipeline is random."""
        if self._trials[0].mismatch is not None:
            return False
        return None if self._trials[0].code_version is None or self.episode.stochastic else True

    @property
    def code_changed(self) -> bool:
        """Whether the code, or the declared model or provider, differs from the record's."""
        versions = {trial.code_version for trial in self._trials} - {None, self.episode.code_version}
        return bool(versions) or self._model_changed

    @property
    def unobserved(self) -> int:
        """How many cases the change would have had observed, which the real run did not."""
        return max(sum(trial.unobserved.values()) for trial in self._trials)

    @property
    def outcomes(self) -> tuple[float, ...]:
        """The outcome of each replay that finished and needed no unobserved case."""
        return tuple(trial.ends[0] for trial in self._trials if trial.ends and not trial.unobserved)

    @property
    def failures(self) -> tuple[str, ...]:
        """Why each replay that raised, hung or died gave no outcome."""
        return tuple(trial.error for trial in self._trials if trial.error is not None)

    @property
    def stochastic(self) -> bool:
        """Whether the outcome is a distribution."""
        return self._reseeded or self._trials[0].random

    @property
    def exact(self) -> bool:
        """Whether this is the run's one true twin: reproduced, on the same code, with nothing random or unobserved."""
        doubts = self.stochastic or self.code_changed or self._trials[0].warnings
        return bool(self.reproduced and self.outcomes and not doubts)

    @property
    def tier(self) -> Tier:
        """`gold` when exact, and otherwise `silver`."""
        return "gold" if self.exact else "silver"

    @property
    def obstacle(self) -> str | None:
        """Why the replay gives no point, if it does not."""
        if self._trials[0].mismatch is not None:
            return f"the record was not reproduced: {self._trials[0].mismatch}"
        if self.unobserved:
            trial = max(self._trials, key=lambda trial: sum(trial.unobserved.values()))
            sources = " and ".join(f"{count} of {source}" for source, count in trial.unobserved.items())
            return f"feedback: the change needs observations that the run never made ({sources})"
        if self.failures:
            share = f"{len(self.failures)} of {len(self._trials)} replays" if len(self._trials) > 1 else "the replay"
            return f"{share} failed: {self.failures[0]}"
        return None

    @cached_property
    def answer(self) -> Answer:
        """The result as an ordinary `Answer`."""
        question, first = self._question, self._trials[0]
        notes: dict[str, Any] = {
            "warnings": self._warnings(),
            "assumptions": self._assumptions(),
            "steps": self._steps(),
            "diagnostics": {"exact": self.exact, "replays": len(self._trials), "measures": dict(first.measures)},
        }
        if self.obstacle is None and self.stochastic:
            return question.sampled_answer(self.outcomes, "replay", f"{len(self.outcomes)} replays", **notes)
        if self.obstacle is None:
            return question.exact_answer(
                self.outcomes[0], "replay", "exact replay" if self.exact else "replay", **notes
            )
        notes["experiments"] = self._experiments()
        if first.unobserved and first.gap is None and not self.stochastic:
            ends = (first.ends[0], first.ends[1])
            method = "replay over the unobserved cases"
            if ends[0] == ends[1]:
                return question.exact_answer(ends[0], "replay", method, **notes)
            return question.answer(ends, "replay", method, interval80=ends, **notes)
        reached = (first.ends[0], first.ends[1]) if first.unobserved and first.ends and not self.stochastic else None
        return question.answer(self._worst_cases(), "replay", "replay", sharp=False, attained=reached, **notes)

    def _worst_cases(self) -> tuple[float, float]:
        """Bounds on the mean, with each draw that gave no outcome at either end of the range."""
        lost = len(self._trials) - len(self.outcomes)
        lower, upper = ((sum(self.outcomes) + lost * end) / len(self._trials) for end in self.episode.outcome_range)
        return (lower, upper) if self.outcomes else self.episode.outcome_range

    def _warnings(self) -> tuple[str, ...]:
        found = [f"{self.obstacle[0].upper()}{self.obstacle[1:]}."] if self.obstacle else []
        if gap := next((trial.gap for trial in self._trials if trial.gap), None):
            found.append(f"The outcome could not be bounded over those cases: {gap}.")
        if self.code_changed:
            found.append("The pipeline's code or model has changed since the run was recorded.")
        if self.episode.stochastic:
            found.append("The pipeline is stochastic, so the unchanged replay cannot confirm the record.")
        elif self._trials[0].random and not self._trials[0].live:
            found.append("Two replays with the same seed disagreed, so the changed run has randomness of its own.")
        return (*found, *self._trials[0].warnings)

    def _assumptions(self) -> tuple[str, ...]:
        first = self._trials[0]
        found = [f"{service} answers now as it would have then" for service in first.live]
        if self.code_changed and self.reproduced is not False:
            found.append(f"today's code does what the recorded code would have done with {self._question.change_text}")
        if first.effect is not None:
            found.append(f"the outcome is {first.effect} in the unobserved values, as the pipeline declares")
        return tuple(found)

    def _experiments(self) -> tuple[Experiment, ...]:
        names = tuple(self._question.change)
        if self.unobserved:
            text = f"Observe the {self.unobserved} cases that {self._question.change_text} may need, in a real run."
            return (Experiment("measure", text, names, float(self.unobserved), 0.0, 0.0),)
        mend = "Mend the failure"
        if not self.failures:
            mend = "Restore the recorded code, mark what else it reads with @outside, or declare stochastic=True"
        return (Experiment("replay", f"{mend}, and replay again.", names),)

    def _steps(self) -> tuple[Step, ...]:
        episode, first = self.episode, self._trials[0]
        checked = {True: "The unchanged replay reproduced the record.", None: "The record could not be confirmed."}
        seed = "a new seed for each replay" if self._reseeded else f"seed {episode.seed}"
        return (
            Step("abduce", (f"Episode {episode.id}: its inputs, {seed} and {len(episode.calls)} recorded calls.",)),
            Step("act", (f"Set {self._question.change_text}.",)),
            Step("predict", (f"Ran {episode.pipeline} again, with {sum(first.live.values())} live calls.",)),
            Step("check", (checked.get(self.reproduced, f"It was not reproduced: {first.mismatch}."),)),
        )

    def __repr__(self) -> str:
        return f"Replay({self.episode.id!r}, exact={self.exact}, {self.answer!r})"


def replay(pipeline: Pipeline, episode: Episode | str | int, change: Mapping[str, Any], **options: Any) -> Replay:
    """Run one episode again with `change`, after confirming that the unchanged replay reproduces it.

    The options are those of `replay_each`.
    """
    return replay_each(pipeline, [episode], change, **options)[0]


def replay_each(
    pipeline: Pipeline,
    episodes: Iterable[Episode | str | int] | None,
    change: Mapping[str, Any],
    *,
    repeats: int = REPEATS,
    reseed: bool = False,
    executor: Executor | None = None,
    timeout: float | None = None,
    resume: bool = True,
) -> list[Replay]:
    """Replay many episodes with the same change. One that fails is recorded as failed, and the rest finish.

    Args:
        pipeline: The decorated function.
        episodes: Episodes or their ids, or `None` for all of the pipeline's.
        change: The new value of a setting, an input or a choice.
        repeats: How many times to replay an episode that turns out to be random.
        reseed: Whether to give each repeat a new seed, and so ask about the inputs and not the very run.
        executor: Where to run: a process pool, or a Dask client's `get_executor()`.
        timeout: The seconds that one replay may take, with its check of the record.
        resume: Whether to reuse replays that the ledger already holds for this change and this code.
    """
    if not isinstance(pipeline, Pipeline):
        raise QueryError(f"only a function decorated with @pipeline can be replayed, not {pipeline!r}")
    if repeats < 1 or (timeout is not None and not timeout > 0):
        raise QueryError(f"repeats and timeout must be positive, not {repeats} and {timeout}")
    if executor is not None and not hasattr(executor, "submit"):
        raise QueryError(f"an executor has a `submit` method, as ProcessPoolExecutor(4) does; {executor!r} has none")
    ledger = pipeline.ledger
    if isinstance(episodes, str | int | Episode):
        episodes = [episodes]
    chosen = ledger.iter_episodes(pipeline.name) if episodes is None else map(ledger.episode, episodes)
    questions = [_question(pipeline, episode, change, reseed) for episode in chosen]
    batch = _Batch(ledger, pipeline, pipeline.code_version, executor, timeout, resume)
    trials = [[trial] for trial in batch.run([TrialJob(pipeline, question, 0, reseed) for question in questions])]
    again = [
        (index, draw)
        for index, (first,) in enumerate(trials)
        if (first.random or reseed) and first.ends and not first.unobserved
        for draw in range(1, repeats)
    ]
    repeated = batch.run([TrialJob(pipeline, questions[index], draw, reseed) for index, draw in again])
    for (index, _), trial in zip(again, repeated, strict=True):
        trials[index].append(trial)
    return [
        Replay(question, tuple(found), _model_changed(pipeline, question.episode), reseed)
        for question, found in zip(questions, trials, strict=True)
    ]


def _question(pipeline: Pipeline, episode: Episode, change: Mapping[str, Any], reseed: bool) -> Question:
    if episode.pipeline != pipeline.name:
        raise QueryError(f"episode {episode.id} is a run of {episode.pipeline}, not of {pipeline.name}")
    if reseed and episode.seed is None:
        raise QueryError(f"episode {episode.id} used no seed, so it cannot be given a new one")
    return Question.of(episode, change, also=pipeline.signature.parameters)


def _model_changed(pipeline: Pipeline, episode: Episode) -> bool:
    return pipeline._model_ids(episode.frozen_config) != {"model": episode.model, "provider": episode.provider}


@dataclass(frozen=True)
class _Batch:
    ledger: Ledger
    pipeline: Pipeline
    version: str
    executor: Executor | None
    timeout: float | None
    resume: bool

    def run(self, jobs: Sequence[TrialJob]) -> list[Trial]:
        """Each trial is entered as it finishes, so an interrupted batch loses only those that were running."""
        chain, keys = self.ledger.chain, [self._key(job) for job in jobs]
        stored = {index: chain.find("replay", key) for index, key in enumerate(keys) if self.resume}
        trials = {index: Trial(**entry.content["trial"]) for index, entry in stored.items() if entry is not None}
        to_do = [index for index in range(len(jobs)) if index not in trials]
        finished = run_jobs([jobs[index] for index in to_do], self.executor, self.timeout)
        for place, result in track(finished, "Replaying", len(to_do)) if to_do else ():
            index, trial = to_do[place], Trial(error=result.reason) if isinstance(result, Failure) else result
            question = jobs[index].question
            body = json.dumps({"change": question.change, "draw": jobs[index].draw, "trial": asdict(trial)})
            reusable = trial.error is None and trial.mismatch is None and trial.code_version == self.version
            if not (reusable and chain.append("replay", keys[index], body, question.episode.id)):
                chain.append("replay", new_id("replay"), body, question.episode.id)
            trials[index] = trial
        return [trials[index] for index in range(len(jobs))]

    def _key(self, job: TrialJob) -> str:
        declared = self.pipeline._declared
        ours = [self.version, declared.metric_name, declared.model, declared.provider]
        ours += [str(declared.stochastic), declared.unobserved]
        return digest([job.question.episode.id, sorted(job.question.change.items()), job.draw, job.reseed, *ours])

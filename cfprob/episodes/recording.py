"""The decorator that records a pipeline's runs, and the way in for runs that were logged elsewhere."""

from __future__ import annotations

import copy
import inspect
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from cfprob.episodes.episode import UNBOUNDED, Episode
from cfprob.episodes.ledger import Ledger
from cfprob.episodes.ledger.book import Place, as_ledger
from cfprob.episodes.ledger.chain import new_id
from cfprob.episodes.ledger.claim import one_of
from cfprob.episodes.snapshot import digest, freeze_each
from cfprob.episodes.tape import Tape, current_tape, fresh_seed, using_tape
from cfprob.episodes.versions import code_version
from cfprob.errors import DataError, ModelError, did_you_mean
from cfprob.findings import Interval

__all__ = ["Effect", "Pipeline", "error_text", "log_episode", "pipeline"]

Effect = Literal["increasing", "decreasing", "additive"]


def pipeline(
    ledger: Place | None = None,
    *,
    metric: str | Callable[[Any], float] = "outcome",
    outcome_range: Interval = UNBOUNDED,
    name: str | None = None,
    settings: Iterable[str] | None = None,
    version: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    stochastic: bool = False,
    unobserved: Effect | None = None,
) -> Callable[[Callable[..., Any]], Pipeline]:
    """Record every call of a function as an episode that can be replayed.

    A parameter named `seed` is the run's seed, and is given a fresh one when it is `None`.

    Args:
        ledger: Where episodes go: a `Ledger`, or a path or URL that is opened on first use.
        metric: The outcome's name. The function returns that number, or a mapping or object that holds it. Or a
            function that computes the outcome from what is returned.
        outcome_range: The lowest and highest that the outcome can be.
        name: The pipeline's name; by default the function's.
        settings: The parameters that are configuration, where the rest are inputs. By default, those that are
            keyword-only or have a default.
        version: Your own label for the code, such as a commit. It is kept beside a digest of the code itself.
        model: The id of the model in use; by default the setting of that name.
        provider: The id of its provider; by default the setting of that name.
        stochastic: Whether the function has randomness that its seed does not hold.
        unobserved: How the outcome depends on observations that a run did not make, which allows tight bounds over
            many of them: it is `increasing` or `decreasing` in each, or `additive`, a sum with one term for each.
    """
    if callable(ledger):
        raise ModelError('pipeline needs its brackets, as in @pipeline("runs.db")')
    if unobserved is not None:
        one_of(unobserved, Effect, "unobserved")
    declared = Declaration(metric, _checked_range(outcome_range), version, model, provider, stochastic, unobserved)
    return partial(Pipeline, ledger=ledger, name=name, settings=settings, declared=declared)


@dataclass(frozen=True)
class Declaration:
    """What a pipeline's owner said about it. The fields are the arguments of `pipeline`."""

    metric: str | Callable[[Any], float]
    outcome_range: Interval
    version: str | None
    model: str | None
    provider: str | None
    stochastic: bool
    unobserved: Effect | None

    @property
    def metric_name(self) -> str:
        name = self.metric if isinstance(self.metric, str) else getattr(self.metric, "__name__", "<lambda>")
        return "outcome" if name == "<lambda>" else name

    def outcome_of(self, result: Any) -> float | bool:
        if callable(self.metric):
            result = self.metric(result)
        elif hasattr(result, "keys"):
            if self.metric not in result:
                raise DataError(f"the run returned no {self.metric!r}{did_you_mean(self.metric, result.keys())}")
            result = result[self.metric]
        elif not isinstance(result, Real | np.generic):
            result = getattr(result, self.metric, result)
        return _checked_outcome(result, self.metric_name, self.outcome_range)


@dataclass
class _Run:
    arguments: inspect.BoundArguments
    result: Any = None
    episode: Episode | None = None


class Pipeline:
    """A function whose calls are recorded. Make one with the `pipeline` decorator, and call it as before.

    Attributes:
        name: The name under which its episodes are stored.
        function: The function itself, whose calls are not recorded.
        signature: That function's signature.
        settings: The names of the parameters that are configuration.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        ledger: Place | None,
        name: str | None,
        settings: Iterable[str] | None,
        declared: Declaration,
    ) -> None:
        update_wrapper(self, function)
        self.function, self._declared = function, declared
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self.signature = inspect.signature(function)
        if "self" in self.signature.parameters:
            raise ModelError(f"{self.name} is a method; record a bound one, as in pipeline(ledger)(agent.{self.name})")
        self.settings = _settings_of(self.name, self.signature, settings)
        # Whatever a `**` parameter gathers is a setting.
        gathering = (one.name for one in self.signature.parameters.values() if one.kind is one.VAR_KEYWORD)
        self._keywords = next(gathering, "")
        self._place = ledger
        self._episode_id: str | None = None

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if current_tape() is not None:
            return self.function(*arguments, **options)  # A pipeline inside another is one of its steps.
        return self._run(arguments, options, wanted="result")

    def record(self, /, *arguments: Any, **options: Any) -> Any:
        """Call the pipeline, and return the `Episode` in place of the result."""
        return self._run(arguments, options, wanted="episode")

    def using(self, ledger: Place | None = None, *, episode_id: str | int | None = None) -> Pipeline:
        """The same pipeline on another ledger, or with your own id for its next run."""
        other = copy.copy(self)
        other._place = self._place if ledger is None else ledger
        other._episode_id = None if episode_id is None else str(episode_id)
        return other

    @property
    def ledger(self) -> Ledger:
        """The ledger that holds its episodes."""
        if self._place is None:
            raise ModelError(f"{self.name} has no ledger; name one in @pipeline(...) or with .using(...)")
        self._place = as_ledger(self._place)
        return self._place

    @property
    def code_version(self) -> str:
        """A digest of the code as it is now."""
        metric = [self._declared.metric] if callable(self._declared.metric) else []
        return code_version(self.function, *metric, label=self._declared.version)

    def _model_ids(self, config: Mapping[str, Any]) -> dict[str, Any]:
        named = {name: config.get(name) if isinstance(config.get(name), str) else None for name in _MODEL_IDS}
        return {name: getattr(self._declared, name) or named[name] for name in _MODEL_IDS}

    def _run(self, arguments: tuple[Any, ...], options: dict[str, Any], wanted: str) -> Any:
        run = _Run(self.signature.bind(*arguments, **options))
        if inspect.iscoroutinefunction(self.function):
            return self._run_async(run, wanted)
        with self._recording(run):
            run.result = self.function(*run.arguments.args, **run.arguments.kwargs)
        return getattr(run, wanted)

    async def _run_async(self, run: _Run, wanted: str) -> Any:
        with self._recording(run):
            run.result = await self.function(*run.arguments.args, **run.arguments.kwargs)
        return getattr(run, wanted)

    @contextmanager
    def _recording(self, run: _Run) -> Iterator[None]:
        run.arguments.apply_defaults()
        given = run.arguments.arguments
        if "seed" in given and given["seed"] is None:
            given["seed"] = fresh_seed()
        seed = _checked_seed(given.get(self._keywords, {}).get("seed", given.get("seed")))
        # The snapshot comes first, since the function may change its arguments.
        config = freeze_each({**{name: given[name] for name in self.settings}, **given.get(self._keywords, {})})
        others = (*self.settings, self._keywords, "seed")
        inputs = freeze_each({name: value for name, value in given.items() if name not in others})
        ledger, version, tape = self.ledger, self.code_version, Tape(seed, digest(inputs))
        if self._episode_id is not None and ledger.chain.has("episode", self._episode_id):
            raise DataError(f"{ledger} already has the episode {self._episode_id!r}")
        start = time.perf_counter()

        def store(outcome: float | bool | None, error: str | None) -> Episode:
            binary = isinstance(outcome, bool)
            episode = Episode(
                id=self._episode_id or new_id("ep"),
                pipeline=self.name,
                metric=self._declared.metric_name,
                outcome=outcome,
                outcome_range=(0, 1) if binary else self._declared.outcome_range,
                binary=binary,
                measures=measures_of(run.result),
                error=error,
                seed=tape.seed,
                stochastic=self._declared.stochastic,
                code_version=version,
                frozen_config=config,
                inputs_digest=tape.inputs_digest,
                calls=tuple(tape.calls),
                untracked=dict(tape.untracked),
                choices=tuple(tape.choices),
                seconds=time.perf_counter() - start,
                **self._model_ids(config),
            )
            return ledger._store(episode._with_inputs(lambda: inputs))

        try:
            with using_tape(tape):
                yield
                outcome = self._declared.outcome_of(run.result)
        except Exception as error:
            store(None, error_text(error))
            raise
        run.episode = store(outcome, None)

    def __repr__(self) -> str:
        return f"<pipeline {self.name}{self.signature}>"


_MODEL_IDS = ("model", "provider")


def log_episode(
    ledger: Place,
    pipeline: str,
    outcome: float,
    *,
    config: Mapping[str, Any],
    inputs: Mapping[str, Any] | None = None,
    seed: int | None = None,
    metric: str = "outcome",
    outcome_range: Interval = UNBOUNDED,
    measures: Mapping[str, Any] | None = None,
    code_version: str | None = None,
    id: str | int | None = None,
) -> Episode:
    """Enter a run that was made elsewhere, so that it can be compared and asked about.

    `inputs` may be just a name or digest of them. With none, the run matches no other on its inputs; with no `seed`,
    it matches no other on its seed. The other arguments are the fields of `Episode`.
    """
    id = new_id("ep") if id is None else str(id)
    value = _checked_outcome(outcome, metric, _checked_range(outcome_range))
    frozen = freeze_each({"unrecorded inputs of": id} if inputs is None else inputs)
    episode = Episode(
        id=id,
        pipeline=pipeline,
        metric=metric,
        outcome=value,
        outcome_range=(0, 1) if isinstance(value, bool) else outcome_range,
        binary=isinstance(value, bool),
        measures=measures_of(measures),
        seed=_checked_seed(seed),
        stochastic=seed is None,
        code_version=code_version,
        frozen_config=freeze_each(config),
        inputs_digest=digest(frozen),
    )
    return as_ledger(ledger)._store(episode._with_inputs(lambda: frozen))


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def measures_of(result: Any) -> dict[str, Any]:
    """The single numbers and labels in a run's result."""
    items = result.items() if hasattr(result, "items") else getattr(result, "__dict__", {}).items()
    plain = {str(name): value.item() if isinstance(value, np.generic) else value for name, value in items}
    return {
        name: value
        for name, value in plain.items()
        if type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value))
    }


def _settings_of(name: str, signature: inspect.Signature, named: Iterable[str] | None) -> tuple[str, ...]:
    parameters = signature.parameters
    if named is None:
        optional = (one for one in parameters.values() if one.default is not one.empty or one.kind is one.KEYWORD_ONLY)
        named = [parameter.name for parameter in optional]
    settings = (named,) if isinstance(named, str) else tuple(named)
    for setting in settings:
        if setting not in parameters:
            raise ModelError(f"{name} has no parameter {setting!r}{did_you_mean(setting, parameters)}")
    return tuple(setting for setting in settings if setting != "seed")


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not isinstance(seed, Integral):
        raise DataError(f"a seed must be an integer, not {seed!r}")
    return None if seed is None else int(seed)


def _checked_range(ends: Interval) -> Interval:
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ModelError(f"outcome_range is (lowest, highest), not {ends!r}")
    return float(ends[0]), float(ends[1])


def _checked_outcome(value: Any, metric: str, allowed: Interval) -> float | bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if getattr(value, "ndim", 0) or not hasattr(value, "__float__") or not math.isfinite(value):
        shown = value if isinstance(value, float) else f"a {type(value).__name__}"
        raise DataError(f"the outcome {metric!r} must be a finite number, not {shown}; see `metric=`")
    if not allowed[0] <= float(value) <= allowed[1]:
        raise DataError(f"the outcome {metric!r} is {float(value):g}, which is outside its range {allowed}")
    return float(value)

"""The episode: one real run, with all that is needed to run it again."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict

from cfprob.episodes.snapshot import digest, thaw_each
from cfprob.findings import Interval

__all__ = ["EPISODE_FORMAT", "UNBOUNDED", "Call", "Choice", "Episode"]

EPISODE_FORMAT = 1
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Call:
    """One call to an outside service: its name, a digest of its arguments, and what it returned or raised."""

    service: str
    arguments: str
    result: Any = None
    raised: str | None = None


@dataclass(frozen=True)
class Choice:
    """One choice that a run made, with the chance that each option had."""

    name: str
    action: Any
    propensity: float
    options: tuple[Any, ...]
    probabilities: tuple[float, ...]
    context: dict[str, Any] = field(default_factory=dict)


class Episode(BaseModel):
    """One recorded run.

    Attributes:
        format: The version of the stored form.
        id: The run's id.
        pipeline: The name of the pipeline that ran.
        metric: The name of the outcome.
        outcome: Its value, or `None` if the run raised.
        outcome_range: The lowest and highest that it could be.
        binary: Whether the outcome is true or false.
        measures: The other numbers and labels that the run returned.
        error: What the run raised, if anything.
        seed: The seed of its randomness, if it used one.
        stochastic: Whether it has randomness that the seed does not hold.
        code_version: A digest of the code that ran, after the version that its owner gave.
        model: The id of the model that it used.
        provider: The id of that model's provider.
        frozen_config: The settings in their stored form.
        inputs_digest: The SHA-256 of the stored inputs, which runs on the same inputs share.
        calls: Its calls to outside services.
        untracked: Services that other threads called meanwhile, each with whether a replay may call it.
        choices: Its choices, with their propensities.
        seconds: How long it took.
        recorded_at: When it was entered in the ledger.
    """

    model_config = ConfigDict(frozen=True)

    format: int = EPISODE_FORMAT
    id: str
    pipeline: str
    metric: str
    outcome: float | None
    outcome_range: Interval = UNBOUNDED
    binary: bool = False
    measures: dict[str, Any] = {}
    error: str | None = None
    seed: int | None = None
    stochastic: bool = False
    code_version: str | None = None
    model: str | None = None
    provider: str | None = None
    frozen_config: dict[str, Any] = {}
    inputs_digest: str = digest({})
    calls: tuple[Call, ...] = ()
    untracked: dict[str, bool] = {}
    choices: tuple[Choice, ...] = ()
    seconds: float | None = None
    recorded_at: datetime | None = None
    _fetch_inputs: Callable[[], Mapping[str, Any]] | None = None

    def _with_inputs(self, fetch: Callable[[], Mapping[str, Any]]) -> Episode:
        """This episode, told where its frozen inputs are. They can be large, so they are fetched on first use."""
        self._fetch_inputs = fetch
        return self

    @cached_property
    def frozen_inputs(self) -> Mapping[str, Any]:
        """The inputs in their stored form."""
        return self._fetch_inputs() if self._fetch_inputs else {}

    @property
    def inputs(self) -> dict[str, Any]:
        """A fresh copy of the arguments that are not settings, as they were when the run began."""
        return thaw_each(self.frozen_inputs)

    @property
    def config(self) -> dict[str, Any]:
        """A fresh copy of the settings, as they were when the run began."""
        return thaw_each(self.frozen_config)

    @property
    def facts(self) -> dict[str, Any]:
        """Every single number or label that is known about the run, by name."""
        known = {**self.frozen_inputs, **self.frozen_config, **self.measures, self.metric: self.outcome}
        known = {**{choice.name: choice.action for choice in self.choices}, **known}
        return {name: value for name, value in known.items() if isinstance(value, int | float | str)}

    def _fields(self) -> dict[str, Any]:
        """Iterating over the model would also give the cached inputs, once they have been read."""
        return {name: getattr(self, name) for name in type(self).model_fields}

    def to_json(self) -> str:
        """The stored form. The inputs are stored apart, under their digest."""
        fields = {name: value for name, value in self._fields().items() if name != "recorded_at"}
        return json.dumps({**fields, "outcome_range": [str(end) for end in self.outcome_range]}, default=vars)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets the inputs themselves, since it may not reach the ledger.
        return _rebuild, (self._fields(), self.frozen_inputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        result = f"error={self.error!r}" if self.error else f"{self.metric}={self.outcome!r}"
        return f"Episode({self.id!r}, pipeline={self.pipeline!r}, {result})"

    __str__ = __repr__


def _rebuild(fields: dict[str, Any], frozen_inputs: Mapping[str, Any]) -> Episode:
    return Episode(**fields)._with_inputs(lambda: frozen_inputs)

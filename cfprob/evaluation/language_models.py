"""A language model as a solver. Inspect AI, which runs it, loads only when a run starts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cfprob.errors import QueryError, did_you_mean
from cfprob.evaluation.prompts import STRATEGIES
from cfprob.evaluation.suites import Suite

__all__ = ["LanguageModel"]


@dataclass(frozen=True)
class LanguageModel:
    """A solver that puts the words of each question to a language model, through Inspect AI.

    Attributes:
        model: Inspect's name for it, such as `openai/gpt-4o` or `hf/HuggingFaceTB/SmolLM2-135M-Instruct`, or a model
            from `inspect_ai.model.get_model`.
        strategy: `standard`, `causalcot`, `coin`, or `tools`, which lets it call cfprob.
        judge: A model that rates each reply's planning and execution from 1 to 5. It has no say in what is right.
        options: Passed to `inspect_ai.eval`, such as `max_tokens`, `temperature`, `model_args` and `log_dir`.
    """

    model: Any
    strategy: str = "standard"
    judge: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        strategy = re.sub(r"^tool(s|enabled)?$", "tools", re.sub(r"[-_ ]", "", str(self.strategy).casefold()))
        if strategy not in STRATEGIES:
            known = ", ".join(STRATEGIES)
            raise QueryError(f"no strategy {self.strategy!r} among {known}{did_you_mean(self.strategy, STRATEGIES)}")
        object.__setattr__(self, "strategy", strategy)

    def task(self, suite: Suite) -> Any:
        """The suite under this strategy and judge as an `inspect_ai.Task`, to run with Inspect's own commands."""
        from cfprob.evaluation.inspect_runs import inspect_task

        return inspect_task(self, suite, suite.items)

    def __str__(self) -> str:
        return f"{self.model} ({self.strategy})"

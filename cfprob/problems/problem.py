"""A question that has been turned into an ordinary model and query."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cfprob.findings import Deferred

if TYPE_CHECKING:
    from cfprob.answer import Answer
    from cfprob.model.scm import SCM

__all__ = ["Problem", "verdict"]


@dataclass(frozen=True)
class Problem:
    """A model and a query, which can be printed, edited and passed to `ask`.

    Attributes:
        model: What the text says about causes, as an `SCM`.
        query: The question and the observations, in the query language.
        assumptions: How the text was read, wherever that was not word for word.
        warnings: Readings that are worth a second look.
        assumption_laden: Whether a language model wrote the model.
    """

    model: SCM
    query: str
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    assumption_laden: bool = False

    def solve(self, **options: Any) -> Answer:
        """`ask(model, query, **options)`, with the reading's assumptions and the five steps of the derivation."""
        from cfprob.gate import ask
        from cfprob.problems.derivation import derive

        answer = ask(self.model, self.query, **options)
        return answer.replace(
            assumptions=(*self.assumptions, *answer.assumptions),
            warnings=(*self.warnings, *answer.warnings),
            assumption_laden=self.assumption_laden or answer.assumption_laden,
            steps=Deferred(derive, self, answer, options),
        )

    def explain(self) -> str:
        """Extraction, abduction, intervention, forward inference, and the check by backtracking."""
        return self.solve().explain()

    def __str__(self) -> str:
        return f"{str(self.model).rstrip()}\n\n{self.query}"


def verdict(answer: Answer) -> str | None:
    """`yes`, `no` or `undetermined`, or `None` if the question does not ask whether something occurs."""
    if answer.values is None or tuple(answer.range) != (0, 1) or not answer.values <= {0, 1}:
        return None
    return "undetermined" if len(answer.values) > 1 else "yes" if 1 in answer.values else "no"

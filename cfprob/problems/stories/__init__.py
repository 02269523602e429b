"""Causal stories in English."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cfprob.errors import ModelError, TooLarge
from cfprob.problems.problem import Problem
from cfprob.problems.stories.assembly import CyclicStory, assemble
from cfprob.problems.stories.grammar import read_statements
from cfprob.problems.stories.sentences import UnreadableStory, sentences_of

if TYPE_CHECKING:
    from cfprob.problems.endpoint import Endpoint

__all__ = ["CyclicStory", "UnreadableStory", "read_story"]

# About thirty pages. Anything longer was made by a program, which can write the model language instead.
LONGEST_STORY = 100_000


def read_story(text: str, llm: Endpoint | Mapping[str, Any] | str | None = None) -> Problem:
    """Turn a causal story that ends in a question into a model and a query.

    Args:
        text: Rules, priors, observations and one question, in plain English.
        llm: An OpenAI-compatible endpoint that writes the model and the query in place of the grammar: its URL, an
            `Endpoint`, or a mapping of `Endpoint`'s fields. Without it, nothing leaves the machine.

    Returns:
        The problem. Its answer's `values` are `{1}` for yes, `{0}` for no, and both where the story leaves it open.

    Raises:
        ModelError: A sentence cannot be read, or the causes go round in a circle.
        QueryError: The story has no question, or more than one.

    Example:
        >>> print(read_story("Rain or a sprinkler causes wet grass. Would the grass be wet if it had rained?").query)
        E(`wet grass`[Rain=1])
    """
    if not isinstance(text, str):
        raise ModelError(f"a story is text, not {type(text).__name__}")
    if len(text) > LONGEST_STORY:
        raise TooLarge(f"the story has {len(text):,} characters, and the limit is {LONGEST_STORY:,}")
    if not text.strip():
        raise ModelError("the story is empty")
    if llm is not None:
        from cfprob.problems.formulation import formulate

        return formulate(text, llm)
    return assemble(list(read_statements(sentences_of(text))))

"""Counterfactual questions about Python functions with hidden inputs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cfprob.problems.programs.outcomes import ProgramAnswer
from cfprob.problems.programs.problem import ProgramProblem
from cfprob.problems.programs.reading import build_problem

__all__ = ["ProgramAnswer", "ProgramProblem", "read_program"]

Observation = tuple[Mapping[str, Any], Any]


def read_program(
    program: str | Callable[..., Any],
    hidden: Mapping[str, Any] | None = None,
    *,
    observed: Observation | Iterable[Observation] | None = None,
    changed: Mapping[str, Any] | None = None,
    function: str | None = None,
) -> ProgramProblem:
    """Read a function with hidden inputs, the calls that were seen, and the call to imagine.

    Args:
        program: Text that holds the function, with or without the calls in prose. It runs only in a sandbox.
            Or a Python callable, which is trusted.
        hidden: For each hidden input, a range, a collection, a mapping from values to probabilities, text such as
            `"1..1000"`, or one value that reveals it. The function's own `random` calls need no entry.
        observed: Pairs of a call's known inputs and its output, or the class of the exception that it raised.
        changed: The inputs that differ in the imagined call.
        function: Which function is meant, if the text has several that could be.

    Returns:
        The problem. Its answer's `values` are the outputs that the imagined call could have returned.

    Raises:
        ModelError: The code cannot be read or is not allowed, or a hidden input has no range.
        QueryError: The calls cannot be read, or do not fit the function.

    Example:
        >>> problem = read_program(lambda x, r: x * r % 4, {"r": range(8)}, observed=({"x": 2}, 2), changed={"x": 3})
        >>> sorted(problem.solve().values)
        [1, 3]
    """
    return build_problem(program, hidden, observed, changed, function)

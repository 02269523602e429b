"""Putting a suite's questions to a solver."""

import asyncio
import inspect
import math
import os
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cfprob.errors import QueryError, did_you_mean
from cfprob.evaluation.answer_files import Keep, read_answers, resuming
from cfprob.evaluation.items import Item, Question
from cfprob.evaluation.language_models import LanguageModel
from cfprob.evaluation.replies import Reply, as_reply
from cfprob.evaluation.reports import Report, report_on
from cfprob.evaluation.solvers import SOLVERS, Solver
from cfprob.evaluation.suites import Suite, generate_suite, load_suite, suite_name
from cfprob.files.reading import FilePath
from cfprob.progress import track

__all__ = ["AnySolver", "evaluate", "is_file_name"]

DEFAULT_TIMEOUT = 300.0
# Python cannot stop a thread, so each hung call goes on using the machine until the process ends.
MOST_HUNG_CALLS = 3
SUFFIXES = (".json", ".jsonl", ".csv")

AnySolver = str | os.PathLike[str] | Solver | LanguageModel


def evaluate(
    suite: Suite | FilePath,
    solver: AnySolver = "cfprob",
    *,
    seed: int | None = None,
    resume: FilePath | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Report:
    """Put every question of a suite to a solver, and score the replies.

    Args:
        suite: A `Suite`, the name of one, or the path of an exported one.
        solver: `cfprob`, `interventional`, `midpoint`, `abstainer` or `random`; a `LanguageModel`; the path of an
            answers file; or a function of a `Question`, which returns a number, a pair of bounds, `None` to abstain,
            a set of outputs, `True` or `False`, text that ends in an `ANSWER:` line, or an `Answer`. The function
            may be `async`.
        seed: For a suite given by name. The default is 0.
        resume: A file that gets each reply as it comes. A rerun asks only what is not answered there.
        timeout: Seconds allowed for each item. With `None`, a function runs unlimited in the caller's thread.

    Returns:
        The report. An item on which the solver raises or hangs is counted apart, and the others are kept.

    >>> evaluate("t3", lambda question: 0.5).figures["fabrication_rate"].value
    1.0
    """
    if timeout is not None and not 0 < timeout < math.inf:
        raise QueryError(f"the timeout must be a number of seconds above 0, not {timeout}")
    if isinstance(solver, str) and solver.casefold() in SOLVERS:
        name, solver = solver.casefold(), SOLVERS[solver.casefold()]
    elif isinstance(solver, LanguageModel):
        name = str(solver)
    elif callable(solver):
        name = getattr(solver, "__name__", type(solver).__name__)
    elif is_file_name(solver):
        suite = _suite(suite, seed)
        return report_on(suite, Path(solver).name, *read_answers(solver, suite))
    else:
        known = ", ".join(SOLVERS)
        raise QueryError(f"no solver {solver!r} among {known}, and no such file{did_you_mean(solver, SOLVERS)}")

    suite = _suite(suite, seed)
    with resuming(resume, suite, name) as (replies, keep):
        pending = [item for item in suite if item.question.id not in replies]
        if not isinstance(solver, LanguageModel):
            _call_on_each(solver, pending, keep, timeout, f"Answering {suite.name}")
        elif pending:
            from cfprob.evaluation.inspect_runs import answer_with_model

            answer_with_model(solver, suite, pending, keep, timeout)
    return report_on(suite, name, replies)


def is_file_name(name: object) -> bool:
    return isinstance(name, os.PathLike) or (
        isinstance(name, str) and (os.path.isfile(name) or name.endswith(SUFFIXES))
    )


def _suite(suite: Suite | FilePath, seed: int | None) -> Suite:
    if not isinstance(suite, Suite):
        if (isinstance(suite, str) and suite_name(suite)) or not is_file_name(suite):
            return generate_suite(str(suite), 0 if seed is None else seed)
        suite = load_suite(suite)
    if seed not in (None, suite.seed):
        raise QueryError(f"this suite was made with seed {suite.seed}, not {seed}; leave the seed out")
    return suite


def _call_on_each(solver: Solver, items: Sequence[Item], keep: Keep, timeout: float | None, task: str) -> None:
    abandoned: list[threading.Thread] = []
    for item in track(items, task):
        if sum(thread.is_alive() for thread in abandoned) >= MOST_HUNG_CALLS:
            reply = Reply("missing", text=f"not asked, because {MOST_HUNG_CALLS} calls were still hanging")
        elif timeout is None:
            reply = _call(solver, item.question)
        else:
            reply = _call_in_time(solver, item.question, timeout, abandoned)
        keep(item.question.id, reply)


def _call(solver: Solver, question: Question) -> Reply:
    try:
        result = solver(question)
        return as_reply(_awaited(result) if inspect.iscoroutine(result) else result, question.kind)
    except (Exception, SystemExit) as error:
        return Reply("error", text=f"{type(error).__name__}: {error}")


def _awaited(coroutine: Coroutine[Any, Any, object]) -> object:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # This thread already runs an event loop, as a notebook's does.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)


def _call_in_time(solver: Solver, question: Question, timeout: float, abandoned: list[threading.Thread]) -> Reply:
    results: list[Reply | BaseException] = []

    def call() -> None:
        try:
            results.append(_call(solver, question))
        except BaseException as interruption:
            results.append(interruption)

    # An executor would wait for a hung call when the process exits. A daemon thread does not.
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(timeout)
    if not results:
        abandoned.append(thread)
        return Reply("timeout", text=f"no reply within {timeout:g} s")
    if isinstance(results[0], BaseException):
        raise results[0]
    return results[0]

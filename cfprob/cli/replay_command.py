"""`cfprob replay`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import pandas as pd
import typer

from cfprob.cli.executors import Cluster, Workers, executor_for
from cfprob.cli.pipelines import load_pipeline
from cfprob.cli.settings import split_setting, unquoted
from cfprob.episodes.ledger import Ledger
from cfprob.episodes.ledger.claim import Trigger, one_of
from cfprob.episodes.replays import REPEATS, Replay, replay_each
from cfprob.errors import DataError, QueryError
from cfprob.files.writing import csv_text, json_text

__all__ = ["app"]

app = typer.Typer(add_completion=False)

_WORDS = {"true": True, "false": False, "none": None, "null": None}


@app.command()
def replay_episodes(
    pipeline: Annotated[str, typer.Argument(help="The decorated function, as file.py:name or module:name.")],
    change: Annotated[list[str], typer.Option("--set", metavar="NAME=VALUE", help="The change. Repeatable.")],
    episodes: Annotated[list[str] | None, typer.Argument(help="Episode ids; by default all of the pipeline's.")] = None,
    ledger: Annotated[str | None, typer.Option(metavar="PATH|URL", help="By default the pipeline's own.")] = None,
    repeats: Annotated[int, typer.Option(metavar="K", help="How often to replay a stochastic run.")] = REPEATS,
    reseed: Annotated[bool, typer.Option("--reseed", help="Give each repeat a new seed.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="When a replay counts as hung.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run again what the ledger already holds.")] = False,
    record: Annotated[str | None, typer.Option(metavar="TRIGGER", help="Register each answer as a claim.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Run recorded episodes again with one thing changed. One episode prints its answer, and several print CSV."""
    episodes = list(dict.fromkeys(episodes or ()))  # An id given twice must not be registered twice.
    trigger = record and one_of(record, Trigger, "--record")
    # What the pipeline prints is not part of the result.
    with redirect_stdout(sys.stderr):
        function = load_pipeline(pipeline)
        if ledger is not None:
            function = function.using(Ledger(ledger, create=False))
        book = function.ledger
        runs = list(map(book.episode, episodes) if episodes else book.iter_episodes(function.name))
        if not runs:
            raise DataError(f"{book} has no episode of {function.name!r}")
        settings = _change(change, {**runs[0].facts, **runs[0].frozen_config})
        options: dict[str, Any] = {"repeats": repeats, "reseed": reseed, "timeout": timeout, "resume": not fresh}
        with executor_for(workers, cluster) as executor:
            reruns = replay_each(function, runs, settings, executor=executor, **options)
    claims = [book.record(rerun.answer, trigger).id for rerun in reruns] if trigger else []
    if len(episodes) == 1:
        print(reruns[0].answer.to_json() if as_json else reruns[0].answer)
        if claims:
            print(f"Registered as {claims[0]}", file=sys.stderr if as_json else sys.stdout)
        return
    table = pd.DataFrame(map(_row, reruns)).assign(**{"claim": claims} if claims else {})
    print(json_text(table) if as_json else csv_text(table), end="")


def _row(rerun: Replay) -> dict[str, Any]:
    answer = rerun.answer
    return {
        "episode": rerun.episode.id,
        "factual": rerun.episode.outcome,
        "status": answer.status,
        "point": answer.point,
        "lower": answer.bounds[0],
        "upper": answer.bounds[1],
        "exact": rerun.exact,
        "note": " ".join(answer.warnings),
    }


def _change(texts: list[str], recorded: dict[str, Any]) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for text in texts:
        name, value = split_setting(text, "--set takes NAME=VALUE, once for each setting", change)
        change[name] = _value(name, value, recorded.get(name))
    return change


def _value(name: str, text: str, recorded: Any) -> Any:
    """Text where the setting held text, and otherwise a number, a truth value or JSON."""
    if (label := unquoted(text)) is not None:
        return label
    if isinstance(recorded, str):
        return text
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    for read in (int, float, json.loads):
        try:
            return read(text)
        except (ValueError, RecursionError):
            continue
    if recorded is None:
        return text
    raise QueryError(f"{name} was {recorded!r}, and {text!r} is no value of that kind; put it in quotes if it is text")

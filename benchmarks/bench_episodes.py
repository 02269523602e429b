"""The cost of recording a claim, how scoring grows with the ledger, and replays on two workers."""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.measuring import Figure, best_times
from cfprob.answer import Answer
from cfprob.cli.executors import executor_for
from cfprob.episodes import Ledger, pipeline, replay_each
from cfprob.episodes.ledger.chain import GENESIS, seal

INSERTS = 300
REPLAYS = 16
REPLAY_SECONDS = 0.1


def example_answer(route="scm"):
    return Answer(
        query="P(y[x=0]=0 | x=1, y=1)",
        status="identified",
        bounds=(0.65, 0.65),
        range=(0, 1),
        method="exact",
        route=route,
        intervention=("x=0",),
        evidence_used={"x": 1, "y": 1},
        causal_paths=(("x", "y"),),
    )


def recording(folder):
    answer = example_answer()
    with Ledger(folder / "claims.db") as ledger, closing(sqlite3.connect(folder / "bare.db")) as bare:
        text = ledger.record(answer).model_dump_json()
        bare.execute("CREATE TABLE claims (id INTEGER PRIMARY KEY, body TEXT)")

        def insert():
            for _ in range(INSERTS):
                bare.execute("INSERT INTO claims (body) VALUES (?)", (text,))
                bare.commit()

        ours, peer = best_times(lambda: [ledger.record(answer) for _ in range(INSERTS)], insert, repeats=7)
    per_claim = 1000 / INSERTS
    return Figure("Recording a claim", "a bare committed SQLite insert", ours * per_claim, peer * per_claim, 3, "ms")


def ledger_of(path, claims):
    """A valid ledger of resolved claims, written in one transaction, since a million commits would take an hour."""
    with Ledger(":memory:") as small:
        for route, observed in (("scm", 1), ("logged_ab", 0), ("replay", 1)):
            small.resolve(small.record(example_answer(route)).id, observed, "replay")
        patterns = list(small.chain.read())

    def rows():
        previous = GENESIS
        for index in range(2 * claims):
            pattern, key = patterns[index % len(patterns)], f"cf-{index // 2:018x}"
            body = pattern.body.replace(pattern.key, key)
            fields = (index + 1, pattern.kind, key, pattern.topic, pattern.recorded_at, 0, body, previous)
            yield (*fields, previous := seal(*fields))

    ledger = Ledger(path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("INSERT INTO ledger_entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows())
    return ledger


def scoring(folder):
    with ledger_of(folder / "large.db", 1_000_000) as large, ledger_of(folder / "small.db", 100_000) as small:
        # Ten passes over the small ledger last as long as one over the large, so a busy spell slows both alike.
        ours, ten_passes = best_times(large.scores, lambda: [small.scores() for _ in range(10)], repeats=2)
        assert large.scores()["resolved"].sum() == 1_000_000
    return Figure("Scoring 1,000,000 claims", "scoring 100,000", ours, ten_passes / 10, 12)


@pipeline()
def busy(case, scale=1.0, computing=True):
    """Takes 100 ms of processor time, or waits that long as a call to a service would."""
    if computing:
        end = time.thread_time() + REPLAY_SECONDS
        while time.thread_time() < end:
            np.sqrt(np.arange(100.0))
    else:
        time.sleep(REPLAY_SECONDS)
    return case * scale


def replaying(folder, computing):
    work = busy.using(folder / f"replays-{computing}.db")
    episodes = [work.record(case, computing=computing) for case in range(REPLAYS)]

    def on(executor):
        return lambda: replay_each(work, episodes, {"scale": 2}, executor=executor, resume=False)

    # The best of two leaves out the first turn, in which the workers start.
    with executor_for(workers=2) as two, executor_for(workers=1) as one:
        ours, peer = best_times(on(two), on(one), repeats=2)
    kind = "computing" if computing else "waiting"
    return Figure(f"{REPLAYS} replays of 100 ms of {kind}, on two workers", "one worker", ours, peer, 1 / 1.7)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield recording(folder)
        yield replaying(folder, computing=True)
        yield replaying(folder, computing=False)
        yield scoring(folder)

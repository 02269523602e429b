import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cfprob.cli.executors import executor_for
from cfprob.episodes import jobs, pipeline, replay_each


def troubled(ledger, folder):
    """A pipeline whose changed run of case N meets the trouble named in the file N, and notes that it ran."""

    @pipeline(ledger)
    def work(case, scale=1.0, seed=None):
        plan = Path(folder, str(case))
        if scale != 1:
            Path(folder, f"ran-{case}").touch()
            trouble = plan.read_text() if plan.exists() else None
            if trouble == "raise":
                raise ValueError("bad case")
            while trouble == "hang":
                time.sleep(0.01)
            if trouble == "hang in C":
                re.match(r"(a+)+b", "a" * 60)
            if trouble == "die once":
                plan.unlink()
            if trouble in ("die", "die once"):
                os._exit(1)
        return scale * np.random.default_rng(seed).normal()

    return work, [work.record(case, seed=case) for case in range(6)]


EXPECTED = [2 * np.random.default_rng(seed).normal() for seed in range(6)]


def points(reruns):
    return [rerun.answer.point for rerun in reruns]


def forked(workers):
    return ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("fork"))


@pytest.mark.parametrize("pool", [executor_for, lambda: ThreadPoolExecutor(2), lambda: forked(2)])
def test_a_failed_or_hung_replay_is_recorded_and_a_rerun_resumes(ledger, tmp_path, pool):
    work, episodes = troubled(ledger, str(tmp_path))
    (tmp_path / "1").write_text("raise")
    (tmp_path / "4").write_text("hang")
    with pool() as executor:
        first = replay_each(work, episodes, {"scale": 2}, executor=executor, timeout=1.5)
        assert points(first) == [None if case in (1, 4) else EXPECTED[case] for case in range(6)]
        assert (first[1].failures, first[4].failures) == (("ValueError: bad case",), ("it did not finish in 1.5 s",))
        errors = [entry.content["trial"]["error"] for entry in ledger.chain.read("replay")]
        assert (len(errors), errors.count(None)) == (6, 4)
        for file in tmp_path.iterdir():
            file.unlink()
        assert points(replay_each(work, episodes, {"scale": 2}, executor=executor)) == EXPECTED
    assert sorted(file.name for file in tmp_path.iterdir()) == ["ran-1", "ran-4"]


def test_a_replay_that_kills_its_process_fails_alone(ledger, tmp_path):
    work, episodes = troubled(ledger, str(tmp_path))
    (tmp_path / "0").write_text("die")
    with forked(2) as executor:
        reruns = replay_each(work, episodes, {"scale": 2}, executor=executor)
    assert points(reruns) == [None, *EXPECTED[1:]]
    assert "process died" in reruns[0].failures[0]


def test_a_worker_that_hangs_in_compiled_code_is_ended(ledger, tmp_path, monkeypatch):
    work, episodes = troubled(ledger, str(tmp_path))
    (tmp_path / "0").write_text("hang in C")
    monkeypatch.setattr(jobs, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(multiprocessing, "get_context", lambda _, get=multiprocessing.get_context: get("fork"))
    with forked(1) as executor:
        reruns = replay_each(work, episodes[:2], {"scale": 2}, executor=executor, timeout=0.8)
    assert points(reruns) == [None, EXPECTED[1]]


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(ledger, tmp_path):
    distributed = pytest.importorskip("distributed")
    work, episodes = troubled(ledger, str(tmp_path))
    (tmp_path / "2").write_text("die once")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options, local_directory=str(tmp_path / "dask")) as cluster,
        executor_for(cluster=cluster.scheduler_address) as executor,
    ):
        before = set(cluster.scheduler.workers)
        assert points(replay_each(work, episodes, {"scale": 2}, executor=executor)) == EXPECTED
        assert len(before) == 2
        assert len(before & set(cluster.scheduler.workers)) == 1

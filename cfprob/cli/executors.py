"""The `--workers` and `--cluster` options, and the executor that they stand for."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Annotated

import typer

from cfprob.errors import QueryError
from cfprob.extras import import_extra

__all__ = ["Cluster", "Workers", "executor_for"]

# Long enough for a scheduler that is still starting, short enough that a mistyped address is soon reported.
CONNECT_SECONDS = 10

Workers = Annotated[int | None, typer.Option(metavar="N", help="Run on this many local processes.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")]


@contextmanager
def executor_for(workers: int | None = None, cluster: str | None = None) -> Iterator[Executor | None]:
    """Local processes, a Dask cluster's executor, or `None` to work in this process."""
    if workers is not None and cluster is not None:
        raise QueryError("give --workers or --cluster, not both")
    if workers is not None and workers < 1:
        raise QueryError(f"--workers must be at least 1, not {workers}")
    if cluster is not None:
        distributed = import_extra("distributed", "cluster")
        try:
            client = distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise QueryError(f"cannot reach a Dask scheduler at {cluster!r}: {error}") from error
        with client:
            yield client.get_executor(pure=False)
    elif workers is not None:
        # A forked child inherits locks that this process's other threads hold, so each worker starts afresh.
        pool = ProcessPoolExecutor(
            workers, mp_context=multiprocessing.get_context("spawn"), initializer=_print_to_stderr
        )
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield None


def _print_to_stderr() -> None:
    os.dup2(2, 1)  # Standard output holds the command's result.

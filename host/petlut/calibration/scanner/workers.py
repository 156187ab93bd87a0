"""Work on many blocks, spread over the cores once that is worth the start of a pool."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from petlut.support.errors import InputError, PetlutError
from petlut.support.progress import progress

Job = TypeVar("Job")
Result = TypeVar("Result")

# A worker takes about a second to import its libraries and load the compiled kernels. Threads would not,
# but the NumPy between the kernels holds the GIL, and they gain less (bench_scanner.py).
_WORTH_A_POOL_SECONDS = 5.0
_WATCH_SECONDS = 0.2


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.notes.append((record.levelno, record.getMessage()))


def _end_with(parent: int) -> None:
    """End this worker if its parent is killed, so that it cannot go on writing beside a rerun."""
    import psutil

    def watch(process: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, args=[psutil.Process(parent)], daemon=True).start()


def _in_worker(work: Callable[[Job], Result], job: Job) -> tuple[Result, list[tuple[int, str]]]:
    """Do a job, and hand its warnings to the process that has the user's log."""
    logger, handler = logging.getLogger("petlut"), _Notes()
    logger.addHandler(handler)
    try:
        return work(job), handler.notes
    finally:
        logger.removeHandler(handler)


def _pooled(work: Callable[[Job], Result], jobs: Sequence[Job], cores: int | None) -> Iterator[Result]:
    from concurrent.futures import BrokenExecutor

    import joblib

    workers = min(cores or joblib.cpu_count(), len(jobs))
    if workers == 1:
        yield from map(work, jobs)
        return
    pool = joblib.Parallel(workers, return_as="generator", initializer=_end_with, initargs=(os.getpid(),))
    try:
        for result, notes in pool(joblib.delayed(_in_worker)(work, job) for job in jobs):
            for level, note in notes:
                logging.getLogger(__name__).log(level, "%s", note)
            yield result
    except BrokenExecutor:
        raise PetlutError("A worker was killed, perhaps for memory. Run again with fewer --jobs.") from None


def check_cores(cores: int | None) -> None:
    if cores is not None and cores < 1:
        raise InputError(f"The number of jobs must be at least 1, not {cores}.")


def run_all(what: str, work: Callable[[Job], Result], jobs: Sequence[Job], cores: int | None) -> list[Result]:
    """`work(job)` for each job, in order, on at most `cores` processes (None for all).

    The first job runs here, so that kernels are compiled once; more follow for as long as the rest
    look too quick to repay a pool.
    """
    results: list[Any] = []
    with progress(what, total=len(jobs), unit="block") as bar:
        began = time.perf_counter()
        for done, job in enumerate(jobs, 1):
            results.append(work(job))
            bar.update()
            if done == 1:  # it also loaded the kernels, so it says little about the others
                began = time.perf_counter()
            elif (time.perf_counter() - began) / (done - 1) * (len(jobs) - done) > _WORTH_A_POOL_SECONDS:
                for result in _pooled(work, jobs[done:], cores):
                    results.append(result)
                    bar.update()
                break
    return results

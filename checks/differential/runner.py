"""Deals seeds to jobs, each with its own engines, and gathers what they find."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .answers import Answer
from .cases import Case
from .engine import Engine
from .failures import group_of, shrunk
from .judging import Outcome, Trial
from .modes import DEFAULT_MODES, Mode
from .oracle import NoOracleError, Oracle
from .statements import SEEDS_PER_DATASET, statements
from .summary import Summary

_PROGRESS_SECONDS = 60
# An empty result shows little, so a seed whose statement has one may draw another.
_MOST_DRAWS = 2
# Syncing files to a disk would take most of a write's time.
_MEMORY_FOLDER = "/dev/shm"


@dataclass(frozen=True)
class Options:
    """What to run, and how much to say of it."""

    seeds: Sequence[int]
    binary: str
    modes: Sequence[Mode] = tuple(DEFAULT_MODES)
    # Whether each case runs in just one of the modes, and not in all.
    rotates: bool = False
    jobs: int = 1
    seconds: float = math.inf
    # How long one statement may take before it counts as a hang.
    timeout: float = 20
    # The outcomes to print as scripts, how many scripts to print, and how many cases to shrink.
    shown: Sequence[Outcome] = (Outcome.WRONG, Outcome.INTERNAL)
    most_shown: int = 100
    most_shrunk: int = 100
    shrink_seconds: float = 30


class Runner:
    """One run. The jobs are threads, since the engines work in processes of their own."""

    def __init__(self, options: Options, report: Callable[[str], None]) -> None:
        self._options = options
        self._report = report
        self._summary = Summary()
        self._lock = threading.Lock()
        self._deadline = time.monotonic() + options.seconds
        self._shown_count = self._shrunk_count = 0
        by_dataset = itertools.groupby(options.seeds, lambda seed: seed // SEEDS_PER_DATASET)
        self._batches = (list(seeds) for _, seeds in by_dataset)

    def run(self) -> Summary:
        """Ctrl-C ends it early, with the outcomes so far."""
        with ThreadPoolExecutor(self._options.jobs) as pool:
            jobs = [pool.submit(self._work) for _ in range(self._options.jobs)]
            try:
                while True:
                    done, running = wait(jobs, _PROGRESS_SECONDS, FIRST_EXCEPTION)
                    if not running or any(job.exception() for job in done):
                        break
                    with self._lock:
                        self._report(f"-- so far, {self._summary.counts()}")
            except KeyboardInterrupt:
                pass
            self._deadline = 0
        for job in jobs:
            job.result()
        return self._summary

    def _work(self) -> None:
        options = self._options
        parent = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
        with (
            tempfile.TemporaryDirectory(prefix="tamis-differential-", dir=parent) as folder,
            closing(Oracle(Path(folder))) as oracle,
            closing(Engine(options.binary, Path(folder), options.timeout)) as engine,
        ):
            for mode in options.modes:
                engine.check(mode)
            for seed in self._seeds():
                self._check(seed, oracle, engine)

    def _seeds(self) -> Iterator[int]:
        while True:
            with self._lock:
                batch = next(self._batches, None)
            if batch is None:
                return
            for seed in batch:
                if time.monotonic() > self._deadline:
                    return
                yield seed

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._summary.seconds[name] += time.monotonic() - start

    def _check(self, seed: int, oracle: Oracle, engine: Engine) -> None:
        draws = itertools.islice(statements(seed), _MOST_DRAWS)
        trials: list[Trial] = []
        try:
            with self._timed("oracle"):
                case, expected = oracle.first_with_rows(Case(seed, draw) for draw in draws)
            trials = self._trials(case, expected, engine)
            if any(trial.outcome == Outcome.WRONG for trial in trials):
                oracle.confirm(case, expected)
        except NoOracleError as error:
            # An internal error is a fault whatever the right answer is.
            trials = [trial for trial in trials if trial.outcome == Outcome.INTERNAL]
            if not trials:
                with self._lock:
                    self._summary.add_unjudged(seed, str(error))
                return
        with self._lock:
            worst = self._summary.add(trials)
        if worst.outcome != Outcome.RIGHT:
            self._file_failure(worst, oracle, engine)

    def _trials(self, case: Case, expected: Answer, engine: Engine) -> list[Trial]:
        modes = self._options.modes
        if self._options.rotates:
            # By runs of seeds, which share their tables, so that few layouts are loaded.
            modes = [modes[case.seed // SEEDS_PER_DATASET % len(modes)]]
        trials = []
        for mode in modes:
            with self._timed(mode.name):
                trials.append(Trial(case, mode, expected, engine.run(case, mode)))
            # Each other mode would most likely wait as long.
            if trials[-1].is_hang:
                break
        return trials

    def _file_failure(self, trial: Trial, oracle: Oracle, engine: Engine) -> None:
        """Puts it in its group, and prints it if it is the first there."""
        options, outcome = self._options, trial.outcome
        is_wrong, is_wanted = outcome == Outcome.WRONG, outcome in options.shown
        with self._lock:
            # An error's group is known at once, and a wrong answer's only when it has been shrunk.
            groups = self._summary.groups[outcome]
            is_new = is_wrong or group_of(trial, is_shrunk=False) not in groups
            has_room = self._shrunk_count < options.most_shrunk
            is_shrunk = is_wanted and is_new and has_room and not trial.is_hang
            self._shrunk_count += is_shrunk
        if is_shrunk:
            with self._timed("shrinking"):
                trial = shrunk(trial, oracle, engine, options.shrink_seconds)
        group = group_of(trial, is_shrunk)
        with self._lock:
            groups[group].append(trial.case.seed)
            is_new = len(groups[group]) == 1 or (is_wrong and not is_shrunk)
            if is_wanted and is_new and self._shown_count < options.most_shown:
                self._shown_count += 1
                self._report(f"-- {outcome.value}: {group}\n{trial.script()}\n")

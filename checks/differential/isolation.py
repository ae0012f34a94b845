"""Keeps an engine in a child process, so that its crash or hang is an outcome like any other."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

_STARTUP_SECONDS = 120


class ProcessLostError(Exception):
    """The child process ended before it answered."""


class HangError(ProcessLostError):
    """The child process was killed for taking too long."""


class Isolated:
    """An object that lives in a child process. If that is lost, the next call starts another."""

    def __init__(self, factory: Callable[[], object], log: Path, timeout: float) -> None:
        self._factory = factory
        self._log = log
        self._timeout = timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            process, pipe = self._child or self._start()
            pipe.send((method, arguments))
            if pipe.poll(self._timeout):
                return pipe.recv()
            error: ProcessLostError = HangError(f"hang: no answer in {self._timeout:g} seconds")
        except (EOFError, ConnectionError):
            process.join(5)
            error = ProcessLostError(f"crash: exit code {process.exitcode}: {self._last_words()}")
        self.close()
        raise error

    def close(self) -> None:
        if self._child:
            process, pipe = self._child
            process.kill()
            process.join()
            pipe.close()
            self._child = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        pipe, child_pipe = context.Pipe()
        arguments = self._factory, child_pipe, self._log
        process = context.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        child_pipe.close()
        self._child = process, pipe
        try:
            if pipe.poll(_STARTUP_SECONDS):
                pipe.recv()
                return process, pipe
        except EOFError:
            pass
        self.close()
        raise RuntimeError(f"an engine did not start: {self._last_words()}")

    def _last_words(self) -> str:
        return " ".join(self._log.read_text(errors="replace").splitlines()[-2:])


def _serve(factory: Callable[[], object], pipe: Connection, log: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    target = factory()
    pipe.send(None)
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        pipe.send(getattr(target, method)(*arguments))

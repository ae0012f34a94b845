"""Starts and stops workers on loopback."""

from __future__ import annotations

import os
import re
import secrets
import subprocess
import time
from pathlib import Path

_STARTUP_SECONDS = 60


class Cluster:
    """Worker processes that may read and write under one folder."""

    def __init__(self, binary: str, folder: Path) -> None:
        self.token = secrets.token_hex(16)
        self._binary = binary
        self._folder = folder
        self._workers: dict[str, subprocess.Popen[bytes]] = {}

    def addresses(self, count: int) -> tuple[str, ...]:
        """Starts as many as are missing."""
        while len(self._workers) < count:
            self._start()
        return tuple(self._workers)[:count]

    def has_crashed(self) -> bool:
        return any(worker.poll() is not None for worker in self._workers.values())

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
            worker.wait()
        self._workers.clear()

    def _start(self) -> None:
        log = self._folder / f"worker{len(self._workers)}.log"
        flags = ["--listen", "127.0.0.1:0", "--root", str(self._folder), "--threads", "2"]
        environment = {**os.environ, "TAMIS_CLUSTER_TOKEN": self.token}
        with log.open("w") as file:
            worker = subprocess.Popen(
                [self._binary, "worker", *flags],
                env=environment,
                stderr=file,
                start_new_session=True,
            )
        deadline = time.monotonic() + _STARTUP_SECONDS
        while worker.poll() is None and time.monotonic() < deadline:
            if found := re.search(r"listening on (\S+)\n", log.read_text()):
                self._workers[found[1]] = worker
                return
            time.sleep(0.01)
        worker.kill()
        worker.wait()
        raise RuntimeError(f"a worker did not start: {log.read_text()}")

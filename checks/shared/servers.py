"""PostgreSQL and SeaweedFS on loopback, which can be crashed and started again."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checks.lake.servers import S3_KEYS, START_SECONDS, free_ports, weed_command, weed_ports

BUCKET = "books"


class Postgres:
    """Debian's server. `prefix` goes before each command, to run it in a network namespace."""

    def __init__(self, address: str = "127.0.0.1", prefix: Sequence[str] = ()) -> None:
        self.address, self.port, self.prefix = address, free_ports(1)[0], list(prefix)
        self.home = Path(tempfile.mkdtemp())
        # It refuses to run as root.
        if os.geteuid() == 0:
            shutil.chown(self.home, "postgres")
            self.prefix += ["runuser", "-u", "postgres", "--"]
        self.run("initdb", "-A", "trust", "-U", "tamis", "-E", "UTF8", "--no-sync", "data")
        (self.home / "data/pg_hba.conf").write_text(
            "local all all trust\nhost all all samenet trust\n"
        )

    def __enter__(self) -> Postgres:  # noqa: PYI034
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.home)

    def run(self, program: str, *flags: str, **options: Any) -> str:
        debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        command = [*self.prefix, str(debian[-1] if debian else program), *flags]
        return str(subprocess.check_output(command, cwd=self.home, text=True, **options))

    def start(self) -> None:
        flags = f"-h {self.address} -p {self.port} -k {self.home}"
        self.run("pg_ctl", "-D", "data", "-l", "log", "-o", flags, "start")

    def crash(self) -> None:
        self.run("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def url(self, query: str = "", database: str = "postgres", user: str = "tamis") -> str:
        return f"postgresql://{user}@{self.address}:{self.port}/{database}?{query}".rstrip("?")

    def sql(self, script: str, database: str = "postgres") -> list[str]:
        """Through its socket, which asks for no password and no TLS."""
        place = ["-h", str(self.home), "-p", str(self.port), "-U", "tamis", "-d", database]
        return self.run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", *place, input=script).splitlines()


class Seaweed:
    """SeaweedFS's S3, with one bucket. It has `prefix` as Postgres does."""

    def __init__(self, home: Path, address: str = "127.0.0.1", prefix: Sequence[str] = ()) -> None:
        self.home, self.address, self.prefix = home, address, list(prefix)
        self.ports = weed_ports()
        self.endpoint = f"http://{address}:{self.ports['s3.port']}"
        self.environment = S3_KEYS | {"AWS_ENDPOINT_URL": self.endpoint}
        home.mkdir(parents=True)

    def __enter__(self) -> Seaweed:  # noqa: PYI034
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()

    def start(self) -> None:
        command = [*self.prefix, *weed_command(self.home, self.address, self.ports)]
        with (self.home / "server.log").open("a") as log:
            environment = os.environ | S3_KEYS
            self.server = subprocess.Popen(command, cwd=self.home, env=environment, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while not self.request("PUT", "").endswith(("200", "409")):
            if time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start; see {log.name}")
            time.sleep(0.3)

    def crash(self) -> None:
        self.server.kill()
        self.server.wait()

    def request(self, method: str, path: str, *flags: str) -> str:
        """The body of the answer about the bucket, and then its status."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(S3_KEYS.values())]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-s", "-m", "20", "-w", "%{http_code}", *signed, "-X", method]
        command = [*self.prefix, *command, *flags, f"{self.endpoint}/{BUCKET}{path}"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def listed(self, query: str) -> list[str]:
        answer = self.request("GET", f"?{query}")
        if not answer.endswith("200") or "<IsTruncated>true" in answer:
            raise RuntimeError(f"the listing is not whole: {answer[:300]}")
        keys = [part.partition("</Key>")[0] for part in answer.split("<Key>")[1:]]
        return [key for key in keys if not key.endswith("/")]

    def keys(self, prefix: str) -> list[str]:
        return self.listed(f"list-type=2&max-keys=10000&prefix={prefix.replace('/', '%2F')}")

    def unfinished_uploads(self) -> list[str]:
        return self.listed("uploads=")

"""Starts a metastore, HDFS, and SeaweedFS with its REST catalog. Each keeps all it has in `home`."""

import contextlib
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
# Where `install` has put the programs.
TOOLS = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[1] / "target")).absolute()
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tamis", "AWS_SECRET_ACCESS_KEY": "made-up-secret-for-tests"}
START_SECONDS = 120


def installed(pattern: str) -> Path:
    for found in TOOLS.glob(pattern):
        return found
    raise SystemExit(f"there is no {TOOLS / pattern}; run checks/lake/install {TOOLS}")


@contextlib.contextmanager
def java_server(source: str, class_path: str, home: Path, scheme: str) -> Iterator[str]:
    """Gives the URL that the program prints when it is ready."""
    home.mkdir(parents=True, exist_ok=True)
    small = ["-Xmx600m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    command = ["java", *small, "-cp", class_path, str(HERE / source)]
    with (
        (home / "server.log").open("w") as log,
        subprocess.Popen(
            command, cwd=home, stdout=subprocess.PIPE, stderr=log, text=True
        ) as server,
    ):
        try:
            urls = (line.strip() for line in server.stdout or [] if line.startswith(scheme))
            url = next(urls, None)
            if url is None:
                raise RuntimeError(f"{source} did not start; see {log.name}")
            yield url
        finally:
            server.kill()


def metastore(home: Path) -> contextlib.AbstractContextManager[str]:
    """Hive 2.3's. It lists the calls that it gets in `calls.txt`."""
    jars = installed("spark35/lib/*/site-packages/pyspark/jars")
    return java_server("Metastore.java", f"{jars}/*", home, "thrift://")


def hdfs(home: Path) -> contextlib.AbstractContextManager[str]:
    """Hadoop 2.7's."""
    # The servers' web pages are not in the jars, but their folders must be on the class path.
    for page in ("hdfs", "datanode", "static"):
        (home / "webapps" / page).mkdir(parents=True, exist_ok=True)
    return java_server("Hdfs.java", f"{home}:{installed('hadoop/pyspark/jars')}/*", home, "hdfs://")


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def wait_for(url: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url, timeout=5).close()
            return
        except urllib.error.HTTPError:
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"nothing answered at {url}")


def weed_ports() -> dict[str, int]:
    """A free port for each of SeaweedFS's flags."""
    services = [f"{name}.port" for name in ("master", "volume", "filer", "s3")]
    listeners = [*services, *(f"{name}.grpc" for name in services), "s3.port.iceberg"]
    return dict(zip(listeners, free_ports(len(listeners))))


def weed_command(home: Path, address: str, ports: dict[str, int]) -> list[str]:
    command = [str(installed("seaweedfs/bin/weed")), "server", f"-dir={home}", "-s3"]
    command += [f"-ip={address}", f"-ip.bind={address}", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100"]
    return command + [f"-{name}={port}" for name, port in ports.items()]


@contextlib.contextmanager
def seaweedfs(home: Path) -> Iterator[tuple[str, str]]:
    """Gives the URLs of its S3 and of its REST catalog, whose warehouse is `s3://lake/`."""
    ports = weed_ports()
    command = weed_command(home, "127.0.0.1", ports)
    s3, rest = (f"http://127.0.0.1:{ports[name]}" for name in ("s3.port", "s3.port.iceberg"))
    home.mkdir(parents=True, exist_ok=True)
    with (
        (home / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=home, env=os.environ | S3_KEYS, stderr=log) as server,
    ):
        try:
            wait_for(rest)
            master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
            script = "s3tables.bucket -create -name lake -account admin"
            subprocess.run(
                [command[0], "shell", master],
                input=script,
                text=True,
                stdout=log,
                stderr=log,
                timeout=START_SECONDS,
                check=True,
            )
            yield s3, rest
        finally:
            server.kill()

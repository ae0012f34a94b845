"""Times the billing lookup on a store with S3's latency, against Polars.

    bench/remote.py TAMIS DIR       after lookup.py

Polars is already running, and reads one sorted file. Tamis is a whole process, with no index and no
cache. Each figure is the best of two. It prints Markdown, and exits 1 if a target is missed.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import billing
import peers
import polars
import pyarrow
from billing import quoted

# How many times as fast as Polars Tamis is to be.
TARGETS = {"few": 8.0, "scattered": 2.0, "daily": 5.0}


def compare(tamis: str, folder: Path, scratch: Path) -> dict[str, bool]:
    source = folder / "sorted.parquet"
    os.link(source, scratch / "%2Fbooks%2Fsorted.parquet")
    load = f"""CREATE TABLE history ({billing.COLUMNS}) CLUSTERED BY (id) INTO 32 BUCKETS
               LOCATION 's3://books/history'; INSERT INTO history SELECT * FROM {quoted(source)}"""
    subprocess.run(billing.tamis_command(tamis, scratch, load), check=True)
    print("| Keys | Polars, s | Tamis, s | Requests | MB |\n|---|--:|--:|--:|--:|")
    verdicts, log = {}, scratch / "log"
    for name, target in TARGETS.items():
        keys = folder / "keys" / f"{name}.parquet"
        frame = polars.scan_parquet("s3://books/sorted.parquet")
        frame = frame.join(polars.scan_parquet(keys), on="id")
        flags = ["--format", "arrow", "--job-log", str(log)]
        command = billing.tamis_command(tamis, scratch, peers.join(keys, "history"), *flags)
        theirs = ours = float("inf")
        for _ in range(2):
            start = time.perf_counter()
            expected = frame.collect(engine="streaming")
            middle = time.perf_counter()
            found = pyarrow.ipc.open_stream(subprocess.check_output(command)).read_all()
            theirs, ours = min(theirs, middle - start), min(ours, time.perf_counter() - middle)
            if peers.fingerprint(found) != peers.fingerprint(expected.to_arrow()):
                sys.exit(f"the rows differ for the keys '{name}'")
        scan = json.loads(log.read_text().splitlines()[-1])["scans"][-1]
        fetched = f"{scan['requests']:,} | {scan['bytes']['read'] / 1e6:,.0f}"
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {fetched} |")
        lead = theirs / ours
        verdicts[f"{name}: {lead:.1f} times as fast as Polars (at least {target})"] = lead >= target
    return verdicts


@contextlib.contextmanager
def slow_store(objects: Path) -> Iterator[str]:
    """Points the environment at a store of these files, and gives its URL."""
    store = [sys.executable, str(Path(__file__).with_name("slow_store.py")), str(objects)]
    with subprocess.Popen(store, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            for name in [name for name in os.environ if name.startswith(("AWS_", "TAMIS_S3"))]:
                del os.environ[name]
            os.environ.update(
                AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.stdout.readline().strip()}",
                AWS_ACCESS_KEY_ID="bench",
                AWS_SECRET_ACCESS_KEY="made-up-secret",
                AWS_REGION="us-east-1",
                AWS_ALLOW_HTTP="true",
                AWS_EC2_METADATA_DISABLED="true",
            )
            yield os.environ["AWS_ENDPOINT_URL"]
        finally:
            server.terminate()


def main() -> None:
    tamis, folder = sys.argv[1], Path(sys.argv[2]).absolute()
    with tempfile.TemporaryDirectory(dir=folder) as scratch, slow_store(Path(scratch)):
        verdicts = compare(tamis, folder, Path(scratch))
    billing.report(verdicts)


if __name__ == "__main__":
    main()

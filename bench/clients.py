#!/usr/bin/env python3
"""Many clients run lookups against `tamis serve`, and check every answer.

bench/clients.py TAMIS DIR [--clients 32] [--seconds 60]      # needs psycopg
"""

import argparse
import os
import random
import re
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

ROWS = 5_000_000
KEYS = 10
TABLE = f"""
    CREATE TABLE IF NOT EXISTS trade (id BIGINT, cents BIGINT, note STRING)
      CLUSTERED BY (id) INTO 32 BUCKETS;
    INSERT OVERWRITE TABLE trade
      SELECT value, value * 7 % 1000, md5(CAST(value AS STRING)) FROM range({ROWS})"""
LOOKUP = f"SELECT id, cents, note FROM trade WHERE id IN ({', '.join(['%s'] * KEYS)})"


def look_up(url: str, seed: int, until: float) -> list[float]:
    """Each lookup's seconds."""
    chance, times = random.Random(seed), []
    with psycopg.connect(url, autocommit=True) as connection:
        while (start := time.monotonic()) < until:
            ids = sorted(chance.sample(range(ROWS), KEYS))
            rows = connection.execute(LOOKUP, ids).fetchall()
            times.append(time.monotonic() - start)
            if sorted(row[:2] for row in rows) != [(key, key * 7 % 1000) for key in ids]:
                raise SystemExit(f"wrong rows for {ids}: {rows}")
    return times


def resident_mib(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("folder")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=60)
    flags = parser.parse_args()
    tamis, password = [flags.tamis, "-w", flags.folder], secrets.token_hex()
    subprocess.run([*tamis, "-e", TABLE], check=True)
    server = subprocess.Popen(
        [*tamis, "serve", "--listen", "127.0.0.1:0"],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TAMIS_PASSWORD": password},
    )
    try:
        assert server.stderr
        url = f"postgresql://bench:{password}@{server.stderr.readline().split()[-1]}/default"
        start, memory = time.monotonic(), []
        with ThreadPoolExecutor(flags.clients) as pool:
            until = start + flags.seconds
            clients = [pool.submit(look_up, url, seed, until) for seed in range(flags.clients)]
            for _ in range(6):
                time.sleep(flags.seconds / 6)
                memory.append(resident_mib(server.pid))
            times = sorted(seconds for client in clients for seconds in client.result())
        print(f"{len(times)} right lookups, {len(times) / (time.monotonic() - start):.0f} a second")
        for rank in (50, 99):
            print(f"{rank}th percentile: {times[len(times) * rank // 100] * 1000:.0f} ms")
        print("the server's MiB, at even steps:", *memory)
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main()

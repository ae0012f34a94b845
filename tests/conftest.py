import os
import subprocess
from pathlib import Path

import pytest

BINARY = os.environ["TAMIS"]
ROOT = Path(__file__).parent.parent
BIG = 2024081800000000001
SLY = "x\\'); DROP TABLE trade; -- ${nothing} ’ \r\n ? $1"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the binary in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("TAMIS_", "AWS_", "PG"))]:
        monkeypatch.delenv(name)

    def run(*flags, status=0):
        done = subprocess.run(
            [BINARY, *flags], capture_output=True, text=True, timeout=120, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture
def trades(cli):
    cli(
        "-e",
        f"""
        CREATE TABLE trade (id BIGINT, amount DECIMAL(18,2), note STRING) CLUSTERED BY (id) INTO 8 BUCKETS;
        INSERT INTO trade VALUES ({BIG}, 0.10, '老街'), ({BIG + 1}, 99.50, NULL)""",
    )
    return cli

"""Users, the audit log, and clients that must not harm each other."""

import contextlib
import json
import os
import random
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import psycopg
import pytest
from conftest import ENDLESS, PASSWORD, ROOT, psql
from psycopg import errors
from pyhive import hive

SECRET = "made-up-too"


@pytest.fixture
def team(serve, cli):
    cli(
        "-e",
        f"""CREATE TABLE payroll AS SELECT 1 AS salary;
        CREATE USER ana PASSWORD '{SECRET}'; GRANT SELECT (id) ON TABLE trade TO ana""",
    )
    return serve


def eventually(test):
    deadline = time.monotonic() + 30
    while not test():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_user_sees_what_was_granted_on_both_ports_until_it_is_revoked(team):
    served = team()
    url = served.of("Ana", SECRET)
    assert [line.split("|")[1] for line in psql(url, r"\dt")] == ["trade"]
    assert psql(url, "SELECT attname FROM pg_attribute") == ["id"]
    cursor = hive.connect(
        "127.0.0.1", served.hive_port, username="ana", password=SECRET, auth="CUSTOM"
    ).cursor()
    with pytest.raises(hive.OperationalError, match="permission denied"):
        cursor.execute("SELECT note FROM trade")
    with psycopg.connect(url) as ana:
        assert ana.execute("SELECT count(id) FROM trade", prepare=True).fetchall() == [(2,)]
        psql(served, "REVOKE SELECT ON trade FROM ana")
        with pytest.raises(errors.InsufficientPrivilege):
            ana.execute("SELECT count(id) FROM trade", prepare=True)
    assert "password is wrong" in psql(served.of("ana", PASSWORD), "SELECT 1")[0]


def test_the_audit_log_has_sign_ins_refusals_and_versions_and_no_file_has_a_password(team):
    served = team("--audit-log", "audit", before=["--job-log", "jobs"])
    psql(served.of("ana", "guess"), "SELECT 1")
    psql(served.of("ana", SECRET), "SELECT * FROM payroll", "SELECT id FROM trade")
    psql(
        served,
        f"ALTER USER ana PASSWORD '{SECRET}2'",
        f"ALTER USER ana PASWORD '{SECRET}3'",
        f"CREATE USR bo PASSWORD '{SECRET}'",
    )
    lines = [json.loads(line) for line in Path("audit").read_text().splitlines()]
    assert [(line["event"], line["user"], line["sql_state"]) for line in lines] == [
        ("sign_in_refused", "ana", "28P01"),
        ("sign_in", "ana", None),
        ("statement", "ana", "42501"),
        ("query_begun", "ana", None),
        ("statement", "ana", None),
        ("sign_in", "anybody", None),
        ("statement", "anybody", None),
        ("statement", "anybody", "42601"),
        ("statement", "anybody", "0A000"),
    ]
    assert (lines[4]["statement"], lines[4]["rows"]) == ("SELECT id FROM trade", 2)
    assert lines[6]["committed_version"] == lines[4]["read_version"] + 1
    assert not [
        file
        for file in Path().rglob("*")
        if file.is_file() and SECRET.encode() in file.read_bytes()
    ]

    os.remove("audit")
    os.mkdir("audit")
    assert "audit log cannot be written" in psql(served, "DELETE FROM trade")[0]
    os.rmdir("audit")
    assert psql(served, "SELECT count(*) FROM trade") == ["2"]


def running(administrator):
    listed = administrator.execute("SHOW PROCESSLIST").fetchall()
    return [row[0] for row in listed if row[-1] == ENDLESS]


def test_kill_ends_a_statement_or_a_connection_and_a_dead_clients_query_ends(team):
    served = team()
    with psycopg.connect(served, autocommit=True) as administrator:
        ana = psycopg.connect(served.of("ana", SECRET), autocommit=True)
        with pytest.raises(errors.InsufficientPrivilege):
            ana.execute(f"KILL {administrator.info.backend_pid}")

        def kill(what):
            eventually(lambda: running(administrator))
            administrator.execute(f"KILL {what} {running(administrator)[0]}")

        for what, error in [("QUERY", errors.QueryCanceled), ("", errors.AdminShutdown)]:
            killer = threading.Thread(target=kill, args=[what])
            killer.start()
            with pytest.raises(error):
                ana.execute(ENDLESS)
            killer.join()

        doomed = subprocess.Popen(["psql", "-X", served, "-c", ENDLESS])
        eventually(lambda: running(administrator))
        doomed.kill()
        doomed.wait()
        eventually(lambda: not running(administrator))


def test_a_user_cannot_lengthen_the_servers_time_limit(team):
    url = team(before=["--set", "tamis.statement_timeout=500ms"]).of("ana", SECRET)
    assert "cancelled after 500ms" in psql(url, "SET statement_timeout = 0", ENDLESS)[1]


def test_those_who_gave_no_password_hold_no_seat(serve):
    served = serve("--max-connections", "1")
    with contextlib.ExitStack() as strangers:
        sockets = [
            strangers.enter_context(
                socket.create_connection(("127.0.0.1", served.hive_port), timeout=20)
            )
            for _ in range(140)
        ]
        assert psql(served, "SELECT 1") == ["1"]
        # The oldest was sent away.
        assert b"failed" in sockets[0].recv(1000)


def framed(payload):
    return struct.pack("!I", len(payload)) + payload


def text_field(number, text):
    return struct.pack("!bh", 11, number) + framed(text)


def call(name, fields):
    return framed(b"\x80\1\0\1" + framed(name) + b"\0\0\0\1\x0c\0\1" + fields + b"\0\0")


def exchange(port, data):
    """All that the server says before it closes the connection."""
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        answer = b""
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
            # That fails if the server has already reset the connection.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            while part := connection.recv(65536):
                answer += part
        return answer


def damaged(generator, data):
    data = bytearray(data)
    for _ in range(generator.randrange(1, 4)):
        data[generator.randrange(len(data))] = generator.choice([0, 1, 11, 12, 13, 15, 127, 255])
    return bytes(data[: generator.choice([len(data), generator.randrange(len(data))])])


def test_damaged_sasl_thrift_and_startup_messages_harm_no_one(serve, monkeypatch):
    # A panic is then printed, and the server's fixture finds it.
    monkeypatch.setenv("RUST_BACKTRACE", "1")
    served = serve()
    hello = b"\1" + framed(b"PLAIN") + b"\2"
    sasl = hello + framed(b"\0me\0" + PASSWORD.encode())
    settings = b"\x0d\0\4\x0b\x0b\0\0\0\1" + framed(b"use:database") + framed(b"default")
    calls = call(b"OpenSession", b"\x08\0\1\0\0\0\x09" + settings) + call(
        b"ExecuteStatement", text_field(2, b"SELECT 1")
    )
    assert b"no such session" in exchange(served.hive_port, sasl + calls)
    assert b"may have 10000" in exchange(served.hive_port, hello + struct.pack("!I", 10_001))
    startup = struct.pack("!II", 16, 3 << 16) + b"user\0u\0\0"
    proof = b"SCRAM-SHA-256\0" + framed(b"n,,n=,r=abc")
    scram = startup + b"p" + struct.pack("!I", len(proof) + 4) + proof
    port = int(served.address.split(":")[1])
    assert b"r=abc" in exchange(port, scram)

    generator = random.Random(1)
    for _ in range(150):
        exchange(served.hive_port, sasl + damaged(generator, calls))
        # It has no password, since a wrong one is slow.
        exchange(served.hive_port, damaged(generator, hello + framed(b"\0me")))
        exchange(port, damaged(generator, scram))
    assert psql(served, "SELECT count(*) FROM trade") == ["2"]


def test_wrong_passwords_are_slowed_even_side_by_side(team):
    served = team()
    start = time.monotonic()
    guesses = [
        threading.Thread(target=psql, args=[served.of("ana", n), "SELECT 1"]) for n in range(3)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, guesses))
    assert time.monotonic() - start >= 0.25 + 0.5 + 1


def test_the_python_package_gives_the_command(trades):
    command = [sys.executable, "-m", "tamis", "-e", "SELECT count(*) FROM trade; SELECT nothing"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    assert (done.returncode, done.stdout.split()[-1]) == (1, "2") and "nothing" in done.stderr

"""A warehouse whose catalog is in a real PostgreSQL, and whose files are on SeaweedFS."""

import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import count

import pytest
import tamis
from conftest import BINARY, ROOT, self_signed
from pyiceberg.table import StaticTable

from checks.shared.relay import Relay
from checks.shared.servers import BUCKET, Postgres, Seaweed

NUMBERS = count()
NO_HISTORY = "SETPROJECT odps.timemachine.retention.days=0"
TRADES = """
    CREATE TABLE t (id BIGINT, code STRING) PARTITIONED BY (dt INT) CLUSTERED BY (id) INTO 4 BUCKETS;
    CREATE INDEX by_code ON t (code) INCLUDE (*);
    INSERT INTO t SELECT value, md5(value), value % 3 - 1 FROM range(300)"""
SUM = "SELECT count(*), sum(id) FROM t"
FORCED = "SET odps.optimizer.force.dynamic.filter=true"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("shared") / "store") as server:
        yield server


class Shared:
    """A new schema and a new prefix. `job` is the log of the last statement."""

    def __init__(self, cli, postgres, store):
        self.cli, self.postgres, self.store = cli, postgres, store
        self.schema = f"house{next(NUMBERS)}"
        self.url = postgres.url(f"schema={self.schema}&lease_grace=0")
        self.data = f"s3://{BUCKET}/{self.schema}"

    def through(self, relay, grace=0):
        url = self.url.replace(f":{self.postgres.port}/", f":{relay.port}/")
        return url.replace("lease_grace=0", f"lease_grace={grace}")

    def run(self, script, *flags, url=None, status=0):
        said = self.cli(
            "-w", url or self.url, "--job-log", "jobs", *flags, "-e", script, status=status
        )
        with open("jobs") as log:
            self.job = json.loads(["{}", *log][-1])
        return said

    def files(self):
        return self.store.keys(f"{self.schema}/_store/data/")


@pytest.fixture
def unmade(cli, postgres, store, monkeypatch):
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    return lambda: Shared(cli, postgres, store)


@pytest.fixture
def shared(cli, unmade):
    house = unmade()
    cli("init", house.url, "--data", house.data)
    house.run(TRADES)
    return house


@contextmanager
def workers(*flags):
    os.environ["TAMIS_CLUSTER_TOKEN"] = "made-up"
    command = [BINARY, "worker", "--listen", "127.0.0.1:0", *flags]
    started = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        addresses = ",".join(worker.stderr.readline().split()[-1] for worker in started)
        yield ["--workers", addresses, "--set", "tamis.cluster.min_bytes=0"]
    finally:
        del os.environ["TAMIS_CLUSTER_TOKEN"]
        for worker in started:
            worker.kill()
            worker.communicate()


def test_nothing_is_kept_on_the_machine(shared, tmp_path):
    assert shared.run(f"DROP TABLE t; UNDROP TABLE t; {SUM} WHERE dt < 0") == "100\t14850\n"
    assert shared.run(f"{FORCED}; SELECT id FROM t WHERE code = md5(70)") == "70\n"
    assert shared.job["scans"][0]["files"]["read"] == 0
    assert os.listdir(tmp_path) == ["jobs"] and len(shared.files()) == 13


def test_init_takes_only_a_new_schema_and_an_empty_prefix(cli, shared, unmade):
    other = unmade()
    assert "tamis init" in other.run("SELECT 1", status=2)
    assert "already" in cli("init", shared.url, "--data", other.data, status=1)
    assert "not empty" in cli("init", other.url, "--data", shared.data, status=1)
    assert "--data" in cli("init", other.url, status=1)
    assert "s3cret" not in cli("restore", "postgresql://ana:s3cret@db/books", "new", status=1)
    cli("init", other.url, "--data", "mounted")
    assert other.schema in cli("-w", "mounted", "-e", "CREATE TABLE t (n INT)", status=1)


def test_a_directory_that_is_not_mounted_or_is_anothers_is_left_alone(cli, unmade):
    ours, theirs = unmade(), unmade()
    cli("init", ours.url, "--data", "mounted")
    ours.run(TRADES)
    os.rename("mounted", "away")
    assert "is mounted" in ours.run("INSERT INTO t VALUES (1, '', 1)", status=1)
    cli("init", theirs.url, "--data", "mounted")
    theirs.run(TRADES)
    assert "does not belong" in ours.run("VACUUM", status=1)
    assert theirs.run(SUM) == "300\t44850\n"


def test_a_bound_with_a_zero_byte_still_finds_its_row(shared):
    rows = "SELECT concat('a', chr(0), chr(value)) AS s FROM range(3)"
    shared.run(f"CREATE TABLE z COMMENT 'a\\0b' AS {rows}")
    assert shared.run("SELECT hex(s) FROM z WHERE s = concat('a', chr(0), chr(2))") == "610002\n"


@pytest.mark.parametrize("lost", ["lose_answer", "lose_request"])
def test_a_commit_that_is_cut_off_is_looked_up(shared, lost):
    with Relay(shared.postgres.port) as relay:
        setattr(relay, lost, b"COMMIT\0")
        insert, url = "INSERT INTO t VALUES (1000, 'x', 1)", shared.through(relay, grace=60)
        said = shared.run(insert, url=url, status=0 if lost == "lose_answer" else 1)
        assert getattr(relay, lost) is None
    if lost == "lose_answer":
        assert not shared.job["warnings"]
        assert shared.job["committed_version"] and shared.run(SUM) == "301\t45850\n"
    else:
        assert "nothing was committed" in said and shared.run(SUM) == "300\t44850\n"
        assert len(shared.files()) == 13


def test_a_host_that_never_answers_is_passed_over(shared):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"@127.0.0.1:{silent.getsockname()[1]},"
        assert "@" in shared.url
        url = shared.url.replace("@", hosts) + "&connect_timeout=1"
        assert shared.run(SUM, url=url) == "300\t44850\n"


def test_a_writer_that_has_lost_its_lease_cannot_commit(shared):
    with Relay(shared.postgres.port) as relay:
        writer = tamis.connect(shared.through(relay))
        writer.executescript("BEGIN; INSERT INTO t VALUES (1000, 'x', 1)")
        relay.cut()
        with pytest.raises(tamis.Error, match="nothing was committed"):
            writer.execute("COMMIT")
        assert writer.execute(SUM).fetchall() == [(300, 44850)]
    assert len(shared.files()) == 13


def test_a_reader_keeps_its_files_even_for_a_while_after_it_is_cut_off(shared):
    before = set(shared.files())
    with Relay(shared.postgres.port) as relay:
        reader = tamis.connect(shared.through(relay, grace=3))
        reader.execute("BEGIN READ ONLY")
        shared.run(f"{NO_HISTORY}; TRUNCATE TABLE t; VACUUM")
        assert reader.execute(SUM).fetchall() == [(300, 44850)]
        relay.cut()
        time.sleep(0.3)
        shared.run("CREATE TABLE noticed (n INT)")
        assert set(shared.files()) == before
        time.sleep(3)
        shared.run("DROP TABLE noticed")
        assert shared.files() == []


def test_temporary_tables_outlast_a_cut_and_their_loss_is_an_error(shared):
    with Relay(shared.postgres.port) as relay:
        kept, lost = (tamis.connect(shared.through(relay, grace)) for grace in (60, 0))
        for session in (kept, lost):
            session.execute("CREATE TEMPORARY TABLE t AS SELECT 7 AS id")
        relay.cut()
        time.sleep(0.3)
        shared.run("CREATE TABLE other (n INT)")
        assert kept.execute(SUM).fetchall() == [(1, 7)]
        with pytest.raises(tamis.Error, match="temporary tables are gone"):
            lost.execute(SUM)


def test_a_forked_child_leaves_its_parents_connections_alone(shared):
    parent = tamis.connect(shared.url)
    parent.execute(SUM).fetchall()
    write = lambda: tamis.connect(shared.url).execute("DELETE FROM t WHERE id = 1")
    child = multiprocessing.get_context("fork").Process(target=write)
    child.start()
    child.join(60)
    assert child.exitcode == 0 and parent.execute(SUM).fetchall() == [(299, 44849)]


@pytest.mark.parametrize("has_location", [False, True])
def test_a_killed_upload_is_ended_by_the_next_write(shared, has_location):
    location = f"LOCATION '{shared.data}-big'" if has_location else ""
    shared.run(f"CREATE TABLE big (text STRING) STORED AS TEXTFILE {location}")
    endless = "INSERT INTO big SELECT repeat('x', 1000) FROM range(100000000)"
    with subprocess.Popen([BINARY, "-w", shared.url, "-e", endless]) as writer:
        while not shared.store.unfinished_uploads():
            assert writer.poll() is None
        writer.kill()
    time.sleep(0.5)
    shared.run("CREATE TABLE next (n INT)")
    assert shared.store.unfinished_uploads() == [] and len(shared.files()) == 13


def test_a_lookup_takes_few_round_trips(shared):
    shared.run("""
        CREATE TABLE wide (id BIGINT, code STRING) PARTITIONED BY (dt INT) CLUSTERED BY (id) INTO 16 BUCKETS;
        INSERT INTO wide SELECT value, md5(value), value % 23 FROM range(5000);
        CREATE INDEX by_code ON wide (code);
        CREATE TABLE wanted PARTITIONED BY (day) AS SELECT value * 7 AS id, md5(value) AS code, 'a' AS day FROM range(3)""")
    for key, files in [("id", 3 * 23), ("code", 3)]:
        join = f"SELECT count(*) FROM wanted k JOIN wide h ON k.{key} = h.{key} WHERE day = 'a'"
        with Relay(shared.postgres.port, delay=0.1) as relay:
            assert shared.run(f"{FORCED}; {join}", url=shared.through(relay)) == "3\n"
        assert shared.job["scans"][-1]["files"]["read"] <= files
        # From the one that takes the lease, to before the one that ends it.
        first, last = (
            [word in sent for sent in relay.round_trips].index(True)
            for word in (b"INTO leases", b"DELETE FROM leases")
        )
        assert last - first <= 6


def test_workers_write_index_and_compact_on_the_store(shared, tmp_path):
    lines = (f"{n},{n % 2},c{n},€{n}.50\n" for n in range(300, 40000))
    (tmp_path / "in.csv").write_text("id,dt,code,fee\n" + "".join(lines))
    shared.run(f"CREATE TABLE p (id BIGINT) PARTITIONED BY (dt INT) LOCATION '{shared.data}-p'")
    shared.run("CREATE TABLE fees (id INT, dt INT, code STRING, fee DECIMAL(12,2))")
    shared.store.request("PUT", f"/{shared.schema}-in.csv", "--data-binary", "@in.csv")
    with workers() as flags:
        for script in [
            "INSERT INTO t SELECT id, code, dt FROM 'in.csv' WHERE id < 9000",
            f"INSERT INTO t SELECT id, code, dt FROM '{shared.data}-in.csv' WHERE id >= 9000",
            "ALTER TABLE t COMPACT",
            "CREATE INDEX by_id ON t (id) INCLUDE (code)",
            "INSERT INTO p SELECT id, 1 FROM t",
        ]:
            shared.run(script, *flags)
            assert len(shared.job["workers"]) == 2 and not shared.job["on_coordinator"], script
    assert shared.run(f"{SUM}; SELECT sum(id) FROM p") == "40000\t799980000\n799980000\n"
    with workers() as flags:
        fees = shared.run(
            f"COPY fees FROM '{shared.data}-in.csv'; SELECT sum(fee) FROM fees", *flags
        )
    assert fees == f"{sum(range(300, 40000)) + 39700 // 2}.00\n"
    assert int(shared.run("CHECK TABLE p").split()[2]) >= 2
    shared.run(f"{NO_HISTORY}; DROP TABLE p; DROP TABLE fees")
    files = int(shared.run("CHECK TABLE t").split()[2])
    runs = sum(int(line.split("\t")[4]) for line in shared.run("SHOW INDEXES ON t").splitlines())
    assert len(shared.files()) == files + runs and not shared.store.keys(f"{shared.schema}-p/")


def test_a_csv_that_workers_cannot_see_is_read_by_the_coordinator(shared, tmp_path):
    (tmp_path / "in.csv").write_text("id,code,dt\n1000,x,1\n")
    with workers("--root", shared.data) as flags:
        shared.run("INSERT INTO t SELECT * FROM 'in.csv'", *flags)
    assert "outside the roots" in shared.job["on_coordinator"][0]["reason"]
    assert shared.run(SUM) == "301\t45850\n"


def test_an_external_table_is_written_and_a_managed_one_is_published(shared):
    shared.run(f"""
        CREATE EXTERNAL TABLE e (id BIGINT) STORED AS PARQUET LOCATION '{shared.data}-e';
        CREATE EXTERNAL TABLE here (id BIGINT) STORED AS PARQUET LOCATION 'here';
        FROM t INSERT INTO e SELECT id INSERT INTO here SELECT id;
        ALTER TABLE t SET TBLPROPERTIES ('tamis.publish' = 'iceberg'); DELETE FROM t WHERE id < 10""")
    for path in (f"{shared.data}-e", "here"):
        assert shared.run(f"SELECT sum(id) FROM '{path}/*.parquet'") == "44850\n"
    keys = list(shared.store.environment.values())
    options = dict(zip(["s3.access-key-id", "s3.secret-access-key", "s3.endpoint"], keys))
    metadata = shared.run("SHOW TBLPROPERTIES t ('metadata_location')").split()[-1]
    published = StaticTable.from_metadata(metadata, options | {"s3.region": "us-east-1"})
    assert sorted(published.scan().to_arrow()["id"].to_pylist()) == list(range(10, 300))
    shared.run("DROP TABLE t")
    assert not shared.store.keys(f"{shared.schema}/_store/published/")


def test_a_warehouse_moves_there_and_back_with_its_history_and_grants(cli, unmade):
    there = unmade()
    cli(
        "-e",
        f"""{TRADES}; DELETE FROM t WHERE id < 100; CREATE USER ana PASSWORD 'made-up'; GRANT SELECT ON TABLE t TO ana;
        CREATE TABLE placed LOCATION '{there.data}-placed' AS SELECT 1 AS n""",
    )
    state = f"{SUM}; {SUM} VERSION AS OF 3 WHERE dt = -1; SHOW GRANTS FOR ana; SHOW HISTORY FOR TABLE t; CHECK TABLE t"
    before = cli("-e", state)
    cli("move", "warehouse", there.url, "--data", there.data)
    assert "moved to" in cli("-e", "INSERT INTO t VALUES (1, '', 1)", status=1)
    assert there.run(f"INSERT INTO placed VALUES (2); {state}") == before
    cli("move", there.url, "back")
    assert "moved to" in there.run(SUM, status=1)
    cli("move", "--undo", there.url)
    assert there.run(SUM) == "200\t39900\n"
    assert cli("-w", "back", "-e", f"INSERT INTO placed VALUES (4); {state}") == before
    assert cli("-w", "back", "-e", "SELECT sum(n) FROM placed") == "7\n"
    assert cli("-e", "SELECT count(*) FROM 'back/t/*/*.parquet'", "-w", "none") == "200\n"


def test_a_move_that_is_killed_at_any_step_is_finished_by_running_it_again(cli, unmade):
    for step in count():
        there = unmade()
        cli("-w", there.schema, "-e", TRADES)
        move = ["move", there.schema, there.url, "--data", f"{there.schema}-data"]
        stopped = os.environ | {"FAILPOINTS": f"step={3 * step}*off->return(kill)"}
        if (
            subprocess.run(
                [BINARY, *move], env=stopped, capture_output=True, check=False
            ).returncode
            == 0
        ):
            break
        cli(*move)
        assert there.run(f"CHECK TABLE t; {SUM}").endswith("300\t44850\n")
    assert step > 2


@pytest.mark.parametrize("version", ["1", "2"])
def test_each_format_moves_whole(cli, unmade, version):
    fixture, there = ROOT / "crates/tamis/tests/formats" / version, unmade()
    shutil.copytree(fixture / "warehouse", "warehouse")
    cli("move", "warehouse", there.url, "--data", there.data)
    assert (
        there.run((fixture / "check.sql").read_text())
        == (fixture / "check.expected.tsv").read_text()
    )


def test_a_backup_to_the_store_copies_only_what_is_new(cli, shared, unmade):
    backup = f"{shared.schema}-backup"
    to = f"BACKUP TO 's3://{BUCKET}/{backup}'"
    shared.run(to)
    listing = lambda: shared.store.request(
        "GET", f"?list-type=2&prefix={backup}%2F_store%2Fdata"
    ).split("<Contents>")[1:-1]
    first = listing()
    time.sleep(1)
    shared.run(f"INSERT INTO t VALUES (1000, 'x', 1); {to}")
    assert (
        len(set(first) - set(listing())) <= 1
        and len(shared.store.keys(f"{backup}/_store/data/")) == 15
    )

    lost = next(key for key in shared.files() if key.endswith(".parquet"))
    shared.store.request("DELETE", f"/{lost}")
    assert shared.run(f"REPAIR TABLE t FROM 's3://{BUCKET}/{backup}'; {SUM}") == "301\t45850\n"
    restored = unmade()
    cli("restore", f"s3://{BUCKET}/{backup}", restored.url, "--data", restored.data)
    cli("restore", f"s3://{BUCKET}/{backup}", "warehouse")
    check = f"{SUM}; {SUM} VERSION AS OF 3"
    assert restored.run(check) == cli("-e", check) == "301\t45850\n300\t44850\n"
    assert "no backup of this warehouse" in restored.run(to, status=1)

    shared.run(f"{NO_HISTORY}; TRUNCATE TABLE t; {to}")
    assert shared.store.keys(f"{backup}/_store/data/") == []


def test_a_backup_that_has_lost_its_lock_harms_no_later_one(cli, shared):
    backup = f"s3://{BUCKET}/{shared.schema}-backup"
    shared.run(NO_HISTORY)
    store_port = int(shared.store.endpoint.rpartition(":")[2])
    with Relay(shared.postgres.port) as catalog, Relay(store_port) as store:
        store.hold_request = b"/catalog-0"
        slow = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{store.port}"}
        command = [BINARY, "-w", shared.through(catalog), "-e", f"BACKUP TO '{backup}'"]
        with subprocess.Popen(command, env=slow):
            assert store.is_holding.wait(30)
            catalog.cut()
            shared.run(f"DELETE FROM t WHERE id > 0; BACKUP TO '{backup}'")
            store.hold_request = None
    cli("restore", backup, "warehouse")
    assert cli("-e", SUM) == "1\t0\n"


def test_a_restored_dump_changes_nothing_until_it_claims_the_files(shared):
    postgres = shared.postgres
    place = ["-h", str(postgres.home), "-p", str(postgres.port), "-U", "tamis"]
    postgres.sql("CREATE DATABASE copy")
    postgres.sql(postgres.run("pg_dump", *place, "-n", shared.schema, "postgres"), "copy")
    copy = shared.url.replace("/postgres?", "/copy?")
    assert shared.run(SUM, url=copy) == "300\t44850\n"
    assert "CLAIM LOCATION" in shared.run("DROP TABLE t PURGE", url=copy, status=1)
    assert len(shared.files()) == 13
    with tamis.connect(shared.url) as running:
        running.execute("VACUUM")
        shared.run(f"CLAIM LOCATION '{shared.data}'; INSERT INTO t VALUES (1, '', 0)", url=copy)
        for statement in ("VACUUM", "DROP TABLE t PURGE"):
            with pytest.raises(tamis.Error, match="does not belong"):
                running.execute(statement)
    assert shared.run(SUM, url=copy) == "301\t44851\n"
    shared.run(f"CLAIM LOCATION '{shared.data}'; CREATE TABLE back (n INT)")
    assert "does not belong" in shared.run("DROP TABLE t PURGE", url=copy, status=1)
    shared.run(f"CLAIM LOCATION '{shared.data}'; DROP TABLE t PURGE", url=copy)
    assert shared.files() == []
    assert "does not belong" in shared.run("CREATE TABLE u (n INT)", status=1)


def test_tls_and_a_password_for_a_user_who_owns_only_a_schema(cli, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [*make.split(), "-keyout", "server.key", "-out", "server.crt"],
        check=True,
        capture_output=True,
    )
    self_signed()
    server = Postgres()
    data = server.home / "data"
    for name in ("server.key", "server.crt"):
        shutil.copy(name, data)
        os.chown(data / name, data.stat().st_uid, -1)
    (data / "postgresql.auto.conf").write_text(
        "ssl = on\nidle_in_transaction_session_timeout = 1\n"
    )
    (data / "pg_hba.conf").write_text(
        "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
    )
    with server:
        server.sql(
            "CREATE USER ana PASSWORD 'made-up-s3cret'; CREATE SCHEMA tamis AUTHORIZATION ana"
        )
        url = lambda query: server.url(query, user="ana")
        assert "PGPASSWORD" in cli("init", url(""), "--data", "data", status=1)
        monkeypatch.setenv("PGPASSWORD", "made-up-s3cret")
        cli("init", url("sslmode=verify-full&sslrootcert=server.crt"), "--data", "data")
        assert (
            cli("-w", url("sslmode=require"), "--job-log", "jobs", "-e", f"{TRADES}; {SUM}")
            == "300\t44850\n"
        )
        by_name = lambda mode: url(f"sslmode={mode}&sslrootcert=server.crt").replace(
            "127.0.0.1", "localhost"
        )
        cli("-w", by_name("verify-ca"), "-e", SUM)
        for refused in (by_name("verify-full"), url("sslmode=verify-full&sslrootcert=cert")):
            said = cli("-w", refused.replace("ana@", "ana:made-up-s3cret@"), "-e", SUM, status=1)
            assert "certificate" in said and "s3cret" not in said
        assert "no encryption" in cli("-w", url("sslmode=disable"), "-e", SUM, status=2)


def test_sqlite_says_when_a_second_machine_opens_it(cli, tmp_path):
    cli("-e", "CREATE TABLE t (n INT)")
    record = tmp_path / "warehouse/_store/machine"
    elsewhere = record.read_text().split("\n")[0] + "\nledger-2\nanother kernel"
    record.write_text(elsewhere)
    done = subprocess.run([BINARY, "-e", "SHOW TABLES"], capture_output=True, text=True, check=True)
    assert "ledger-2 had it last" in done.stderr and "tamis move" in done.stderr
    running = tamis.connect("warehouse")
    running.execute("BEGIN")
    record.write_text(elsewhere)
    assert "ledger-2 is using it" in cli("-e", "SHOW TABLES", status=1)

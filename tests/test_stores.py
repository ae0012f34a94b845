"""Object stores as they really behave, against a mock on loopback."""

import io
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow.parquet
import pytest
from conftest import ROOT

READ = "SELECT * FROM 's3://books/a.csv'"
KEYS = {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "made-up"}
WHEN = "Sun, 18 Aug 2024 00:00:00 GMT"


class Store(BaseHTTPRequestHandler):
    """Lists and reads `objects`, once it has given each status in `refusals`. It is its own proxy."""

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        signed = self.headers["Authorization"].split("Credential=")[1].split("/")
        self.server.seen.append((self.headers["Host"], signed[0], signed[2]))
        key = unquote(url.path).removeprefix("/books").removeprefix("/")
        if refusal := self.server.refusals and self.server.refusals.pop():
            self.answer(refusal, str(self.headers).encode())
        elif "list-type" in url.query:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            ends = {
                name: name.find("/", len(prefix)) + 1 for name in objects if name.startswith(prefix)
            }
            below = {name[:end] for name, end in ends.items() if end}
            items = [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in below]
            stamp = "<ETag>one</ETag><LastModified>2024-08-18T00:00:00Z</LastModified>"
            for name in (name for name, end in ends.items() if not end):
                items.append(
                    f"<Contents><Key>{name}</Key><Size>{len(objects[name])}</Size>{stamp}</Contents>"
                )
            self.answer(200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode())
        elif key in objects:
            size = len(objects[key])
            first, last = map(
                int, self.headers.get("Range", f"=0-{size - 1}").split("=")[1].split("-", 1)
            )
            body, part = objects[key][first : last + 1], f"bytes {first}-{last}/{size}"
            status = 206 if self.headers["Range"] else 200
            self.answer(status, body, Content_Range=part, Last_Modified=WHEN, ETag="one")
        else:
            self.answer(404)

    do_HEAD = do_GET


@pytest.fixture
def store(house, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.objects, server.refusals, server.seen = {"a.csv": b"id\n1\n"}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        house.environment = KEYS | {"HOME": str(tmp_path), "AWS_ENDPOINT_URL": server.url}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_each_bucket_of_a_virtual_hosted_endpoint_has_its_own_host(house, store):
    house.environment |= {
        "HTTP_PROXY": store.url,
        "AWS_ENDPOINT_URL": "http://store.localhost",
        "AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true",
    }
    house.run("SELECT * FROM 's3://one/a.csv' UNION ALL SELECT * FROM 's3://two/a.csv'")
    assert {host for host, *_ in store.seen} == {"one.store.localhost", "two.store.localhost"}


def test_oss_has_its_own_keys_and_endpoint(house, store):
    house.environment = {"HTTP_PROXY": store.url}
    assert "OSS_ACCESS_KEY_ID" in house.refusal("SELECT * FROM 'oss://one/a.csv'")
    house.environment |= {
        "OSS_ACCESS_KEY_ID": "oss",
        "OSS_ACCESS_KEY_SECRET": "made-up",
        "OSS_ENDPOINT": "http://oss-cn-hangzhou.localhost",
    }
    for authority in ["one", "one.oss-cn-hangzhou.localhost"]:
        assert house.rows(f"SELECT * FROM 'oss://{authority}/a.csv'") == [(1,)]
    assert set(store.seen) == {("one.oss-cn-hangzhou.localhost", "oss", "cn-hangzhou")}
    assert "OSS_ENDPOINT" in house.refusal("SELECT * FROM 'oss://one.oss-other.localhost/a.csv'")


def test_throttling_is_waited_out_for_longer_than_other_failures(house, store):
    # The library alone gives up at its seventh failure.
    store.refusals = [503, 429, 500] * 4
    assert house.rows(READ) == [(1,)]
    store.refusals = [503] * 1000
    house.environment["TAMIS_S3_THROTTLE_SECONDS"] = "1"
    assert "503" in house.refusal(READ)
    assert len(store.refusals) > 950


@pytest.mark.parametrize("statement", [READ, "INSERT INTO t SELECT * FROM 's3://books/a.parquet'"])
def test_a_cancel_ends_the_wait_for_a_store_that_throttles(house, store, statement):
    pyarrow.parquet.write_table(pyarrow.table({"id": [1]}), file := io.BytesIO())
    store.objects["a.parquet"] = file.getvalue()
    house.run(f"CREATE TABLE t (id INT); {statement}")
    # The last request is made as a CSV file is bound, and as a Parquet file is scanned.
    store.refusals = [503] * 1000 + [None] * (len(store.seen) - 1)
    assert "cancelled" in house.refusal(f"SET tamis.statement_timeout=1s; {statement}")
    assert len(store.refusals) < 1000


def test_a_profile_gives_what_the_environment_does_not(house, store, tmp_path):
    def signed_as(**variables):
        house.environment = {"HOME": str(tmp_path), **variables}
        assert house.rows(READ) == [(1,)]
        return store.seen[-1][1:]

    house.environment = {"HOME": str(tmp_path)}
    assert "no credentials" in house.refusal(READ)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(
        f"[default]\nendpoint_url={store.url}\n\n# The bills\n[profile Bills]\nregion = eu-west-1\n"
        f"s3 =\n  region = nested\nendpoint_url = {store.url}\n[profile sso]\nsso_session = work\n"
    )
    (tmp_path / ".aws/credentials").write_text(
        "[default]\r\naws_access_key_id=first\r\naws_secret_access_key=made/up+1=\r\n"
        "[Bills]\r\nAWS_ACCESS_KEY_ID = second\r\naws_secret_access_key = made-up\r\naws_session_token = t0ken\r\n"
    )
    assert signed_as() == ("first", "us-east-1")
    assert signed_as(AWS_PROFILE="Bills", AWS_REGION="cn-north-1", **KEYS) == ("own", "cn-north-1")
    assert signed_as(AWS_PROFILE="Bills") == ("second", "eu-west-1")
    store.refusals = [400] * 9
    assert "x-amz-security-token: ***" in house.refusal(READ)
    for profile, cause in [("sso", "sso_session"), ("bills", "such a profile")]:
        house.environment["AWS_PROFILE"] = profile
        assert cause in house.refusal(READ)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "endpoint"),
        ("AWS_ENDPOINT_URL", "http://ana:s3cret@127.0.0.1:1", "endpoint"),
        ("AWS_ACCESS_KEY_ID", "own\r", "key's id"),
        ("AWS_SESSION_TOKEN", "s3cret\n", "session token"),
        ("AWS_REGION", "eu west", "region"),
    ],
)
def test_a_bad_setting_is_named(house, store, variable, value, cause):
    house.environment[variable] = value
    message = house.refusal(READ)
    assert cause in message and "s3cret" not in message and not store.seen


def test_a_path_means_what_it_does_on_a_disk(house, store):
    store.objects |= {"in/b[1].csv": b"id\n2\n", "in/b1.csv": b"id\n3\n", "d[/c.csv": b"id\n4\n"}
    for path, found in [
        ("in/b[1].csv", 2),
        ("in/b[12].csv", 3),
        ("in//b1.csv", 3),
        ("d[/c.csv", 4),
    ]:
        assert house.rows(f"SELECT * FROM 's3://books/{path}'") == [(found,)]
    store.objects["in//lost.csv"] = b"id\n5\n"
    assert "one with `//`" in house.refusal("SELECT * FROM 's3://books/in/*.csv'")


def test_a_marked_directory_is_an_empty_partition(house, store):
    store.objects |= {
        "t/": b"",
        "t/dt=1/": b"",
        "t/dt=2_$folder$": b"",
        "t/dt=3_$folder$": b"",
        "t/dt=3/a": b"7\n",
    }
    house.run("""
        CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (dt INT) STORED AS TEXTFILE LOCATION 's3://books/t';
        MSCK REPAIR TABLE t; MSCK REPAIR TABLE t SYNC PARTITIONS""")
    assert house.rows("SHOW PARTITIONS t") == [("dt=1",), ("dt=2",), ("dt=3",)]
    assert house.rows("MSCK TABLE t") == [] and house.rows("SELECT * FROM t") == [(7, 3)]


def test_a_forked_child_reads_after_its_parent_has(house, store):
    script = f"""if True:
        import multiprocessing, tamis
        def read():
            return tamis.connect({str(house.path)!r}).execute({READ!r}).fetchall()
        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.apply_async(read).get(60), read())"""
    environment = house.environment | {"PYTHONPATH": str(ROOT / "python")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["[(1,)]"] * 4

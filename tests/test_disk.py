"""A power cut at any moment, and a disk that is really full."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

# Stops the process before each sync, until the test has noted what that makes durable.
SYNC_WATCHER = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

int fsync(int fd) {
    char reply;
    pthread_mutex_lock(&turn);
    dprintf(atoi(getenv("SYNCS")), "/proc/%d/fd/%d\n", getpid(), fd);
    int is_answered = read(atoi(getenv("REPLIES")), &reply, 1) == 1;
    pthread_mutex_unlock(&turn);
    return is_answered ? 0 : -1;
}

int fdatasync(int fd) { return fsync(fd); }
"""


class Disk:
    """What a directory would hold after a power cut. All that is there at first counts as synced."""

    def __init__(self, root):
        self.descriptors, self.synced = {}, {}
        self.root = self.inode(root)
        for path in [root, *root.rglob("*")]:
            self.sync(path)

    def inode(self, path):
        """It stays open, so that its number is not used again and its bytes can still be read."""
        number = os.stat(path).st_ino
        if number not in self.descriptors:
            self.descriptors[number] = os.open(path, os.O_RDONLY)
        return number

    def current(self, inode):
        path = Path(f"/proc/self/fd/{self.descriptors[inode]}")
        if not path.is_dir():
            return path.read_bytes()
        return {
            entry.name: self.inode(entry) for entry in path.iterdir() if entry.name != "reserve"
        }

    def sync(self, path):
        inode = self.inode(path)
        self.synced[inode] = self.current(inode)

    def after_cut(self, keeps_names, keeps_bytes, inode=None):
        """A tree of pairs. The disk may also have written either kind of thing unasked."""
        inode = inode or self.root
        if not os.path.isdir(f"/proc/self/fd/{self.descriptors[inode]}"):
            return self.current(inode) if keeps_bytes else self.synced.get(inode, b"")
        names = self.current(inode) if keeps_names else self.synced.get(inode, {})
        return tuple(
            (name, self.after_cut(keeps_names, keeps_bytes, names[name])) for name in sorted(names)
        )

    def cuts(self):
        return {self.after_cut(*kept) for kept in [(False, False), (True, False), (False, True)]}


def write_tree(tree, path):
    if isinstance(tree, bytes):
        path.write_bytes(tree)
        return
    path.mkdir()
    for name, inner in tree:
        write_tree(inner, path / name)


def cuts_during(script, root):
    """What a cut could leave while the script runs, and what it could leave once it has succeeded."""
    library = root.parent / "watcher.so"
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"]
    subprocess.run(compiler, input=SYNC_WATCHER, text=True, check=True)
    disk, during = Disk(root), set()
    (syncs, to_test), (to_process, replies) = os.pipe(), os.pipe()
    environment = {"LD_PRELOAD": str(library), "SYNCS": str(to_test), "REPLIES": str(to_process)}
    command = [BINARY, "-w", root / "warehouse", "--threads", "1", "-e", script]
    with subprocess.Popen(command, env=environment, pass_fds=[to_test, to_process]) as process:
        os.close(to_test)
        with open(syncs) as paths:
            for path in paths:
                during |= disk.cuts()
                disk.sync(path.strip())
                os.write(replies, b".")
    after = disk.cuts()
    for descriptor in [to_process, replies, *disk.descriptors.values()]:
        os.close(descriptor)
    assert process.returncode == 0
    return during - after, after


TABLES = """
    CREATE TABLE t (id INT, code STRING) PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS;
    CREATE INDEX by_code ON t (code) INCLUDE (*);
    INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'y');
    DELETE FROM t WHERE id = 2;
    CREATE TABLE u (id INT) STORED AS TEXTFILE TBLPROPERTIES ('odps.timemachine.retention.days' = '0');
    INSERT INTO u VALUES (7)"""
STATE = "SELECT * FROM t ORDER BY id; SELECT * FROM u; SHOW TABLES"
CHECK = "CREATE DATABASE next; CHECK TABLE t; CHECK TABLE u"


def assert_old_or_new(cli, root, script, state, check):
    def state_of(tree):
        shutil.rmtree("cut", ignore_errors=True)
        write_tree(tree, Path("cut"))
        found = cli("-w", "cut/warehouse", "-e", state)
        cli("-w", "cut/warehouse", "-e", check)
        return found

    old = state_of(Disk(root).after_cut(False, False))
    during, after = cuts_during(script, root)
    new = cli("-w", root / "warehouse", "-e", state)
    assert {state_of(tree) for tree in during} == {old, new}
    assert {state_of(tree) for tree in after} == {new}


@pytest.mark.parametrize(
    "script",
    [
        "FROM (SELECT 5 AS id) s INSERT INTO t SELECT id, 'e', 'z' INSERT OVERWRITE u SELECT id",
        "BEGIN; UPDATE t SET code = 'c'; CREATE TABLE c CLONE t; INSERT OVERWRITE u VALUES (8); COMMIT",
        "RESTORE TABLE t TO VERSION AS OF 3",
        "BEGIN; ALTER TABLE t CHANGE id id STRING; TRUNCATE TABLE u; COMMIT; PURGE TABLE t",
    ],
    ids=["two tables", "a transaction", "a restore", "a purge"],
)
def test_a_power_cut_leaves_the_old_tables_or_the_new(cli, tmp_path, script):
    cli("-w", "disk/warehouse", "-e", TABLES)
    assert_old_or_new(cli, tmp_path / "disk", script, STATE, CHECK)


def test_a_power_cut_during_the_first_write_or_an_upgrade_loses_nothing(cli, tmp_path):
    Path("disk").mkdir()
    create = "CREATE TABLE t AS SELECT 1 AS id"
    assert_old_or_new(
        cli,
        tmp_path / "disk",
        create,
        "SHOW TABLES",
        "CREATE TABLE IF NOT EXISTS t (id INT); CHECK TABLE t",
    )

    fixture = ROOT / "crates/tamis/tests/formats/1"
    shutil.copytree(fixture / "warehouse", "old/warehouse")
    state = (fixture / "check.sql").read_text() + "; SHOW DATABASES"
    assert_old_or_new(cli, tmp_path / "old", "CREATE DATABASE new", state, "CHECK TABLE trades")


def test_a_full_disk_can_be_read_and_purged(cli):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this user cannot mount a small disk")
    script = """
        mkdir disk; mount -t tmpfs -o size=12m tmpfs disk; cd disk
        fill() { ! cat /dev/zero >> filler 2>/dev/null; }
        "$0" -e "CREATE TABLE t AS SELECT md5(value) AS a FROM range(100000); INSERT OVERWRITE t VALUES ('x')"
        fill
        "$0" -e "SELECT * FROM t; SHOW HISTORY FOR TABLES" | cut -f 1,4
        "$0" -e "INSERT INTO t VALUES ('y')" 2>&1 | grep -o "PURGE TABLE"
        "$0" -e "PURGE TABLE t; INSERT INTO t VALUES ('z')"
        fill
        "$0" -e "CREATE TABLE c CLONE t; DROP TABLE t PURGE; SELECT count(*) FROM c"
    """
    printed = subprocess.check_output(["unshare", "-rm", "sh", "-ec", script, BINARY], text=True)
    assert printed.split() == ["x", "2", "t", "PURGE", "TABLE", "2"]

-- Format version 1. `stored.rs` defines the JSON.

-- One row: the number of the latest commit.
CREATE TABLE clock (commit_number INTEGER NOT NULL) STRICT;
INSERT INTO clock VALUES (0);

CREATE TABLE databases (
    name    TEXT PRIMARY KEY,
    comment TEXT
) STRICT, WITHOUT ROWID;
INSERT INTO databases VALUES ('default', NULL);

-- Views too. Ids are never reused, so that a writer can tell its table from a new one of the same
-- name. A temporary table's `owner` is its session's lease, and any other's is empty.
-- In every table, `_at` is the number of a commit, and `_time` is seconds since 1970.
CREATE TABLE tables (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    database     TEXT NOT NULL REFERENCES databases,
    name         TEXT NOT NULL,
    owner        TEXT NOT NULL,
    definition   TEXT NOT NULL,
    defined_at   INTEGER NOT NULL,
    created_time INTEGER NOT NULL,
    partition_count INTEGER NOT NULL DEFAULT 0,
    UNIQUE (database, name, owner)
) STRICT;
CREATE INDEX tables_by_owner ON tables (owner);

-- A table with no partition columns has at most one partition, whose name is empty.
-- Only an external table's partitions have a `location`. One that `is_exempt` has no lifecycle.
-- `lead` is its first value, if that is an integer, text or a time. The counts sum up its files.
CREATE TABLE partitions (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id     INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    name         TEXT NOT NULL,
    part_values  TEXT NOT NULL,
    location     TEXT,
    changed_at   INTEGER NOT NULL,
    changed_time INTEGER NOT NULL,
    is_exempt    INTEGER NOT NULL DEFAULT 0,
    lead         ANY,
    file_count   INTEGER NOT NULL DEFAULT 0,
    row_count    INTEGER NOT NULL DEFAULT 0,
    byte_count   INTEGER NOT NULL DEFAULT 0,
    page_count   INTEGER NOT NULL DEFAULT 0,
    bucket_count INTEGER NOT NULL DEFAULT 0,
    UNIQUE (table_id, name)
) STRICT;
CREATE INDEX partitions_by_lead ON partitions (table_id, lead);
CREATE TRIGGER partition_added AFTER INSERT ON partitions BEGIN
    UPDATE tables SET partition_count = partition_count + 1 WHERE id = new.table_id;
END;
CREATE TRIGGER partition_removed AFTER DELETE ON partitions BEGIN
    UPDATE tables SET partition_count = partition_count - 1 WHERE id = old.table_id;
END;

-- A column has a row here if it has bounds in every file that has rows.
CREATE TABLE partition_bounds (
    partition_id INTEGER NOT NULL REFERENCES partitions ON DELETE CASCADE,
    position     INTEGER NOT NULL,
    min          TEXT NOT NULL,
    max          TEXT NOT NULL,
    PRIMARY KEY (partition_id, position)
) STRICT, WITHOUT ROWID;

-- What ANALYZE TABLE found in a column, until its partition is next written.
CREATE TABLE statistics (
    partition_id   INTEGER NOT NULL REFERENCES partitions ON DELETE CASCADE,
    position       INTEGER NOT NULL,
    null_count     INTEGER NOT NULL,
    distinct_count INTEGER NOT NULL,
    min            TEXT,
    max            TEXT,
    PRIMARY KEY (partition_id, position)
) STRICT, WITHOUT ROWID;

-- So that a statement can tell that a partition which it read has gone since.
CREATE TABLE dropped_partitions (
    table_id    INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    part_values TEXT NOT NULL,
    changed_at  INTEGER NOT NULL,
    PRIMARY KEY (table_id, part_values)
) STRICT, WITHOUT ROWID;

CREATE TABLE layouts (
    id         INTEGER PRIMARY KEY,
    definition TEXT NOT NULL UNIQUE
) STRICT;

-- `path` is relative to the warehouse. `name` is the file's name in the view.
-- An external table's file has an absolute path, which other tables may share, and the time at
-- which it was `modified`, in nanoseconds since 1970. A file on S3 has a URL for its path, and a
-- hash of its ETag for that time. A managed file has the root of its `checksums`.
CREATE TABLE files (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    partition_id INTEGER NOT NULL REFERENCES partitions ON DELETE CASCADE,
    name         TEXT NOT NULL,
    path         TEXT NOT NULL,
    format       TEXT NOT NULL,
    layout_id    INTEGER NOT NULL REFERENCES layouts,
    bucket       INTEGER,
    column_count INTEGER NOT NULL,
    row_count    INTEGER NOT NULL,
    byte_count   INTEGER NOT NULL,
    page_count   INTEGER NOT NULL,
    modified     INTEGER,
    checksums    BLOB,
    UNIQUE (partition_id, name)
) STRICT;
CREATE INDEX files_by_path ON files (path);

-- A column with no row here has unknown bounds in that file.
CREATE TABLE bounds (
    file_id  INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    position INTEGER NOT NULL,
    min      TEXT NOT NULL,
    max      TEXT NOT NULL,
    PRIMARY KEY (file_id, position)
) STRICT, WITHOUT ROWID;

-- `indexes.rs` explains these two. A run was made for `row_count` rows, and has `live_rows` left.
CREATE TABLE index_runs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id   INTEGER NOT NULL,
    index_name TEXT NOT NULL,
    path       TEXT NOT NULL UNIQUE,
    byte_count INTEGER NOT NULL,
    bits       INTEGER NOT NULL CHECK (bits BETWEEN 0 AND 48),
    row_count  INTEGER NOT NULL DEFAULT 0,
    live_rows  INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE indexed_files (
    file_id      INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    index_name   TEXT NOT NULL,
    table_id     INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    row_count    INTEGER NOT NULL,
    run_id       INTEGER,
    number       INTEGER,
    PRIMARY KEY (file_id, index_name)
) STRICT, WITHOUT ROWID;
CREATE INDEX indexed_files_by_run ON indexed_files (run_id, number);
CREATE TRIGGER file_covered AFTER UPDATE OF run_id ON indexed_files BEGIN
    UPDATE index_runs SET live_rows = live_rows - old.row_count WHERE id = old.run_id;
    UPDATE index_runs SET live_rows = live_rows + new.row_count WHERE id = new.run_id;
END;
CREATE TRIGGER file_uncovered AFTER DELETE ON indexed_files BEGIN
    UPDATE index_runs SET live_rows = live_rows - old.row_count WHERE id = old.run_id;
END;

-- Files that left their table, and that an older snapshot may still be reading.
-- Those on S3, with any that a failed write uploaded, stay here until a VACUUM.
CREATE TABLE retired_files (
    path       TEXT PRIMARY KEY,
    retired_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Directories of the view that a commit changed, until they have been brought up to date.
CREATE TABLE stale_directories (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    database       TEXT NOT NULL,
    table_name     TEXT NOT NULL,
    partition_name TEXT NOT NULL
) STRICT;

-- Files outside the warehouse that an export wrote, as it left them. Only these are ever replaced.
CREATE TABLE exports (
    directory  TEXT NOT NULL,
    name       TEXT NOT NULL,
    byte_count INTEGER NOT NULL,
    modified   INTEGER NOT NULL,
    PRIMARY KEY (directory, name, byte_count, modified)
) STRICT, WITHOUT ROWID;

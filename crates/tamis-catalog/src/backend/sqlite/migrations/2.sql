-- Format version 2. `stored.rs` defines the JSON, and `rows.rs` the checksums.
--
-- A row that has `began` and `ended` belongs to the versions from `began` up to, but not including,
-- `ended`. While it is current, `ended` is 9223372036854775807. Nothing else in it ever changes: a
-- commit ends it, and adds another. It is deleted once its table's retention has passed. Any new kind
-- of object is to be kept in the same way.
--
-- Ids are never used twice, though a table that is undropped has its own again.
-- A `_time` is in seconds since 1970, unless it says otherwise.

-- One row. `id` is random, and `retention_days` is NULL for the default.
CREATE TABLE warehouse (
    id                TEXT NOT NULL,
    version           INTEGER NOT NULL,
    retention_days    INTEGER,
    last_table_id     INTEGER NOT NULL,
    last_partition_id INTEGER NOT NULL,
    last_file_id      INTEGER NOT NULL,
    last_run_id       INTEGER NOT NULL,
    checksum          INTEGER NOT NULL
) STRICT;

-- The latest commit, and each that begins or ends a row of `databases`, `functions`, `principals`,
-- `catalogs` or `table_versions`. `time` is in microseconds.
CREATE TABLE commits (
    version   INTEGER PRIMARY KEY,
    time      INTEGER NOT NULL,
    user      TEXT,
    statement TEXT NOT NULL,
    checksum  INTEGER NOT NULL
) STRICT;

-- These rows are never deleted, nor are those of `functions`, `principals` and `catalogs`.
CREATE TABLE databases (
    name       TEXT NOT NULL,
    comment    TEXT,
    location   TEXT,
    properties TEXT NOT NULL,
    -- The version of its CREATE, which tells it from an earlier database of its name.
    created_at INTEGER NOT NULL,
    began      INTEGER NOT NULL,
    ended      INTEGER NOT NULL,
    checksum   INTEGER NOT NULL,
    PRIMARY KEY (name, ended)
) STRICT, WITHOUT ROWID;

-- `statement` made the function, while `used_database` was in use.
CREATE TABLE functions (
    database      TEXT NOT NULL,
    name          TEXT NOT NULL,
    statement     TEXT NOT NULL,
    used_database TEXT NOT NULL,
    began         INTEGER NOT NULL,
    ended         INTEGER NOT NULL,
    checksum      INTEGER NOT NULL,
    PRIMARY KEY (database, name, ended)
) STRICT, WITHOUT ROWID;

-- Users and roles. `definition` has their grants, and a user's salted verifier.
CREATE TABLE principals (
    name       TEXT NOT NULL,
    definition TEXT NOT NULL,
    began      INTEGER NOT NULL,
    ended      INTEGER NOT NULL,
    checksum   INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX principals_by_ended ON principals (ended, name);
CREATE INDEX principals_by_began ON principals (began);

-- Attached catalogs. A table of one is in `tables` once it has been indexed or written, and its `database`
-- is then the catalog's name, a dot and its own.
CREATE TABLE catalogs (
    name     TEXT NOT NULL,
    kind     TEXT NOT NULL,
    options  TEXT NOT NULL,
    began    INTEGER NOT NULL,
    ended    INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (name, ended)
) STRICT, WITHOUT ROWID;

-- What queries have found of other writers' files. It is a cache, and belongs to no version.
CREATE TABLE observations (
    directory  TEXT NOT NULL,
    question   INTEGER NOT NULL,
    answer     TEXT NOT NULL,
    noted_time INTEGER NOT NULL,
    checksum   INTEGER NOT NULL,
    PRIMARY KEY (directory, question)
) STRICT;
CREATE INDEX observations_by_time ON observations (noted_time);

-- Views too. A temporary table's `session` is its session's lease, and any other's is empty. Format 1
-- called that `owner`. A program of then that is still running would take a temporary clone's files for
-- its alone, so its query must fail.
CREATE TABLE tables (
    id           INTEGER NOT NULL,
    database     TEXT NOT NULL,
    name         TEXT NOT NULL,
    session      TEXT NOT NULL,
    definition   TEXT NOT NULL,
    created_time INTEGER NOT NULL,
    began        INTEGER NOT NULL,
    ended        INTEGER NOT NULL,
    checksum     INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX tables_by_id ON tables (id, ended);
CREATE UNIQUE INDEX tables_by_name ON tables (database, name, ended, session);
CREATE INDEX tables_by_session ON tables (session);

-- A row for each name that a deleted row of `tables` had, with the last version at which one `ended`.
CREATE TABLE forgotten_names (
    database TEXT NOT NULL,
    name     TEXT NOT NULL,
    ended    INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (database, name)
) STRICT, WITHOUT ROWID;

-- A row for each commit that changes anything of a table. A table can be read at just those versions for
-- which it has a row here.
CREATE TABLE table_versions (
    table_id        INTEGER NOT NULL,
    partition_count INTEGER NOT NULL,
    file_count      INTEGER NOT NULL,
    row_count       INTEGER NOT NULL,
    byte_count      INTEGER NOT NULL,
    began           INTEGER NOT NULL,
    ended           INTEGER NOT NULL,
    checksum        INTEGER NOT NULL,
    PRIMARY KEY (table_id, ended)
) STRICT, WITHOUT ROWID;
CREATE INDEX table_versions_by_began ON table_versions (began);
CREATE INDEX table_versions_by_ended ON table_versions (ended);

-- A row for each table that has a past, so that a commit finds what is due without reading any history.
-- `days` is NULL for the warehouse's. `oldest_time` is when its oldest version ended, in microseconds.
CREATE TABLE expiries (
    table_id    INTEGER PRIMARY KEY,
    days        INTEGER,
    oldest_time INTEGER NOT NULL,
    checksum    INTEGER NOT NULL
) STRICT;

-- A table with no partition columns has at most one partition, whose name is empty. Only an external
-- table's partitions have a `location`. One that `is_exempt` has no lifecycle. `lead` is its first value,
-- if that is an integer, text or a time. `changed_at` is a version. The counts sum up its files.
CREATE TABLE partitions (
    id           INTEGER NOT NULL,
    table_id     INTEGER NOT NULL,
    name         TEXT NOT NULL,
    part_values  TEXT NOT NULL,
    location     TEXT,
    lead         ANY,
    changed_at   INTEGER NOT NULL,
    changed_time INTEGER NOT NULL,
    is_exempt    INTEGER NOT NULL,
    file_count   INTEGER NOT NULL,
    row_count    INTEGER NOT NULL,
    byte_count   INTEGER NOT NULL,
    page_count   INTEGER NOT NULL,
    bucket_count INTEGER NOT NULL,
    began        INTEGER NOT NULL,
    ended        INTEGER NOT NULL,
    checksum     INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX partitions_by_id ON partitions (id, ended, began);
CREATE UNIQUE INDEX partitions_by_name ON partitions (table_id, ended, name);
CREATE INDEX partitions_by_lead ON partitions (table_id, ended, lead);

-- These two belong to the row of `partitions` that began at `partition_began`. A column has bounds if it
-- has them in every file that has rows.
CREATE TABLE partition_bounds (
    partition_id    INTEGER NOT NULL,
    partition_began INTEGER NOT NULL,
    column_id       INTEGER NOT NULL,
    min             TEXT NOT NULL,
    max             TEXT NOT NULL,
    checksum        INTEGER NOT NULL,
    PRIMARY KEY (partition_id, partition_began, column_id)
) STRICT, WITHOUT ROWID;

-- `statistics` are those of ANALYZE TABLE, and `summaries` what was counted as rows were written.
CREATE TABLE partition_details (
    partition_id    INTEGER NOT NULL,
    partition_began INTEGER NOT NULL,
    bucket_counts   TEXT NOT NULL,
    statistics      TEXT NOT NULL,
    summaries       TEXT NOT NULL,
    checksum        INTEGER NOT NULL,
    PRIMARY KEY (partition_id, partition_began)
) STRICT;

-- The columns that a file holds, by id, and its buckets and order.
CREATE TABLE layouts (
    id         INTEGER PRIMARY KEY,
    definition TEXT NOT NULL UNIQUE,
    checksum   INTEGER NOT NULL
) STRICT;

-- `name` is the file's in the Hive layout. `path` is relative to the warehouse, or absolute, or a URL.
-- Clones and restores share a path. Tamis wrote a file that `is_owned`, has the root of its `checksums`,
-- and removes it once no such row has its path. Any other is an external table's, and has the time at
-- which it was `modified`, in nanoseconds, or on S3 a hash of its ETag.
CREATE TABLE files (
    id           INTEGER PRIMARY KEY,
    table_id     INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    name         TEXT NOT NULL,
    path         TEXT NOT NULL,
    is_owned     INTEGER NOT NULL,
    layout_id    INTEGER NOT NULL,
    bucket       INTEGER,
    row_count    INTEGER NOT NULL,
    byte_count   INTEGER NOT NULL,
    page_count   INTEGER NOT NULL,
    modified     INTEGER,
    checksums    BLOB,
    began        INTEGER NOT NULL,
    ended        INTEGER NOT NULL,
    checksum     INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX files_by_partition ON files (partition_id, ended, name);
CREATE INDEX files_by_table ON files (table_id, ended);
CREATE INDEX files_by_path ON files (path, ended);

-- A column with no row here has unknown bounds in that file.
CREATE TABLE bounds (
    file_id   INTEGER NOT NULL,
    column_id INTEGER NOT NULL,
    min       TEXT NOT NULL,
    max       TEXT NOT NULL,
    checksum  INTEGER NOT NULL,
    PRIMARY KEY (file_id, column_id)
) STRICT, WITHOUT ROWID;

-- A run was made for `row_count` rows, and has `live_rows` left.
CREATE TABLE index_runs (
    id         INTEGER NOT NULL,
    table_id   INTEGER NOT NULL,
    index_name TEXT NOT NULL,
    path       TEXT NOT NULL,
    byte_count INTEGER NOT NULL,
    bits       INTEGER NOT NULL CHECK (bits BETWEEN 0 AND 48),
    row_count  INTEGER NOT NULL,
    live_rows  INTEGER NOT NULL,
    began      INTEGER NOT NULL,
    ended      INTEGER NOT NULL,
    checksum   INTEGER NOT NULL,
    PRIMARY KEY (table_id, ended, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX index_runs_by_path ON index_runs (path, ended);

-- A row for each index and each file of its table that has rows. `run_id` is NULL until a run covers it.
CREATE TABLE indexed_files (
    file_id      INTEGER NOT NULL,
    table_id     INTEGER NOT NULL,
    index_name   TEXT NOT NULL,
    partition_id INTEGER NOT NULL,
    row_count    INTEGER NOT NULL,
    run_id       INTEGER,
    number       INTEGER,
    began        INTEGER NOT NULL,
    ended        INTEGER NOT NULL,
    checksum     INTEGER NOT NULL,
    PRIMARY KEY (file_id, index_name, ended)
) STRICT, WITHOUT ROWID;
CREATE INDEX indexed_files_by_run ON indexed_files (run_id, table_id, ended, number);
CREATE INDEX indexed_files_by_table ON indexed_files (table_id, ended);

-- Names in the Hive layout that a commit gave to a file or took from one, until the directory has been
-- brought up to date. The file is kept until then, since it is the proof that the name is ours.
CREATE TABLE stale_links (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    database       TEXT NOT NULL,
    table_name     TEXT NOT NULL,
    partition_name TEXT NOT NULL,
    name           TEXT,
    path           TEXT
) STRICT;

-- The files of external tables that a commit has shown to other engines, or hidden from them. `kind` is `show`,
-- `hide` or `drop` until the move has been made. Then a hidden file is `kept`, until no version of its table
-- has it and no lease reads one before `retired_at`. If none ever had it, it stays until `keep_until`. Only the
-- `instance` of the warehouse that hid a file removes it, and not a copy.
CREATE TABLE moved_files (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id   INTEGER NOT NULL,
    path       TEXT NOT NULL,
    byte_count INTEGER NOT NULL,
    modified   INTEGER,
    root       TEXT NOT NULL,
    kind       TEXT NOT NULL,
    keep_until INTEGER,
    retired_at INTEGER,
    instance   TEXT NOT NULL
) STRICT;
CREATE INDEX moved_files_by_table ON moved_files (table_id);
CREATE INDEX moved_files_pending ON moved_files (id) WHERE kind <> 'kept';
CREATE INDEX moved_files_by_keep_until ON moved_files (keep_until) WHERE keep_until IS NOT NULL;
CREATE INDEX moved_files_by_retired_at ON moved_files (retired_at) WHERE retired_at IS NOT NULL;

-- Hidden files that a lease may have made for an external table. Those that are left when it has ended are
-- removed, unless a move is yet to show them.
CREATE TABLE staged_files (
    path     TEXT PRIMARY KEY,
    lease    TEXT NOT NULL,
    instance TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The tables that may have Iceberg's metadata, with the oldest and the newest version that it lists. Those
-- are NULL while it is being changed.
CREATE TABLE publications (
    table_id INTEGER PRIMARY KEY,
    oldest   INTEGER,
    newest   INTEGER
) STRICT;

-- It has a row once the warehouse has been moved, and then no statement runs.
CREATE TABLE successor (
    location TEXT NOT NULL
) STRICT;

-- `retired_files` and `exports` are as `1.sql` made them. A file is retired when the last row that has its
-- path is deleted.

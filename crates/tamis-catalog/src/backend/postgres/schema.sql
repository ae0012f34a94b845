-- Format version 2 in PostgreSQL. SQLite's `2.sql` says what each table holds, and the two must keep the same columns.
--
-- Text that is searched is ordered by its bytes, as SQLite's text is. `connection.rs` says how text holds a NUL, and how `lead`
-- holds a value of either type.

-- One row. `data` is the directory at which relative paths start, and `instance` the database that owns it.
CREATE TABLE catalog (
    format   bigint NOT NULL,
    data     text NOT NULL,
    instance text NOT NULL
);

-- A lease is live while a session holds the advisory lock `lock_key`. `missed_at` is when it was first found not to be, in
-- microseconds since 1970. `grace_seconds` later it `has_ended`, and can never be taken up again.
-- A later format changes the check, which stops the programs that are still running.
CREATE TABLE leases (
    name              text COLLATE "C" PRIMARY KEY,
    lock_key          bigint NOT NULL,
    format            bigint NOT NULL CONSTRAINT upgrade_tamis_to_read_this_format CHECK (format = 2),
    grace_seconds     bigint NOT NULL,
    read_version      bigint,
    committed_version bigint,
    missed_at         bigint,
    has_ended         bigint NOT NULL DEFAULT 0
);

-- The directories outside its own to which a lease may have uploaded files. Each such file has the lease in its name.
CREATE TABLE uploads (
    lease     text COLLATE "C" NOT NULL REFERENCES leases ON DELETE CASCADE,
    directory text NOT NULL
);
CREATE INDEX ON uploads (lease);

CREATE TABLE successor (location text NOT NULL);

CREATE TABLE warehouse (
    id text NOT NULL, version bigint NOT NULL, retention_days bigint, last_table_id bigint NOT NULL,
    last_partition_id bigint NOT NULL, last_file_id bigint NOT NULL, last_run_id bigint NOT NULL, checksum bigint NOT NULL
);

CREATE TABLE commits (
    version bigint PRIMARY KEY, time bigint NOT NULL, "user" text, statement text NOT NULL, checksum bigint NOT NULL
);

CREATE TABLE databases (
    name text COLLATE "C" NOT NULL, comment text, location text, properties text NOT NULL, created_at bigint NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (name, ended)
);

CREATE TABLE functions (
    database text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, statement text NOT NULL, used_database text NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (database, name, ended)
);

CREATE TABLE principals (
    name text COLLATE "C" NOT NULL, definition text NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (ended, name)
);
CREATE INDEX ON principals (began);

CREATE TABLE catalogs (
    name text COLLATE "C" NOT NULL, kind text NOT NULL, options text NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (name, ended)
);

CREATE TABLE observations (
    directory text COLLATE "C" NOT NULL, question bigint NOT NULL, answer text NOT NULL, noted_time bigint NOT NULL,
    checksum bigint NOT NULL,
    PRIMARY KEY (directory, question)
);
CREATE INDEX ON observations (noted_time);

CREATE TABLE tables (
    id bigint NOT NULL, database text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, session text COLLATE "C" NOT NULL,
    definition text NOT NULL, created_time bigint NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (id, ended),
    UNIQUE (name, ended, database, session)
);
CREATE INDEX ON tables (database, ended);
CREATE INDEX ON tables (session) WHERE session > '';

CREATE TABLE forgotten_names (
    database text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (database, name)
);

CREATE TABLE table_versions (
    table_id bigint NOT NULL, partition_count bigint NOT NULL, file_count bigint NOT NULL, row_count bigint NOT NULL,
    byte_count bigint NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (table_id, ended)
);
CREATE INDEX ON table_versions (began);
CREATE INDEX ON table_versions (ended);

CREATE TABLE expiries (
    table_id bigint PRIMARY KEY, days bigint, oldest_time bigint NOT NULL, checksum bigint NOT NULL
);

CREATE TABLE partitions (
    id bigint NOT NULL, table_id bigint NOT NULL, name text COLLATE "C" NOT NULL, part_values text NOT NULL, location text,
    lead text COLLATE "C", changed_at bigint NOT NULL, changed_time bigint NOT NULL, is_exempt bigint NOT NULL,
    file_count bigint NOT NULL, row_count bigint NOT NULL, byte_count bigint NOT NULL, page_count bigint NOT NULL,
    bucket_count bigint NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (id, ended),
    UNIQUE (table_id, ended, name)
);
CREATE INDEX ON partitions (table_id, ended, lead NULLS FIRST);

CREATE TABLE partition_bounds (
    partition_id bigint NOT NULL, partition_began bigint NOT NULL, column_id bigint NOT NULL, min text NOT NULL,
    max text NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (partition_id, partition_began, column_id)
);

CREATE TABLE partition_details (
    partition_id bigint NOT NULL, partition_began bigint NOT NULL, bucket_counts text NOT NULL, statistics text NOT NULL,
    summaries text NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (partition_id, partition_began)
);

CREATE TABLE layouts (id bigint PRIMARY KEY, definition text NOT NULL, checksum bigint NOT NULL);
-- A wide table's is too long for a B-tree.
CREATE INDEX ON layouts USING hash (definition);

CREATE TABLE files (
    id bigint PRIMARY KEY, table_id bigint NOT NULL, partition_id bigint NOT NULL, name text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL, is_owned bigint NOT NULL, layout_id bigint NOT NULL, bucket bigint, row_count bigint NOT NULL,
    byte_count bigint NOT NULL, page_count bigint NOT NULL, modified bigint, checksums bytea,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    UNIQUE (partition_id, ended, name)
);
CREATE INDEX ON files (table_id, ended);
CREATE INDEX ON files (path);
CREATE INDEX ON files (partition_id, ended, layout_id, bucket);

CREATE TABLE bounds (
    file_id bigint NOT NULL, column_id bigint NOT NULL, min text NOT NULL, max text NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (file_id, column_id)
);

CREATE TABLE index_runs (
    id bigint NOT NULL, table_id bigint NOT NULL, index_name text COLLATE "C" NOT NULL, path text COLLATE "C" NOT NULL,
    byte_count bigint NOT NULL, bits bigint NOT NULL CHECK (bits BETWEEN 0 AND 48), row_count bigint NOT NULL,
    live_rows bigint NOT NULL,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (table_id, ended, id)
);
CREATE INDEX ON index_runs (path);

CREATE TABLE indexed_files (
    file_id bigint NOT NULL, table_id bigint NOT NULL, index_name text COLLATE "C" NOT NULL, partition_id bigint NOT NULL,
    row_count bigint NOT NULL, run_id bigint, number bigint,
    began bigint NOT NULL, ended bigint NOT NULL, checksum bigint NOT NULL,
    PRIMARY KEY (file_id, index_name, ended)
);
CREATE INDEX ON indexed_files (table_id, ended, run_id, number);

CREATE TABLE stale_links (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, database text NOT NULL, table_name text NOT NULL,
    partition_name text NOT NULL, name text, path text COLLATE "C"
);

CREATE TABLE moved_files (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, table_id bigint NOT NULL, path text COLLATE "C" NOT NULL,
    byte_count bigint NOT NULL, modified bigint, root text NOT NULL, kind text NOT NULL, keep_until bigint,
    retired_at bigint, instance text NOT NULL
);
CREATE INDEX ON moved_files (table_id);
CREATE INDEX ON moved_files (id) WHERE kind <> 'kept';
CREATE INDEX ON moved_files (keep_until) WHERE keep_until IS NOT NULL;
CREATE INDEX ON moved_files (retired_at) WHERE retired_at IS NOT NULL;

CREATE TABLE staged_files (path text COLLATE "C" PRIMARY KEY, lease text NOT NULL, instance text NOT NULL);

CREATE TABLE retired_files (path text COLLATE "C" PRIMARY KEY, retired_at bigint NOT NULL);

CREATE TABLE exports (
    directory text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, byte_count bigint NOT NULL, modified bigint NOT NULL,
    PRIMARY KEY (directory, name, byte_count, modified)
);

CREATE TABLE publications (table_id bigint PRIMARY KEY, oldest bigint, newest bigint);

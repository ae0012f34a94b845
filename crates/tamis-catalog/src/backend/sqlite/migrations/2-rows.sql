-- The rows of format 2, from those of format 1, whose tables have been given the prefix `old_`. Each view
-- has the columns of the table that it is named for, without the checksum.
--
-- History starts at the latest commit. A column's id is its position, counting from 1.

CREATE TEMP VIEW current AS SELECT commit_number AS began, 9223372036854775807 AS ended FROM old_clock;

CREATE TEMP VIEW new_warehouse AS
SELECT lower(hex(randomblob(16))), commit_number, NULL,
       (SELECT coalesce(max(id), 0) FROM old_tables), (SELECT coalesce(max(id), 0) FROM old_partitions),
       (SELECT coalesce(max(id), 0) FROM old_files), (SELECT coalesce(max(id), 0) FROM old_index_runs)
FROM old_clock;

CREATE TEMP VIEW new_commits AS
SELECT commit_number, CAST(unixepoch('subsec') * 1000000 AS INTEGER), NULL, 'History starts here' FROM old_clock;

CREATE TEMP VIEW new_databases AS SELECT name, comment, NULL, '{}', 0, current.* FROM old_databases, current;

-- A view is taken to read each table whose name is somewhere in its query. One too many does no harm.
CREATE TEMP VIEW with_inputs AS
SELECT id, database, name, owner, created_time,
       iif(definition ->> '$.view' IS NULL, definition, json_set(definition, '$.view.inputs', json((
           SELECT json_group_array(json_object('database', input.database, 'table', input.name, 'table_id', input.id, 'columns', json((
               SELECT json_group_array(json_array(number, value ->> 'name') ORDER BY number)
               FROM (SELECT key + 1 AS number, value FROM json_each(input.definition, '$.columns')
                     UNION ALL
                     SELECT json_array_length(input.definition, '$.columns') + key + 1, value
                     FROM json_each(input.definition, '$.partition_columns')))), 'nested', json((
               SELECT json_group_array(value ->> 'name') FROM json_each(input.definition, '$.columns')
               WHERE instr(value ->> 'type', '<')))))
           FROM old_tables AS input
           WHERE input.owner = '' AND instr(lower(own.definition ->> '$.view.query'), input.name))))) AS definition
FROM old_tables AS own;

-- Format 1 stored the retention property without reading it, so it may hold anything.
CREATE TEMP VIEW new_tables AS
SELECT id, database, name, owner,
       json_set(
           iif(days <> '' AND days NOT GLOB '*[^0-9]*' AND CAST(days AS INTEGER) <= 36500, definition,
               json_remove(definition, '$.properties."odps.timemachine.retention.days"')),
           '$.columns', json((SELECT json_group_array(json_set(value, '$.id', key + 1) ORDER BY key)
                              FROM json_each(definition, '$.columns'))),
           '$.partition_columns', json((SELECT json_group_array(json_set(value, '$.id', width + key + 1) ORDER BY key)
                                        FROM json_each(definition, '$.partition_columns'))),
           '$.last_column_id', width + json_array_length(definition, '$.partition_columns')),
       created_time, current.*
FROM (SELECT *, json_array_length(definition, '$.columns') AS width,
             definition ->> '$.properties."odps.timemachine.retention.days"' AS days
      FROM with_inputs), current;

CREATE TEMP VIEW new_table_versions AS
SELECT t.id, count(p.id), coalesce(sum(file_count), 0), coalesce(sum(row_count), 0), coalesce(sum(byte_count), 0), current.*
FROM current, old_tables t LEFT JOIN old_partitions p ON p.table_id = t.id GROUP BY t.id;

CREATE TEMP VIEW new_partitions AS
SELECT id, table_id, name, part_values, location, lead, changed_at, changed_time, is_exempt,
       file_count, row_count, byte_count, page_count, bucket_count, current.*
FROM old_partitions, current;

CREATE TEMP VIEW new_partition_bounds AS
SELECT partition_id, began, position + 1, min, max FROM old_partition_bounds, current;

CREATE TEMP VIEW new_partition_details AS
SELECT p.id, began,
       (SELECT json_group_object(spec, spec ->> 'count') FROM (
            SELECT DISTINCT coalesce(definition ->> 'buckets', definition ->> 'ranges') AS spec
            FROM old_layouts WHERE id IN (SELECT layout_id FROM old_files WHERE partition_id = p.id))
        WHERE spec IS NOT NULL),
       (SELECT json_group_array(json_object('column_id', position + 1, 'nulls', null_count, 'distinct', distinct_count,
                                            'min', min, 'max', max))
        FROM old_statistics WHERE partition_id = p.id),
       '[]'
FROM old_partitions p, current;

-- A file holds the first `column_count` of its table's columns, of which there are at most 4,096.
CREATE TEMP VIEW new_layouts AS
WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < 4096)
SELECT layout_id * 8192 + column_count,
       json_object('column_ids', json((SELECT json_group_array(n ORDER BY n) FROM ids WHERE n <= column_count)),
                   'layout', json(definition))
FROM (SELECT DISTINCT layout_id, column_count FROM old_files) JOIN old_layouts ON id = layout_id;

CREATE TEMP VIEW new_files AS
SELECT f.id, table_id, partition_id, f.name, path, location IS NULL, layout_id * 8192 + column_count, bucket,
       f.row_count, f.byte_count, f.page_count, modified, checksums, current.*
FROM old_files f JOIN old_partitions p ON p.id = partition_id, current;

CREATE TEMP VIEW new_bounds AS SELECT file_id, position + 1, min, max FROM old_bounds;

CREATE TEMP VIEW new_index_runs AS
SELECT id, table_id, index_name, path, byte_count, bits, row_count, live_rows, current.*
FROM old_index_runs, current WHERE live_rows > 0;

CREATE TEMP VIEW new_indexed_files AS
SELECT file_id, table_id, index_name, partition_id, row_count, run_id, number, current.*
FROM old_indexed_files, current;

-- The runs of temporary tables that have gone.
INSERT OR IGNORE INTO retired_files SELECT path, began FROM old_index_runs, current WHERE live_rows = 0;

-- The directories that a killed writer left stale, and the links that they should have.
INSERT INTO stale_links (database, table_name, partition_name, name, path)
SELECT DISTINCT s.database, table_name, partition_name, f.name, f.path
FROM old_stale_directories s
LEFT JOIN old_tables t ON (t.database, t.name, t.owner) = (s.database, table_name, '')
LEFT JOIN old_partitions p ON (p.table_id, p.name) = (t.id, partition_name) AND p.location IS NULL
LEFT JOIN old_files f ON f.partition_id = p.id;

-- Text compared with an integer is compared as a number (docs/sql.md), so hr < 9 drops only the hour that WHERE hr < 9 finds (worked out from the rows).
CREATE TABLE t (id INT) PARTITIONED BY (hr STRING);
INSERT INTO t VALUES (1, '8'), (2, '9'), (3, '10'), (4, '23');
SELECT 'chosen', hr FROM t WHERE hr < 9 ORDER BY id;
ALTER TABLE t DROP PARTITION (hr < 9);
SELECT 'left', hr FROM t ORDER BY id;

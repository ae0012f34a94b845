-- Wrote the warehouse beside this file. A comment gives the versions.
-- 1 to 5
SETPROJECT odps.timemachine.retention.days=36500;
CREATE TABLE trades (id BIGINT COMMENT 'the trade', code STRING, amount DECIMAL(18,2)) COMMENT 'settled trades'
  PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS TBLPROPERTIES ('tamis.page_rows' = '2');
CREATE INDEX by_code ON trades (code);
INSERT INTO trades SELECT value, concat('商', value), value + 0.25, if(value < 4, 'a/b', NULL) FROM range(8);
CREATE VIEW total (due) AS SELECT sum(amount) FROM trades;

-- 6 to 11
BEGIN;
DELETE FROM trades WHERE id = 1;
CREATE TABLE twin CLONE trades;
COMMIT;
ALTER TABLE trades CHANGE amount amount DECIMAL(20,4) FIRST;
ALTER TABLE trades RENAME COLUMN code TO label;
INSERT OVERWRITE TABLE trades PARTITION (dt = 'a/b') VALUES (9.5, 9, 'nine');
RESTORE TABLE trades PARTITION (dt = 'a/b') TO VERSION AS OF 4;
ANALYZE TABLE trades COMPUTE STATISTICS FOR COLUMNS id;

-- 12 to 16
CREATE TABLE notes (gone STRING, id INT, place STRUCT<city:STRING>)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\' NULL DEFINED AS 'none'
  TBLPROPERTIES ('odps.timemachine.retention.days' = '36000');
INSERT INTO notes VALUES ('x,y', 1, named_struct('city', 'Bend'));
ALTER TABLE notes DROP COLUMN gone;
ALTER TABLE notes ADD COLUMNS (place.zip INT, gone STRING);
INSERT INTO notes VALUES (2, named_struct('city', 'Salem', 'zip', 97301), 'new');

-- 17 to 19
CREATE TABLE prices RANGE CLUSTERED BY (n) INTO 2 BUCKETS STORED AS SEQUENCEFILE AS
  SELECT value AS n, string(value * 3) AS price FROM range(4);
ALTER TABLE prices ALTER COLUMN price TYPE DECIMAL(9,2);
PURGE TABLE prices;

-- 20 to 24
CREATE DATABASE sales COMMENT 'what was sold';
CREATE TABLE sales.fees (id INT NOT NULL, kind STRING DEFAULT 'card') PARTITIONED BY (dt INT) LIFECYCLE 30;
INSERT INTO sales.fees (id, dt) VALUES (1, 1), (2, 2);
ALTER TABLE sales.fees PARTITION (dt = 1) DISABLE LIFECYCLE;
DROP DATABASE sales CASCADE;

-- 25 and 26: tables whose files are elsewhere, and that have none yet.
CREATE EXTERNAL TABLE outside (id INT) PARTITIONED BY (dt INT) STORED AS ORC LOCATION '/data/outside';
ALTER TABLE outside ADD PARTITION (dt = 1);

-- 27 to 29
CREATE TABLE covered (k INT, label STRING, tags MAP<STRING,ARRAY<DOUBLE>>);
CREATE INDEX whole ON covered (k) INCLUDE (*);
INSERT INTO covered SELECT value, concat('label of ', value), map('x', array(value / 2, NULL)) FROM range(300);

-- 30 to 33
CREATE DATABASE tools LOCATION '/data/tools' WITH DBPROPERTIES ('team' = 'billing');
CREATE SQL FUNCTION tools.twice(@n INT) AS @n * 2;
CREATE VIEW tools.below(@k INT) AS SELECT k FROM covered WHERE k < @k;
ALTER TABLE covered ADD CONSTRAINT one PRIMARY KEY (k);

-- 34 to 37
CREATE USER ana PASSWORD 'made-up';
CREATE ROLE clerk;
GRANT clerk TO ana;
GRANT SELECT (k) ON covered TO clerk;

-- 38
CREATE CATALOG lake USING hive OPTIONS (uri 'thrift://127.0.0.1:1', timeout '5');

-- 39
CREATE VIEW tools.cities AS SELECT place.city FROM notes;

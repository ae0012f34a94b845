-- Wrote the warehouse beside this file.
CREATE TABLE trades (id BIGINT COMMENT 'the trade', amount DECIMAL(18,2)) COMMENT 'settled trades'
  PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS TBLPROPERTIES ('tamis.page_rows' = '2');
INSERT INTO trades PARTITION (dt = '20240817') SELECT value, value + 0.25 FROM range(5);
INSERT INTO trades PARTITION (dt = '20240817') VALUES (1, -1);
ALTER TABLE trades CLUSTERED BY (id) SORTED BY (id DESC) INTO 3 BUCKETS;
INSERT INTO trades PARTITION (dt = '20240818') SELECT value, value + 0.5 FROM range(5, 9);
INSERT INTO trades PARTITION (dt) VALUES (NULL, 1, NULL), (2, 2, 'a/b');
INSERT OVERWRITE TABLE trades PARTITION (dt = 'empty') SELECT 1, 1 WHERE false;

CREATE TABLE every_type (
  a BOOLEAN, b TINYINT, c SMALLINT, d INT, e BIGINT, f FLOAT, g DOUBLE, h DECIMAL(38,10),
  i STRING, j VARCHAR(4), k CHAR(4), l BINARY, m DATE, n TIMESTAMP, o DATETIME);
INSERT INTO every_type VALUES
  (true, -128, 32767, -2147483648, 9223372036854775807, 'NaN', '-0.0', 1234567890123456789012345678.0123456789,
   '商户', 'abcd', 'ab ', X'ff41', '0001-01-01', '9999-12-31 23:59:59.999999', '1969-12-31 23:59:59.9999'),
  (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

CREATE TABLE notes (id INT, tags ARRAY<STRING>, sums MAP<STRING,DECIMAL(9,2)>, place STRUCT<city:STRING>)
  CLUSTERED BY (id) INTO 2 BUCKETS
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\' NULL DEFINED AS 'none'
  TBLPROPERTIES ('bucketing_version' = '1', 'skip.header.line.count' = '1');
INSERT INTO notes VALUES (1, array('a,b', NULL), map('due', 1.5), named_struct('city', 'Bend')), (3, NULL, NULL, NULL);
CREATE TABLE sparks USING parquet CLUSTERED BY (id) INTO 2 BUCKETS AS SELECT * FROM notes;
SET hive.exec.compress.output=true;
CREATE TABLE records STORED AS SEQUENCEFILE AS SELECT * FROM notes;

SET tamis.clock=2024-08-18;
CREATE DATABASE sales COMMENT 'what was sold';
CREATE TABLE sales.fees (id INT NOT NULL, kind STRING DEFAULT 'card') PARTITIONED BY (dt STRING)
  CLUSTERED BY (id) INTO 2 BUCKETS LIFECYCLE 30;
INSERT INTO sales.fees (id, dt) VALUES (1, 'kept'), (2, 'old');
ALTER TABLE sales.fees PARTITION (dt = 'kept') DISABLE LIFECYCLE;
ALTER TABLE sales.fees CHANGE id id BIGINT;
ALTER TABLE sales.fees ADD COLUMNS (note STRING);
ANALYZE TABLE sales.fees COMPUTE STATISTICS FOR COLUMNS id;
CREATE VIEW sales.first (fee) AS SELECT id FROM sales.fees WHERE id = 1;

CREATE TABLE sales.orders (n INT, code STRING, amount DECIMAL(9,2), rate DOUBLE, day DATE)
  RANGE CLUSTERED BY (n) INTO 2 BUCKETS;
CREATE INDEX by_all ON sales.orders (n, code, amount, rate, day);
INSERT INTO sales.orders SELECT value, concat('商', value), value, value, '2024-08-18' FROM range(200);

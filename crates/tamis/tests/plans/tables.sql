CREATE TABLE trades (id BIGINT, account BIGINT, amount DECIMAL(18,2), note STRING)
PARTITIONED BY (ds STRING) CLUSTERED BY (id) SORTED BY (id) INTO 8 BUCKETS;
CREATE TABLE refunds (id BIGINT, amount DECIMAL(18,2))
CLUSTERED BY (id) SORTED BY (id) INTO 8 BUCKETS;
CREATE TABLE bill (id BIGINT, ds STRING, due DECIMAL(18,2));
CREATE TABLE accounts (account BIGINT, region STRING, tags ARRAY<STRING>);
CREATE INDEX by_account ON trades (account);
CREATE VIEW recent AS SELECT id, amount FROM trades WHERE ds >= '20240802';

INSERT INTO trades PARTITION (ds)
SELECT n, n % 500, n / 100, concat('note ', n), concat('2024080', 1 + n % 3)
FROM (SELECT posexplode(split(space(5999), ' ')) AS (n, blank)) numbers;
INSERT INTO refunds SELECT id, amount FROM trades WHERE id % 2 = 0;
INSERT INTO bill VALUES (3, '20240801', 0.03), (4, '20240802', 0.04), (7, '20240802', 9.99);
INSERT INTO accounts VALUES (3, 'east', array('new')), (4, 'west', array('old', 'large'));

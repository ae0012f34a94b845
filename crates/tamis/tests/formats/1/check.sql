SHOW TABLES;
SHOW PARTITIONS trades;
DESCRIBE trades;
DESCRIBE every_type;
SELECT * FROM trades ORDER BY dt, id, amount;
SELECT * FROM trades WHERE id IN (1, 2, 8) ORDER BY dt, id, amount;
SELECT a, b, c, d, e, f, g, h, i, j, k, l, m, n, o FROM every_type ORDER BY a;
SELECT count(*) FROM every_type WHERE i = '商户' AND m = '0001-01-01' AND n > '9999-01-01' AND h > 1;

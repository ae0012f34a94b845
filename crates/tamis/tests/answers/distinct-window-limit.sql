-- SELECT DISTINCT of a window's value may have a LIMIT (DuckDB agrees).
CREATE TABLE sales (shop INT, amount INT);
INSERT INTO sales VALUES (1, 10), (1, 20), (2, 5);
SELECT * FROM (SELECT DISTINCT shop, sum(amount) OVER (PARTITION BY shop) AS total FROM sales LIMIT 10) q ORDER BY shop;

-- Arithmetic on a text column may be a ROLLUP key, as it may be a plain one (Hive and Spark).
CREATE TABLE sizes (n STRING);
INSERT INTO sizes VALUES ('1'), ('1'), ('2');
SELECT n + 1, count(*) FROM sizes GROUP BY n + 1 WITH ROLLUP ORDER BY 1;

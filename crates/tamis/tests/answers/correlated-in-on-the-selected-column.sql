-- A subquery may be correlated on the column that it selects, when that is INT and the outer one BIGINT (DuckDB agrees).
CREATE TABLE wanted (a BIGINT, b BIGINT);
INSERT INTO wanted VALUES (1, 1), (2, 3);
CREATE TABLE held (c INT);
INSERT INTO held VALUES (1), (2), (3);
SELECT a FROM wanted w WHERE w.a IN (SELECT h.c FROM held h WHERE h.c = w.b) ORDER BY a;

-- HAVING tests the value that the column shows. A call of its own is another draw.
CREATE TABLE account AS SELECT posexplode(split(space(199), ' ')) AS (id, blank);
SELECT max(lot) < 0.5 FROM (SELECT id, rand() AS lot FROM account GROUP BY id HAVING lot < 0.5) drawn;
SELECT max(lot) >= 0.5 FROM (SELECT id, rand() AS lot FROM account GROUP BY id HAVING rand() < 0.5) drawn;
SELECT sum(size) FROM (SELECT floor(rand() * 4) AS lot, count(*) AS size FROM account GROUP BY lot HAVING lot >= 0) lots;

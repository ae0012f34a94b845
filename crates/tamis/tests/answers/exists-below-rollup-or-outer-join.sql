-- A correlated filter applies before the ROLLUP or outer join above it (DuckDB).
CREATE TABLE bill (id INT, shop INT, amt INT, tag STRING);
INSERT INTO bill VALUES (1,10,100,'a'), (2,10,250,'b'), (3,20,70,NULL), (4,30,NULL,'a'), (5,NULL,40,'c'), (6,40,90,'b'), (7,20,15,'a');
CREATE TABLE refund (rid INT, id INT, shop INT, amt INT);
INSERT INTO refund VALUES (101,1,10,30), (102,1,10,20), (103,3,20,70), (104,NULL,20,5), (105,9,50,NULL), (106,6,40,10);
CREATE TABLE shops (shop INT, city STRING);
INSERT INTO shops VALUES (10,'x'), (20,'y'), (50,'x'), (60,NULL);
SELECT count(*) FROM bill b WHERE EXISTS (SELECT 1 FROM refund r WHERE r.id = b.id GROUP BY ROLLUP (r.shop)) ORDER BY 1;
SELECT count(*) FROM bill b WHERE EXISTS (SELECT 1 FROM shops s LEFT JOIN (SELECT * FROM refund r WHERE r.id = b.id) x ON x.shop = s.shop WHERE x.rid IS NULL AND s.shop = 10) ORDER BY 1;

-- The release that wrote this gave a struct's member no name of its own, and left a USING key in
-- its place among the columns.
CREATE TABLE bill (amount INT, id INT, body STRUCT<id:INT, fee:INT>);
INSERT INTO bill VALUES (10, 1, named_struct('id', 7, 'fee', 2));
CREATE TABLE paid (id INT, total INT);
INSERT INTO paid VALUES (1, 12);
CREATE VIEW joined AS SELECT * FROM bill JOIN paid USING (id);
CREATE VIEW with_member AS SELECT *, body.id FROM bill JOIN paid USING (id);
CREATE VIEW nested (fee, id, total) AS SELECT * FROM (SELECT body.fee, id FROM bill) b JOIN paid USING (id);

EXPLAIN INSERT INTO refunds SELECT t.id, t.amount FROM bill b JOIN trades t ON b.id = t.id;
EXPLAIN INSERT OVERWRITE TABLE trades PARTITION (ds='20240804') SELECT id, 1, due, '' FROM bill;
EXPLAIN DELETE FROM trades WHERE id = 3;
EXPLAIN MERGE INTO refunds r USING bill b ON r.id = b.id WHEN MATCHED THEN UPDATE SET amount = b.due WHEN NOT MATCHED THEN INSERT VALUES (b.id, b.due);

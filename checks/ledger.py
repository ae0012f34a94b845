"""A ledger in which a lost, doubled or partial write shows.

Each entry is written to two tables in one commit, as rows in several partitions and buckets that sum to
nothing. Transfers move money between accounts, so their total never changes.
"""

TABLES = """
    CREATE TABLE entries (entry INT, line INT, amount INT) PARTITIONED BY (dt INT)
      CLUSTERED BY (entry, line) INTO 2 BUCKETS;
    CREATE INDEX by_entry ON entries (entry) INCLUDE (*);
    CREATE TABLE journal (entry INT) STORED AS TEXTFILE;
    CREATE TABLE accounts CLUSTERED BY (id) INTO 4 BUCKETS AS
      SELECT value AS id, 100 AS balance, '' AS transfers FROM range(8);
    CREATE TABLE copy CLONE accounts"""
ENTRY = """
    FROM (SELECT value AS line FROM range(6)) s
    INSERT INTO entries SELECT {0}, line, 2 * line - 5, line % 3
    INSERT INTO journal SELECT {0} WHERE line = 0"""
TRANSFER = """
    UPDATE accounts SET balance = balance + if(id = {1}, -7, 7), transfers = concat(transfers, ' {0}')
    WHERE id IN ({1}, {2})"""
ENTRY_IN_STEPS = """
    BEGIN; INSERT INTO entries SELECT {0}, value, 2 * value - 5, value % 3 FROM range(6);
    SAVEPOINT s; TRUNCATE TABLE entries; ROLLBACK TO s;
    INSERT INTO journal VALUES ({0}); COMMIT"""
TRANSFER_IN_STEPS = """
    BEGIN;
    UPDATE accounts SET balance = balance - 7, transfers = concat(transfers, ' {0}') WHERE id = {1};
    UPDATE accounts SET balance = balance + 7, transfers = concat(transfers, ' {0}') WHERE id = {2};
    COMMIT"""
PARTIAL = """
    SELECT coalesce(e.entry, j.entry)
    FROM (SELECT entry, count(*) AS n, sum(amount) AS total FROM entries GROUP BY entry) e
    FULL JOIN (SELECT entry, count(*) AS n FROM journal GROUP BY entry) j ON e.entry = j.entry
    WHERE NOT (e.n <=> 6 AND total <=> 0 AND j.n <=> 1)
    UNION ALL SELECT sum(balance) FROM accounts HAVING sum(balance) <> 800
    UNION ALL SELECT sum(balance) FROM copy HAVING NOT sum(balance) <=> 800"""
WRITTEN = """
    SELECT entry FROM journal UNION ALL
    SELECT int(n) FROM accounts LATERAL VIEW explode(split(trim(transfers), ' ')) t AS n
    WHERE n <> '' GROUP BY n HAVING count(*) = 2"""

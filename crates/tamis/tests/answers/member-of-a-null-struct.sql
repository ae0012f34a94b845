-- CASE makes a value NULL by marking it so, and leaves its members and items in place.
CREATE TABLE payment (id INT, money STRUCT<cents:BIGINT,fee:STRUCT<cents:BIGINT>>, parts ARRAY<BIGINT>, fees MAP<STRING,BIGINT>);
INSERT INTO payment VALUES
  (1, named_struct('cents', 10, 'fee', named_struct('cents', 1)), array(4, 6), map('bank', 1)),
  (2, named_struct('cents', 5000, 'fee', named_struct('cents', 300)), array(5000), map('bank', 300));
CREATE VIEW settled AS
SELECT id, if(id = 1, money, NULL) AS money, if(id = 1, parts, NULL) AS parts, if(id = 1, fees, NULL) AS fees FROM payment;
SELECT sum(money.cents), sum(money.fee.cents), count(money.fee) FROM settled;
SELECT id, array(money)[0].cents, nullif(money, money).cents FROM settled ORDER BY id;

-- Nor is a value that lies under a NULL tested against a narrower type.
CREATE TABLE small (id INT, money STRUCT<cents:TINYINT,fee:STRUCT<cents:TINYINT>>, parts ARRAY<TINYINT>, fees MAP<STRING,TINYINT>);
INSERT INTO small SELECT * FROM settled;
SELECT id, money.fee.cents, parts[1], fees['bank'] FROM small ORDER BY id;

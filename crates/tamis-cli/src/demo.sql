-- A made-up billing history: ${rows} trades over three years, stored twice.
CREATE TABLE plain_his_table (
  id STRING COMMENT 'starts with the day of the trade',
  merchant_id BIGINT, out_trade_no STRING, amount DECIMAL(18,2), status STRING,
  gmt_create TIMESTAMP, ext_info STRING
) PARTITIONED BY (dt STRING);

CREATE TABLE large_his_table LIKE plain_his_table;
ALTER TABLE large_his_table CLUSTERED BY (id) SORTED BY (id) INTO 16 BUCKETS;

CREATE TABLE small_index_table (id STRING) PARTITIONED BY (dt STRING);

-- The two halves let two threads make rows. `draw` is a number that looks random.
INSERT OVERWRITE TABLE plain_his_table PARTITION (dt = '20240818')
SELECT concat(replace(CAST(CAST(created AS DATE) AS STRING), '-', ''), '2200',
              lpad(CAST(draw % 10000000 AS STRING), 7, '0'), lpad(CAST(n AS STRING), 10, '0')),
       2088000000000000 + draw % 200000,
       digest,
       draw % 500000 * 0.01,
       CASE draw % 5 WHEN 0 THEN 'CLOSED' WHEN 1 THEN 'SUCCESS' ELSE 'FINISHED' END,
       created,
       concat('{"store":"S', CAST(draw % 90000 AS STRING), '","trace":"', md5(digest), '"}')
FROM (
  SELECT n, draw, md5(CAST(n AS STRING)) AS digest,
         CAST(1724025599 - draw % (1095 * 86400) AS TIMESTAMP) AS created
  FROM (
    SELECT n, n * 1103515245 % 2147483647 * 48271 % 2147483647 AS draw
    FROM (SELECT * FROM range(0, ${rows}, 2) UNION ALL SELECT * FROM range(1, ${rows}, 2)) numbers (n)
  ) drawn
) trades;

INSERT OVERWRITE TABLE large_his_table PARTITION (dt) SELECT * FROM plain_his_table;

-- A day's bill: some of the last week's trades, and a few late ones from any year.
INSERT OVERWRITE TABLE small_index_table PARTITION (dt = '20240818')
SELECT id FROM plain_his_table
WHERE (id >= '20240812' AND merchant_id % 7 = 0) OR merchant_id % 100000 = 1;

//! COPY, and INSERT OVERWRITE DIRECTORY.

use std::fs;

use crate::house::{House, files_in};

const TABLE: &str =
    "CREATE TABLE t (trade_id BIGINT, code STRING, day DATE, amount DECIMAL(18,2));";
const ROWS: [&str; 2] = [
    "2024081800000000001\t007\t2024-08-25\t1234.50",
    "2024081800000000002\t商户\t2024-08-03\tNULL",
];

fn loaded(
    house: &mut House,
    name: &str,
    bytes: &[u8],
    options: &str,
) -> tamis::Result<Vec<String>> {
    let script = format!(
        "COPY OVERWRITE t FROM {} {options}; SELECT * FROM t ORDER BY 1",
        house.save(name, bytes)
    );
    Ok(house.attempt(&script)?.iter().map(|row| row.join("\t")).collect())
}

fn read(house: &House, name: &str) -> String {
    fs::read_to_string(house.folder.path().join(name)).unwrap()
}

#[test]
fn only_a_mark_before_the_first_row_is_a_byte_order_mark() {
    let mut house = House::new();
    let query = format!("SELECT hex(name), count(*) FROM {} GROUP BY 1", house.quoted("a.csv"));
    let rows = String::from_iter((0..20_000).map(|id| format!("\u{feff}x,{id}\n")));
    for head in ["", "\u{feff}", "\u{feff}\u{feff}", "Statement\r\n\u{feff}"] {
        house.save("a.csv", format!("{head}name,id\n{rows}"));
        assert_eq!(house.run(&query), ["EFBBBF78\t20000"], "{head:?}");
    }
}

#[test]
fn a_file_loads_the_same_rows_however_it_was_saved() {
    let ways = [
        ("a.csv", "trade_id,code,day,amount\n#1,007,2024-08-25,1234.5\n#2,商户,2024-08-03,\n", ""),
        (
            "a.csv",
            "\u{feff}Statement\r\n\r\nAmount;Trade ID;DAY;Code\r\n1,234.50;#1;25.08.2024;007\r\n;;;\r\n ;#2;03.08.2024;商户\r\n",
            "",
        ),
        (
            "a.tsv",
            "tradeId\tcode\tday\tamount\n#1\t007\t8/25/2024\t1234.50\n#2\t商户\t8/3/2024 12:00 AM\t\n",
            "",
        ),
        (
            "a.csv",
            ",trade_id,code,day,amount\n0,#1,007,25-Aug-2024,1234.5\n1,#2,商户,2024年8月3日,\n",
            "",
        ),
        (
            "a.csv",
            "trade_id,code,day,amount\n#1,007,20240825,1.2345e3\n#2,商户,\"Aug 3, 2024\",\n",
            "",
        ),
        (
            "a.dat",
            "x\n#1|007|25/08/24|1.234,5\n#2|商户|03/08/24|-\n",
            "(FORMAT csv, DELIMITER '|', header = false, skip_lines => 1, null_text => '-', date_pattern => 'dd/MM/yy', decimal_comma)",
        ),
        (
            "a.jsonl",
            "\u{feff}{\"Trade_ID\": #1, \"code\": \"007\", \"day\": \"2024-08-25\", \"amount\": 1234.5}\r\n\r\n{\"day\": \"2024/8/3\", \"trade_id\": \"#2\", \"code\": \"\\u5546户\"}",
            "",
        ),
        (
            "a.json",
            "[\n {\n \"trade_id\": #1, \"code\": \"007\", \"day\": \"2024-08-25\",\n \"amount\": \"1234.50\"},\n {\"trade_id\": #2, \"code\": \"商户\", \"day\": \"2024-08-03\", \"amount\": null}\n]\n",
            "",
        ),
    ];
    let mut house = House::new();
    house.run(TABLE);
    for (name, text, options) in ways {
        let text = text.replace('#', "202408180000000000");
        assert_eq!(loaded(&mut house, name, text.as_bytes(), options).unwrap(), ROWS, "{text}");
    }
    let text = ways[0].1.replace('#', "202408180000000000");
    let (before, after) = text.split_once("商户").unwrap();
    let gbk = [before.as_bytes(), b"\xc9\xcc\xbb\xa7", after.as_bytes()].concat();
    assert_eq!(loaded(&mut house, "a.csv", &gbk, "(encoding => 'GBK')").unwrap(), ROWS);
    let wide: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(loaded(&mut house, "a.csv", &wide, "(encoding => 'UTF-16')").unwrap(), ROWS);
}

#[test]
fn what_is_wrong_or_ambiguous_names_its_line_and_loads_nothing() {
    let cases: [(&[u8], &str); 11] = [
        (
            b"1,a,01/02/2024,1",
            "line 4: column day: '01/02/2024' may have its day or its month first; say which with (date_pattern",
        ),
        (b"1,a,13/02/2024,1\r\n1,a,02/13/2024,1", "line 4: column day: '13/02/2024' may have"),
        (b"1,a,2024-02-30,1", "line 4: column day: '2024-02-30' is not a date"),
        (
            b"1,a,,\"1,234\"",
            "line 4: column amount: '1,234' is not a decimal(18,2) as it stands; if its comma",
        ),
        (
            b"1,a,,NA",
            "line 4: column amount: the value 'NA' does not fit decimal(18,2); correct it or, if it means NULL",
        ),
        (b"2.02408E+18,a,,1", "line 4: column trade_id: '2.02408E+18' has lost digits"),
        (b"1.5,a,,1", "line 4: column trade_id: the value '1.5' does not fit bigint"),
        (b"1,\xc9\xcc,,1", "line 4: this is not UTF-8 text; give its encoding"),
        (b"1,a,", "line 4: 3 fields where the first row has 4"),
        (b"Total,,,9", "line 4: this looks like a row of totals"),
        (b"trade_id,code,day,amount", "line 4: this repeats the header"),
    ];
    let mut house = House::new();
    house.run(&format!("{TABLE} INSERT INTO t (trade_id) VALUES (9)"));
    for (row, cause) in cases {
        let bytes = [b"trade_id,code,day,amount\r\n1,a,,1\r\n\r\n", row, b"\r\n"].concat();
        let message = loaded(&mut house, "a.csv", &bytes, "").unwrap_err().to_string();
        assert!(message.contains(&format!("a.csv: {cause}")), "{message}");
    }
    let others = [
        ("a.csv", "trade_id,code,day\n1,a,\n", "it has no column amount"),
        ("a.jsonl", "{\"trade_id\": 1}\n{\"trade_id\": 2\n", "line 2: this is not a JSON object"),
        ("a.jsonl", "{\"code\": 1, \"CODE\": 2}\n", "line 1: the name code appears twice"),
        ("a.jsonl", "{\"amout\": 1}\n", "did you mean amount?"),
        ("a.json", "[{\"trade_id\": 1},", "its array is never closed"),
    ];
    for (name, text, cause) in others {
        let message = loaded(&mut house, name, text.as_bytes(), "").unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(house.run("SELECT trade_id FROM t"), ["9"]);
}

#[test]
fn debits_keep_their_sign_and_a_column_too_many_gives_a_warning() {
    let mut house = House::new();
    let file = house.save("a.csv", "amount,remarks\n\"(1,007.25)\",a\n7.25-,b\n−1,c\n");
    house.run(&format!("CREATE TABLE t (amount DECIMAL(9,2)); COPY t FROM {file}"));
    assert!(house.warnings().ends_with("the table does not take it here: remarks"));
    assert_eq!(house.run("SELECT * FROM t"), ["-1007.25", "-7.25", "-1.00"]);
}

#[test]
fn bad_rows_go_to_a_file_on_request_and_the_rest_load() {
    let mut house = House::new();
    let mut text = String::from("id,amount,unused\n");
    for id in 0..20_000 {
        text += &match id {
            5 => "5,x,\n".into(),
            9_000 => "=9000\n".into(),
            19_999 => ",1,\n".into(),
            _ => format!("{id},1,\"a\nb\"\n"),
        };
    }
    let file = house.save("in.csv", text);
    let list = house.quoted("out/bad.csv");
    house.run("CREATE TABLE t (id INT NOT NULL, amount INT) PARTITIONED BY (dt STRING)");
    for _ in 0..2 {
        house.run(&format!(
            "COPY OVERWRITE t PARTITION (dt = 'a') (id, amount) FROM {file} (bad_rows => {list})"
        ));
        assert!(house.warnings().contains("3 bad rows were not loaded"));
    }
    assert_eq!(house.run("SELECT count(*), sum(amount) FROM t"), ["19997\t19997"]);
    let found = house.run(&format!("SELECT line, substr(reason, 1, 13), row FROM {list}"));
    assert_eq!(
        found,
        ["12\tcolumn amount\t5,x,", "18001\t1 fields wher\t'=9000", "39998\tcolumn id: it\t,1,"]
    );
}

#[test]
fn what_is_exported_loads_back_the_same() {
    let mut house = House::new();
    house.run(
        "CREATE TABLE t (id BIGINT, note STRING, amount DECIMAL(38,10), at TIMESTAMP, ratio DOUBLE,
           tags ARRAY<STRING>, sums MAP<INT,DECIMAL(9,2)>, place STRUCT<city:STRING>);
         CREATE TABLE back LIKE t;
         INSERT INTO t VALUES
           (2024081800000000001, '商,\"户\";\\n', -1234567890123456789012345678.0123456789, '2024-02-03 09:00:00', 1e300,
            array('a\"b', NULL), map(1, 1.5), named_struct('city', '007')),
           (2, '', NULL, NULL, 'NaN', array(), NULL, NULL), (3, NULL, 0, NULL, NULL, NULL, NULL, NULL)",
    );
    let expected = house.run("SELECT * FROM t ORDER BY id");
    let ways = [
        ("a.csv", "(null_text => 'NULL')"),
        ("a.tsv", "(null_text => '\\\\N', header => false)"),
        (
            "b.csv",
            "(null_text => '-', decimal_comma, encoding => 'GBK', date_pattern => 'dd.MM.yyyy HH:mm')",
        ),
        ("a.jsonl", ""),
        ("a.parquet", ""),
        ("a.orc", ""),
        ("a.csv.gz", "(null_text => 'NULL')"),
        ("a.tsv.bz2", "(null_text => 'NULL')"),
        ("a.jsonl.zst", ""),
    ];
    for (name, options) in ways {
        let file = house.quoted(name);
        let script = format!(
            "COPY t TO {file} {options}; COPY OVERWRITE back FROM {file} {options}; SELECT * FROM back ORDER BY id"
        );
        assert_eq!(house.run(&script), expected, "{name}");
    }
    let query = format!(
        "SELECT id, typeof(amount), typeof(at), tags FROM {} WHERE id > 3",
        house.quoted("a.jsonl")
    );
    assert_eq!(
        house.run(&query),
        ["2024081800000000001\tdecimal(38,10)\ttimestamp\t[\"a\\\"b\",null]"]
    );
}

#[test]
fn formulas_are_kept_as_text_and_numbers_are_left_alone() {
    let mut house = House::new();
    let query = "(SELECT '=1+1' AS `@a`, -5 AS b, '-5' AS c, 'a=b' AS d, '+86 (10) 1234-5678' AS e, '-2+cmd' AS f)";
    house.run(&format!("COPY {query} TO {} (byte_order_mark)", house.quoted("a.csv")));
    assert_eq!(
        read(&house, "a.csv"),
        "\u{feff}'@a,b,c,d,e,f\n'=1+1,-5,-5,a=b,+86 (10) 1234-5678,'-2+cmd\n"
    );
    assert!(house.warnings().contains("before 3 cells"), "{}", house.warnings());
    house.run(&format!("COPY {query} TO {} (escape_formulas => false)", house.quoted("a.csv")));
    assert_eq!(read(&house, "a.csv"), "@a,b,c,d,e,f\n=1+1,-5,-5,a=b,+86 (10) 1234-5678,-2+cmd\n");
    assert_eq!(house.warnings(), "");
}

#[test]
fn an_export_replaces_only_what_an_export_left() {
    let mut house = House::new();
    let theirs = house.save("out/theirs.csv", "mine");
    let directory = house.quoted("out");
    assert!(
        house
            .refusal(&format!("COPY (SELECT 1) TO {theirs}"))
            .contains("remove it, or choose another path")
    );

    let export = |clauses: &str| {
        format!(
            "INSERT OVERWRITE LOCAL DIRECTORY {directory} {clauses} SELECT value, NULL AS n FROM range(3) ORDER BY 1 DESC"
        )
    };
    house.run(&export("STORED AS PARQUET"));
    house.run(&export("ROW FORMAT DELIMITED FIELDS TERMINATED BY ','"));
    assert!(house.warnings().contains("theirs.csv, which are left there"));
    assert_eq!(files_in(&house.folder.path().join("out")), ["000000_0", "theirs.csv"]);
    assert_eq!(read(&house, "out/000000_0"), "2,\\N\n1,\\N\n0,\\N\n");

    // An export that fails leaves the last one whole, and an edited file is the user's.
    house.refusal(&format!(
        "INSERT OVERWRITE DIRECTORY {directory} SELECT assert_true(value < 2) FROM range(3)"
    ));
    assert_eq!(read(&house, "out/000000_0"), "2,\\N\n1,\\N\n0,\\N\n");
    house.save("out/000000_0", "edited");
    assert!(house.refusal(&export("")).contains("is not as an export from this warehouse left it"));
    assert_eq!([read(&house, "out/000000_0"), read(&house, "out/theirs.csv")], ["edited", "mine"]);
    assert_eq!(house.folder.path().join("out").read_dir().unwrap().count(), 2);

    house.run("CREATE TABLE t AS SELECT 1 AS id");
    for inside in ["warehouse/t/more/a.csv", "warehouse/_store/a.csv"] {
        assert!(
            house
                .refusal(&format!("COPY t TO {}", house.quoted(inside)))
                .contains("the warehouse's own")
        );
    }
}

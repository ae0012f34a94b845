//! What statements are read as, and what is refused.

use tamis_model::{ErrorKind, Result};
use tamis_sql::{Hint, Quoting, array_items, next_statement, starts_or_ends_transaction};

use crate::support::{parse, query_with};

#[test]
fn a_statement_is_known_by_what_it_does_and_not_by_its_first_word() -> Result<()> {
    let cases = [
        ("WITH a AS (SELECT 1) SELECT * FROM a", "SELECT", false),
        ("WITH a AS (SELECT 1) DELETE FROM t", "DELETE", true),
        ("WITH a AS (SELECT 1) UPDATE t SET x = 1", "UPDATE", true),
        ("FROM s SELECT x", "SELECT", false),
        ("FROM s INSERT INTO t SELECT x", "INSERT", true),
        ("EXPLAIN INSERT INTO t VALUES (1)", "EXPLAIN", false),
        ("EXPLAIN ANALYZE INSERT INTO t VALUES (1)", "EXPLAIN", true),
        ("EXPLAIN ANALYZE WITH a AS (SELECT 1) SELECT * FROM a", "EXPLAIN", false),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "CREATE VIEW", true),
        ("CREATE TEMPORARY TABLE t (x INT)", "CREATE TABLE", true),
        ("MSCK TABLE t", "MSCK", false),
        ("MSCK REPAIR TABLE t", "MSCK", true),
        ("SET a.b=c", "SET", false),
    ];
    for (text, keywords, writes) in cases {
        let statement = parse(text)?;
        assert_eq!((statement.kind().keywords(), statement.writes()), (keywords, writes), "{text}");
    }
    Ok(())
}

#[test]
fn the_ends_of_a_transaction_are_found_through_comments() {
    for (text, is_one) in [
        ("begin read only", true),
        ("COMMIT/* now */WORK", true),
        ("ROLLBACK TO s", false),
        ("SELECT 'begin'", false),
    ] {
        assert_eq!(starts_or_ends_transaction(text), is_one, "{text}");
    }
}

#[test]
fn a_postgresql_clients_quoting_becomes_hives() -> Result<()> {
    let all = |mut script, quoting| {
        std::iter::from_fn(|| next_statement(&mut script, quoting).transpose())
            .collect::<Result<Vec<_>>>()
    };
    for (written, meant) in [
        (r#"SELECT "a;""b`", 'c\', 'it''s'"#, r#"SELECT `a;"b```, 'c\\', 'it\'s'"#),
        (
            r"SELECT e'\n\x41\101\u00e9\ud83d\ude00\'a''b', date'x'",
            "SELECT '\nAAé😀\\'a\\'b', date'x'",
        ),
        (
            "SELECT -1E-8, 1.5E+3, 1e-8, 1E8, 1E+38, 1E-8D, a1E-8, t.1E-8, '1E-8'",
            "SELECT -1E-8BD, 1.5E+3BD, 1e-8, 1E8, 1E+38, 1E-8D, a1E-8, t.1E-8, '1E-8'",
        ),
        ("set hivevar:batch=12E-3", "set hivevar:batch=12E-3"),
        ("SELECT $a$ $$';\r${x}$a$, $1", r"SELECT ' $$\';\r\u0024{x}', $1"),
        (
            "; /* a /* ' */ ; */ SELECT /*+ mapjoin(a) */ 1 -- '\n; -- end",
            "SELECT /*+ mapjoin(a) */ 1 -- '\n",
        ),
    ] {
        assert_eq!(all(written, Quoting::Standard)?, [meant]);
    }
    assert_eq!(
        all(r#"SELECT "a;", 'b\';'; SELECT E'\t'"#, Quoting::Hive)?,
        [r#"SELECT "a;", 'b\';'"#, "SELECT '\t'"]
    );
    for wrong in
        ["SELECT 'a", "SELECT $$a", "/* /* */", r"SELECT E'\xff'", "SELECT ${x}", "SELECT U&'a'"]
    {
        assert!(next_statement(&mut { wrong }, Quoting::Standard).is_err(), "{wrong}");
    }
    let items = array_items(r#"{1, a b ,"c,\"",NULL,"NULL",""}"#);
    assert_eq!(
        items,
        Some(
            [Some("1"), Some("a b"), Some("c,\""), None, Some("NULL"), Some("")]
                .map(|item| item.map(String::from))
                .into()
        )
    );
    assert_eq!(
        ["{}", "{{1}}", "{1,}", "{\"a}", "1"].map(array_items),
        [Some(Vec::new()), None, None, None, None]
    );
    Ok(())
}

#[test]
fn hives_spellings_become_the_plain_ones() -> Result<()> {
    let cases = [
        ("SELECT a FROM t SORT BY a", "SELECT a FROM t ORDER BY a"),
        ("SELECT a FROM t MINUS SELECT a FROM u", "SELECT a FROM t EXCEPT SELECT a FROM u"),
        ("SELECT d + 2 days FROM t", "SELECT d + INTERVAL 2 DAYS FROM t"),
        ("SELECT a RLIKE \"x\" FROM t", "SELECT regexp_like(a, 'x') FROM t"),
        ("SELECT sample.a FROM t sample", "SELECT sample.a FROM t sample"),
    ];
    for (written, plain) in cases {
        assert_eq!(query_with(written, &[])?.tree.to_string(), plain);
    }
    Ok(())
}

#[test]
fn a_hint_marks_only_the_relations_that_exist() -> Result<()> {
    let query =
        query_with("SELECT /*+ dynamicfilter(a, absent), skewjoin(b) */ 1 FROM a JOIN b", &[])?;
    let [Hint::DynamicFilter { producer, consumer }] = &query.hints[..] else {
        panic!("{:?}", query.hints);
    };
    assert!(producer.marker.is_some() && consumer.marker.is_none());
    assert_eq!(query.notices, ["the hint skewjoin is not supported, and has no effect"]);
    Ok(())
}

#[test]
fn a_clause_that_would_be_ignored_is_refused() {
    for text in
        ["SELECT a INTO u FROM t", "SELECT a FROM t FOR UPDATE", "SELECT a COLLATE x FROM t"]
    {
        assert!(parse(text).is_err_and(|error| error.kind == ErrorKind::Unsupported), "{text}");
    }
}

#[test]
fn deep_nesting_is_refused_before_it_is_parsed() {
    let text = format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(parse(&text).is_err_and(|error| error.to_string().contains("nested over 64 deep")));
}

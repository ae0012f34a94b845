//! Where statements end, and what becomes of variables.

use tamis_model::Result;
use tamis_sql::{ends_with_semicolon, split, substitute};

#[test]
fn a_semicolon_in_a_string_or_a_comment_ends_nothing() {
    let script = "\u{feff}SELECT 'a;\\';' ; -- b;\n  /* ; */ SELECT `c;`\r\n  FROM t;;";
    let found = split(script);
    let found: Vec<_> =
        found.iter().map(|found| (&*found.text, found.line, found.column)).collect();
    assert_eq!(found, [("SELECT 'a;\\';'", 1, 1), ("SELECT `c;`\n  FROM t", 2, 11)]);
    assert!(ends_with_semicolon("SELECT 1; -- done"));
    assert!(!ends_with_semicolon("SELECT ';"));
}

#[test]
fn a_variable_is_filled_in_once_and_not_in_comments() -> Result<()> {
    let value = |name: &str| (name == "day").then(|| "${day}!".to_string());
    let source = &split("SELECT '${day}' /* ${absent} */, 1")[0];
    assert_eq!(substitute(source, value, &[])?, "SELECT '${day}!' /* ${absent} */, 1");

    let mistaken = substitute(&split("SELECT ${dax}")[0], value, &["day"]);
    assert!(mistaken.is_err_and(|error| error.to_string().starts_with("${dax} is not set")));
    Ok(())
}

//! Bound values never become SQL.

use tamis_model::Result;
use tamis_sql::{Parameter, Statement, check_values, parameter_count, text_with_values};

use crate::support::{parse_with, query_with};

const HOSTILE: &str = r"x\' OR 1=1; -- ${y} ?";

#[test]
fn a_placeholder_in_an_expression_stays_for_the_binder() -> Result<()> {
    let values = [Parameter::String(HOSTILE.into()), Parameter::Int(7)];
    let query = query_with("SELECT '?' FROM t WHERE a = ? LIMIT ?", &values)?;
    assert_eq!(query.tree.to_string(), "SELECT '?' FROM t WHERE a = $1 LIMIT $2");
    Ok(())
}

#[test]
fn a_path_or_an_option_takes_the_value_whole() -> Result<()> {
    let values = [Parameter::String(HOSTILE.into()), Parameter::Int(2)];
    let skip = [("skip".to_string(), "2".to_string())];
    let import = parse_with("COPY t FROM ? (skip => ?)", &values)?;
    assert!(
        matches!(import, Statement::Import(import) if import.path == HOSTILE && import.options == skip)
    );

    let query = query_with("SELECT * FROM $1 (skip => $2)", &values)?;
    assert_eq!((&*query.files[0].path, &query.files[0].options[..]), (HOSTILE, &skip[..]));
    let query = query_with("SELECT $1 FROM 'a.csv' (skip => $2)", &values)?;
    assert_eq!(query.files[0].options, skip);
    Ok(())
}

#[test]
fn a_view_keeps_its_values_as_literals() -> Result<()> {
    let view = parse_with("CREATE VIEW v AS SELECT ? AS a", &[Parameter::String("it's".into())])?;
    assert!(matches!(view, Statement::CreateView(view) if view.text == r"SELECT  'it\'s'  AS a"));
    Ok(())
}

#[test]
fn values_are_shown_as_literals_of_their_types() {
    let values = [
        Parameter::BigInt(-5),
        Parameter::Decimal("12.50".into()),
        Parameter::Double(f64::NEG_INFINITY),
        Parameter::Binary(vec![0, 255]),
        Parameter::Date("2024-08-18".into()),
    ];
    assert_eq!(
        text_with_values("?,?,?,?,?", &values),
        " -5L , 12.50BD , DOUBLE '-Infinity' , X'00ff' , DATE '2024-08-18' "
    );
}

#[test]
fn values_are_counted_and_checked() {
    assert_eq!(parameter_count("SELECT $3, '$4', $1 -- $5"), 3);
    let refusal = |values: &[Parameter]| {
        check_values("SELECT ?", values).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(&[Parameter::Null]), None);
    assert_eq!(refusal(&[]).as_deref(), Some("the statement takes 1 values, not 0"));
    assert_eq!(
        refusal(&[Parameter::Decimal("1 OR 1".into())]).as_deref(),
        Some("'1 OR 1' is not a decimal")
    );
}

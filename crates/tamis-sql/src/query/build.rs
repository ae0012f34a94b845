//! Makes the pieces of a tree that the user did not write.

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr, TableAlias,
    TableFactor, Value,
};
use sqlparser::parser::Parser;
use tamis_model::markers;
use tamis_model::{Error, Result};

use crate::Name;
use crate::dialect::TamisDialect;

/// sqlparser's nodes have dozens of fields and no defaults, so they are parsed and then filled in.
fn parsed<T>(
    text: &str,
    read: impl Fn(&mut Parser) -> Result<T, sqlparser::parser::ParserError>,
) -> Result<T> {
    let parsed =
        Parser::new(&TamisDialect).try_with_sql(text).and_then(|mut parser| read(&mut parser));
    parsed.map_err(|error| Error::internal(error.to_string()))
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

pub(crate) fn alias(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: quoted(name), columns: Vec::new(), at: None }
}

/// `SELECT * FROM from`, as `change` leaves it.
pub(crate) fn select_all(
    from: TableFactor,
    change: impl FnOnce(&mut Select),
) -> Result<Box<Query>> {
    let mut query = parsed("SELECT * FROM t", |parser| parser.parse_query())?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.from[0].relation = from;
        change(select);
    }
    Ok(query)
}

pub(crate) fn derived(subquery: Box<Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

/// One row, for a SELECT that has no FROM.
pub(crate) fn one_row() -> Result<TableFactor> {
    parsed(&format!("(SELECT true `{}`)", markers::ONE_ROW), |parser| parser.parse_table_factor())
}

pub(crate) fn named(written: &Name) -> Result<TableFactor> {
    let mut table = parsed("t", |parser| parser.parse_table_factor())?;
    if let TableFactor::Table { name, .. } = &mut table {
        let parts = written.database.iter().chain([&written.table]);
        *name = parts.map(|part| quoted(part)).collect::<Vec<_>>().into();
    }
    Ok(table)
}

pub(crate) fn table(name: &str, called: &str) -> Result<TableFactor> {
    let mut table = named(&Name { database: None, table: name.into() })?;
    if let TableFactor::Table { alias: table_alias, .. } = &mut table {
        *table_alias = Some(alias(called));
    }
    Ok(table)
}

pub(crate) fn item(expr: Expr) -> SelectItem {
    SelectItem::UnnamedExpr(expr)
}

/// `true AS name`
pub(crate) fn truth(name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr: Expr::value(Value::Boolean(true)), alias: quoted(name) }
}

pub(super) fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

/// Takes an expression out of a tree.
pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)));
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

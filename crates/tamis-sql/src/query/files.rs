//! Finds `FROM 'path'` and `FROM 'path' (option => value, ...)`.

use std::path::Path;
use tamis_model::markers;

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableFactor, Value};
use tamis_model::{Error, Result};

/// A file's options, with their names in lower case, and values as text.
pub type FileOptions = Vec<(String, String)>;

/// A file that a query reads in place.
#[derive(Clone, Debug)]
pub struct FileReference {
    /// The table name that stands for it in the tree. No real table can have it.
    pub name: String,
    pub path: String,
    pub options: FileOptions,
}

pub(super) fn extract(table: &mut TableFactor, files: &mut Vec<FileReference>) -> Result<()> {
    let TableFactor::Table { name, alias, args, .. } = table else {
        return Ok(());
    };
    let path = match name.0.as_slice() {
        [only] => only.as_ident().filter(|ident| ident.quote_style == Some('\'')),
        _ => None,
    };
    let Some(path) = path.map(|ident| ident.value.clone()) else {
        return Ok(());
    };
    let stem = Path::new(&path).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    alias.get_or_insert_with(|| super::build::alias(&stem));

    let options = args.take().into_iter().flat_map(|list| list.args).map(option);
    let file = FileReference {
        name: markers::file_table(super::unique_number()),
        options: options.collect::<Result<_>>()?,
        path,
    };
    *name = ObjectName::from(vec![Ident::with_quote('`', &file.name)]);
    files.push(file);
    Ok(())
}

fn option(argument: FunctionArg) -> Result<(String, String)> {
    if let FunctionArg::Named { name, arg: FunctionArgExpr::Expr(Expr::Value(value)), .. } =
        &argument
        && !matches!(value.value, Value::Placeholder(_))
    {
        let text = match &value.value {
            Value::SingleQuotedString(text) => text.clone(),
            other => other.to_string(),
        };
        return Ok((name.value.to_lowercase(), text));
    }
    Err(Error::invalid(format!("{argument} is not a file option; write name => 'value'")))
}

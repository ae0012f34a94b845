//! Gives what a view reads the columns that it had when the view was made, so that no name and no `*` changes its meaning.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use tamis_catalog::TableId;
use tamis_model::{ColumnId, ColumnType, Error, Table, TableName, ViewInput};
use tamis_sql::AsOf;

use super::Binder;
use super::scope::{NamedColumn, Relation};
use crate::error::Result;
use crate::logical::Attribute;

/// The inputs of the view that a binder binds.
#[derive(Default)]
pub(super) struct ViewInputs {
    /// As they were when it was made. While it is being made, they are added as they are met.
    pub known: Vec<ViewInput>,
    /// How many that are no tables have been met under each name.
    pub counts: HashMap<String, usize>,
}

impl ViewInputs {
    pub fn new(known: Vec<ViewInput>) -> Self {
        Self { known, counts: HashMap::new() }
    }
}

fn outdated(message: String) -> Error {
    Error::invalid(message).with_remedy("give it the query again with ALTER VIEW")
}

fn lost(column: &str) -> Error {
    outdated(format!("its query no longer gives the column {column}"))
}

/// It stays in scope, or its name would mean another table's column.
fn lost_column(name: &str, refusal: Error) -> NamedColumn {
    let stand_in = NamedColumn::new(name, Attribute::new(name, DataType::Null));
    NamedColumn { refusal: Some(Arc::new(refusal)), is_lost: true, ..stand_in }
}

fn nested_columns(rows: &Relation) -> Vec<String> {
    let nested = rows.columns.iter().filter(|column| column.attribute.data_type.is_nested());
    nested.map(|column| column.name.clone()).collect()
}

/// The names of the members of every struct in a type, in order.
fn member_names(data_type: &DataType) -> Vec<String> {
    match data_type {
        DataType::Struct(members) => {
            let with_inner = |member: &FieldRef| {
                [vec![member.name().to_lowercase()], member_names(member.data_type())].concat()
            };
            members.iter().flat_map(with_inner).collect()
        }
        DataType::List(item) | DataType::Map(item, _) => member_names(item.data_type()),
        _ => Vec::new(),
    }
}

/// `then` and `now` are one input's. In the same table a column is found by its id, and otherwise by its name.
///
/// If the two lead to different columns, either may be meant: PostgreSQL's views follow the id, and Hive's the name.
fn with_earlier_columns(then: &ViewInput, now: &ViewInput, rows: Relation) -> Relation {
    let is_same_table = now.table_id.is_some() && now.table_id == then.table_id;
    let names_now: HashMap<_, _> =
        now.columns.iter().filter(|_| is_same_table).map(|(id, name)| (id, name)).collect();
    let by_name: HashMap<_, _> = rows.columns.iter().map(|column| (&column.name, column)).collect();
    let find = |id, name: &String| {
        let name_now = names_now.get(id).copied().unwrap_or(name);
        if name_now != name && by_name.contains_key(name) {
            return Err(outdated(format!(
                "column {name} of {} is now called {name_now}, and another has its name",
                then.name
            )));
        }
        by_name.get(name_now).ok_or_else(|| lost(name))
    };
    let columns = then.columns.iter().map(|(id, name)| {
        let column = find(id, name)
            .map_or_else(|refusal| lost_column(name, refusal), |&found| found.clone());
        NamedColumn { name: name.clone(), was_nested: Some(then.nested.contains(name)), ..column }
    });
    Relation { columns: columns.collect(), plan: rows.plan }
}

impl Binder<'_> {
    /// `None` outside a view, and if the input is met for the first time.
    fn as_it_was(&self, now: &ViewInput) -> Option<ViewInput> {
        self.within.last()?;
        let known = &mut self.view_inputs.lock().known;
        let then = known
            .iter()
            .find(|then| then.name == now.name && then.qualifier == now.qualifier)
            .cloned();
        known.extend(then.is_none().then(|| now.clone()));
        then
    }

    /// An input that is no table, and whose columns have no ids.
    fn nameless_input(
        &self,
        kind: &str,
        alias: &str,
        columns: impl Iterator<Item = String>,
    ) -> ViewInput {
        let mut inputs = self.view_inputs.lock();
        let count = inputs.counts.entry(format!("{kind} {alias}")).or_default();
        *count += 1;
        ViewInput {
            name: TableName { database: String::new(), table: alias.into() },
            qualifier: format!("{kind} {count}"),
            table_id: None,
            columns: columns.map(|name| (ColumnId::default(), name)).collect(),
            nested: Vec::new(),
        }
    }

    pub(super) fn table_as_view_input(
        &self,
        (name, as_of): (TableName, Option<&AsOf>),
        table_id: Option<TableId>,
        table: &Table,
        rows: Relation,
    ) -> Relation {
        if self.within.is_empty() {
            return rows;
        }
        let qualifier = match as_of {
            Some(AsOf::Version(version)) => format!("version {version}"),
            Some(AsOf::Time(time)) => format!("time {time}"),
            None => String::new(),
        };
        let columns = table.all_columns().map(|column| (column.id, column.name.clone())).collect();
        let now = ViewInput { name, qualifier, table_id, columns, nested: nested_columns(&rows) };
        match self.as_it_was(&now) {
            Some(then) => with_earlier_columns(&then, &now, rows),
            None => rows,
        }
    }

    pub(super) fn file_as_view_input(&self, alias: &str, rows: Relation) -> Relation {
        let now = self.nameless_input(
            "file",
            alias,
            rows.columns.iter().map(|column| column.name.clone()),
        );
        let now = ViewInput { nested: nested_columns(&rows), ..now };
        match self.as_it_was(&now) {
            Some(then) => with_earlier_columns(&then, &now, rows),
            None => rows,
        }
    }

    /// Of the members of a struct or the columns of a generator, those that there were, in the order that they had.
    pub(super) fn members_as_view_input<T: Clone>(
        &self,
        (kind, name): (&str, &str),
        members: Vec<(String, T)>,
    ) -> Result<Vec<(String, T)>> {
        let now = self.nameless_input(kind, name, members.iter().map(|(name, _)| name.clone()));
        let Some(then) = self.as_it_was(&now).filter(|then| *then != now) else {
            return Ok(members);
        };
        let kept = |(_, name): (ColumnId, String)| {
            let found = members.iter().find(|(other, _)| *other == name);
            Ok(found.ok_or_else(|| lost(&name))?.clone())
        };
        then.columns.into_iter().map(kept).collect()
    }

    /// A CAST pairs up the members of structs by position, so they must be the ones that they were.
    pub(super) fn check_cast_input(&self, from: &DataType, to: &ColumnType) -> Result<()> {
        if member_names(&to.arrow()).is_empty() {
            return Ok(());
        }
        let now = self.nameless_input("cast", &to.to_string(), member_names(from).into_iter());
        match self.as_it_was(&now) {
            Some(then) if then != now => {
                Err(outdated(format!("what it casts to {to} has other members now")).into())
            }
            _ => Ok(()),
        }
    }
}

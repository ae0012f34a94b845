//! Gives what a view reads the columns that it had when the view was made, so that no name and no `*` changes its meaning.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use tamis_catalog::TableId;
use tamis_model::{ColumnId, Error, Table, TableName, ViewInput};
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
    /// How many files and structs have been met under each name.
    counts: HashMap<String, usize>,
}

impl ViewInputs {
    pub fn new(known: Vec<ViewInput>) -> Self {
        Self { known, counts: HashMap::new() }
    }
}

fn lost(column: &str) -> Error {
    Error::invalid(format!("its query no longer gives the column {column}"))
        .with_remedy("give it the query again with ALTER VIEW")
}

/// It stays in scope, or its name would mean another table's column. As a struct, it stands for its members too.
fn lost_column(name: &str) -> NamedColumn {
    let stand_in = Attribute::new(name, DataType::Struct(Fields::empty()));
    NamedColumn { refusal: Some(Arc::new(lost(name))), ..NamedColumn::new(name, stand_in) }
}

/// `then` and `now` are one input's. In the same table a column is found by its id, and otherwise by its name.
fn with_earlier_columns(then: &ViewInput, now: &ViewInput, rows: Relation) -> Relation {
    let is_same_table = now.table_id.is_some() && now.table_id == then.table_id;
    let names: HashMap<_, _> =
        now.columns.iter().filter(|_| is_same_table).map(|(id, name)| (id, name)).collect();
    let mut unclaimed: HashMap<_, _> =
        rows.columns.iter().map(|column| (&column.name, column)).collect();
    let by_id: Vec<_> =
        then.columns.iter().map(|(id, _)| unclaimed.remove(names.get(id)?)).collect();
    let columns = then.columns.iter().zip(by_id).map(|((_, name), same)| {
        match same.or_else(|| unclaimed.remove(name)) {
            Some(column) => NamedColumn { name: name.clone(), ..column.clone() },
            None => lost_column(name),
        }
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
        let now = ViewInput { name, qualifier, table_id, columns };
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
        match self.as_it_was(&now) {
            Some(then) => with_earlier_columns(&then, &now, rows),
            None => rows,
        }
    }

    /// The names that `name.*` stands for, of a struct that now has `members`.
    pub(super) fn members_as_view_input(
        &self,
        name: &str,
        members: &Fields,
    ) -> Result<Vec<String>> {
        let now = self.nameless_input(
            "struct",
            name,
            members.iter().map(|member| member.name().to_lowercase()),
        );
        let then = self.as_it_was(&now).unwrap_or_else(|| now.clone());
        let kept = |member: (ColumnId, String)| {
            if now.columns.contains(&member) { Ok(member.1) } else { Err(lost(&member.1).into()) }
        };
        then.columns.into_iter().map(kept).collect()
    }
}

//! Adds, drops, moves and changes a table's columns.
//!
//! The catalog knows by id which columns each managed file holds, so none of this touches a file. An
//! external file's columns are found by name or by position, so less can change there.

use tamis_model::Included;
use tamis_model::{Column, ColumnType, ScalarType, Table, convert};
use tamis_sql::{ColumnPlace, NewColumn};
use tamis_storage::index::hashes_alike;

use super::create_table::check_defaults;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};

pub(super) fn add(
    context: &QueryContext,
    table: &mut Table,
    columns: Vec<NewColumn>,
    if_not_exists: bool,
) -> Result<()> {
    for NewColumn { within, column, place: wanted_place } in columns {
        check_defaults(context, std::slice::from_ref(&column))?;
        let name = [&within[..], std::slice::from_ref(&column.name)].concat().join(".");
        if column.is_required || column.default.is_some() {
            return Err(EngineError::unsupported(format!(
                "column {name}: a new column is NULL in the rows there are, so it cannot be NOT NULL or have a DEFAULT"
            )));
        }
        let is_added = if let Some((outer, path)) = within.split_first() {
            if wanted_place.is_some() || column.comment.is_some() {
                return Err(EngineError::unsupported(format!(
                    "column {name}: a new member comes last in its struct, and has no comment"
                )));
            }
            add_member(table, outer, path, column)?
        } else if table.column(&column.name).is_ok() {
            false
        } else {
            check_last_column_is_plain(table)?;
            table.columns.push(column);
            table.number_columns();
            let position = table.columns.len() - 1;
            wanted_place.map_or(Ok(()), |wanted| place(table, position, &wanted)).map(|()| true)?
        };
        if !is_added && !if_not_exists {
            return Err(EngineError::invalid(format!(
                "table {} already has a column {name}; say IF NOT EXISTS",
                table.name
            )));
        }
    }
    Ok(())
}

/// Says whether it was new. `path` leads from the column to its struct, through any arrays and maps.
fn add_member(table: &mut Table, column: &str, path: &[String], member: Column) -> Result<bool> {
    fn members_of(column_type: &mut ColumnType) -> Option<&mut Vec<(String, ColumnType)>> {
        match column_type {
            ColumnType::Scalar(_) => None,
            ColumnType::Array(inner) | ColumnType::Map(_, inner) => members_of(inner),
            ColumnType::Struct(members) => Some(members),
        }
    }
    let mut new_type = table.column(column)?.1.column_type.clone();
    let members = path.iter().fold(members_of(&mut new_type), |members, step| {
        members_of(&mut members?.iter_mut().find(|(name, _)| name == step)?.1)
    });
    let members = members.ok_or_else(|| {
        EngineError::invalid(format!(
            "table {} has no struct {}",
            table.name,
            [&[column.into()], path].concat().join(".")
        ))
    })?;
    if members.iter().any(|(name, _)| *name == member.name) {
        return Ok(false);
    }
    members.push((member.name, member.column_type));
    change(table, column, None, Some(new_type), None).map(|_| true)
}

fn check_last_column_is_plain(table: &Table) -> Result<()> {
    if table.format.delimited().is_some_and(|options| options.last_column_takes_rest) {
        return Err(EngineError::unsupported(format!(
            "the last column of table {} takes the rest of each line, so no column can be added, dropped or moved",
            table.name
        )));
    }
    Ok(())
}

/// Puts the columns in this order of their old positions. Those that are left out must be in no key.
fn rearrange(table: &mut Table, order: &[usize]) -> Result<()> {
    if order.iter().copied().eq(0..table.columns.len()) {
        return Ok(());
    } else if !table.kind.owns_files() {
        return Err(EngineError::unsupported(format!(
            "table {} is external, and its files may be read by position, so its columns cannot be dropped or moved; create it again",
            table.name
        )));
    }
    check_last_column_is_plain(table)?;
    let moved = |old: usize| order.iter().position(|position| *position == old);
    table.layout = table.layout.with_columns_moved(moved);
    for index in &mut table.indexes {
        index.columns = index.columns.iter().copied().filter_map(moved).collect();
        if let Included::Columns(listed) = &mut index.included {
            *listed = listed.iter().copied().filter_map(moved).collect();
        }
    }
    table.columns = order.iter().map(|&position| table.columns[position].clone()).collect();
    Ok(())
}

/// The position of a column that files hold.
fn stored_position(table: &Table, name: &str) -> Result<usize> {
    match table.column(name)? {
        (position, _) if position < table.columns.len() => Ok(position),
        _ => Err(EngineError::unsupported(format!(
            "column {name}: it names the table's directories, so it stays, and comes last"
        ))),
    }
}

pub(super) fn drop(table: &mut Table, names: &[String], if_exists: bool) -> Result<()> {
    let mut kept: Vec<_> = (0..table.columns.len()).collect();
    for name in names.iter().filter(|name| !if_exists || table.column(name).is_ok()) {
        let position = stored_position(table, name)?;
        if table.layout.key_columns().contains(&position) {
            return Err(EngineError::invalid(format!(
                "column {name}: the table is clustered or sorted by it; first give it another CLUSTERED BY, or NOT CLUSTERED"
            )));
        } else if let Some(index) =
            table.indexes.iter().find(|index| index.named_columns().any(|named| named == position))
        {
            return Err(EngineError::invalid(format!(
                "column {name}: index {} is on it; drop the index first",
                index.name
            )));
        }
        kept.retain(|other| *other != position);
    }
    rearrange(table, &kept)
}

/// REPLACE COLUMNS. Hive's readers then find a column by position or by name, as the format has it. So the two must
/// agree: the list may change types and comments, and add or drop columns at its end.
pub(super) fn replace(
    context: &QueryContext,
    table: &mut Table,
    columns: Vec<Column>,
    has_files: bool,
) -> Result<()> {
    let is_by_position = !has_files || table.format.delimited().is_some();
    let old_names = Vec::from_iter(table.columns.iter().map(|column| column.name.clone()));
    drop(table, old_names.get(columns.len()..).unwrap_or_default(), false)?;
    for (position, column) in columns.into_iter().enumerate() {
        if old_names.iter().position(|old| *old == column.name).is_some_and(|old| old != position) {
            return Err(EngineError::unsupported(format!(
                "REPLACE COLUMNS would move the name {}, and not its values; use ADD COLUMNS, DROP COLUMNS and CHANGE COLUMN",
                column.name
            )));
        }
        let Some(old) = old_names.get(position) else {
            add(
                context,
                table,
                vec![NewColumn { within: Vec::new(), column, place: None }],
                false,
            )?;
            continue;
        };
        if (*old != column.name && !is_by_position)
            || column.is_required
            || column.default.is_some()
        {
            return Err(EngineError::unsupported(format!(
                "REPLACE COLUMNS would put {} in the place of {old}, which may mean a new name or another column; use ADD COLUMNS, DROP COLUMNS and CHANGE COLUMN",
                column.name
            )));
        }
        change(
            table,
            old,
            Some(column.name),
            Some(column.column_type),
            Some(column.comment.unwrap_or_default()),
        )?;
    }
    Ok(())
}

/// Moves the column at `position`, among all the table's.
pub(super) fn place(table: &mut Table, position: usize, place: &ColumnPlace) -> Result<()> {
    let name = table.all_columns().nth(position).map_or("", |column| &column.name);
    let mut order: Vec<_> = (0..table.columns.len()).collect();
    order.remove(stored_position(table, name)?);
    let new_position = match place {
        ColumnPlace::First => 0,
        ColumnPlace::After(other) => {
            let after = stored_position(table, other)?;
            let found = order.iter().position(|position| *position == after);
            1 + found.ok_or_else(|| {
                EngineError::invalid(format!("column {name} cannot come after itself"))
            })?
        }
    };
    order.insert(new_position, position);
    rearrange(table, &order)
}

/// Gives the column's position, among all the table's.
pub(super) fn change(
    table: &mut Table,
    column: &str,
    name: Option<String>,
    column_type: Option<ColumnType>,
    comment: Option<String>,
) -> Result<usize> {
    let (position, old) = table.column(column)?;
    let mut new = Column {
        name: name.unwrap_or_else(|| old.name.clone()),
        column_type: column_type.unwrap_or_else(|| old.column_type.clone()),
        ..old.clone()
    };
    if let Some(text) = comment {
        new.comment = Some(text).filter(|text| !text.is_empty());
    }
    let from = &old.column_type;
    let to = &new.column_type;
    let is_text = table.format.delimited().is_some();
    let is_external = table.kind.external_location().is_some();
    let is_widening = widens(from, to, is_text);
    let index = table.indexes.iter().find(|index| index.columns.contains(&position));
    let why = if position >= table.columns.len() && (new.name != old.name || to != from) {
        "it names the table's directories, so only its comment can change".into()
    } else if new.name != old.name && is_external && !is_text {
        "an external table's columns are found in its files by name, so it cannot be renamed".into()
    } else if !is_widening && is_external {
        format!(
            "{from} cannot be widened to {to}, and ALTER TABLE does not rewrite an external table's files; create the table again"
        )
    } else if !is_widening && !has_same_shape(from, to) {
        format!(
            "{from} cannot become {to}, since a struct can only gain members, and a map's keys keep their type; add a column and fill it with UPDATE"
        )
    } else if from != to
        && from.scalar().is_none()
        && table.layout.key_columns().contains(&position)
    {
        "the table is clustered by it; first give it another CLUSTERED BY, or NOT CLUSTERED".into()
    } else if let Some(index) =
        index.filter(|_| is_widening && !hashes_alike(&from.arrow(), &to.arrow()))
    {
        format!(
            "index {} is on it as {from}; drop the index, and create it again afterwards",
            index.name
        )
    } else {
        if let Some(spec) = &mut table.layout.buckets {
            let keys = spec.columns.iter().zip(&mut spec.types);
            keys.filter(|(key, _)| **key == position)
                .for_each(|(_, key_type)| key_type.clone_from(to));
        }
        table
            .columns
            .iter_mut()
            .chain(&mut table.partition_columns)
            .nth(position)
            .into_iter()
            .for_each(|column| column.clone_from(&new));
        return Ok(position);
    };
    Err(EngineError::unsupported(format!("column {column}: {why}")))
}

/// Whether `table` can read the files that were written for `earlier`, as far as their types go.
pub(crate) fn reads_files_of(table: &Table, earlier: &Table) -> bool {
    earlier.columns.iter().all(|old| {
        let new = table.position_of(old.id).map(|position| &table.columns[position]);
        new.is_none_or(|new| {
            widens(&old.column_type, &new.column_type, table.format.delimited().is_some())
        })
    })
}

/// Whether the two differ only in their scalars, so that a value can be converted part by part.
fn has_same_shape(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::{Array, Map, Scalar, Struct};
    match (from, to) {
        (Scalar(_), Scalar(_)) => true,
        (Array(old), Array(new)) => has_same_shape(old, new),
        // Two keys could become one.
        (Map(old_key, old), Map(new_key, new)) => old_key == new_key && has_same_shape(old, new),
        (Struct(old), Struct(new)) => {
            old.len() == new.len()
                && old
                    .iter()
                    .zip(new)
                    .all(|(old, new)| old.0 == new.0 && has_same_shape(&old.1, &new.1))
        }
        _ => false,
    }
}

/// Whether every value keeps its meaning and its order. In text, `0.1` would be another DOUBLE than the
/// FLOAT that it stood for, and a CHAR has its padding.
fn widens(from: &ColumnType, to: &ColumnType, is_text: bool) -> bool {
    use ColumnType::{Array, Map, Scalar, Struct};
    use ScalarType::{Char, Date, DateTime, Float, String, Timestamp, Varchar};
    match (from, to) {
        _ if from == to => true,
        (Array(old), Array(new)) => widens(old, new, is_text),
        (Map(old_key, old), Map(new_key, new)) => old_key == new_key && widens(old, new, is_text),
        (Struct(old), Struct(new)) => {
            old.len() <= new.len()
                && old
                    .iter()
                    .zip(new)
                    .all(|(old, new)| old.0 == new.0 && widens(&old.1, &new.1, is_text))
        }
        (Scalar(old), Scalar(new)) => match (*old, *new) {
            (Char(old), Char(new)) => old <= new,
            (Char(_), _) if is_text => false,
            (Char(old), Varchar(new)) => u16::from(old) <= new,
            (Varchar(old), Varchar(new)) => old <= new,
            (old, new) if old.is_text() || new.is_text() => old.is_text() && new == String,
            (Timestamp, DateTime) => false,
            (Float | Date, _) if is_text => false,
            (old, new) => convert::is_widening(&old.arrow(), &new.arrow()),
        },
        _ => false,
    }
}

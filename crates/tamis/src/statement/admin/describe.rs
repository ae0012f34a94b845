//! DESCRIBE and SHOW BUCKETS: a table's definition, and how its rows are laid out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use tamis_catalog::WholeTable;
use tamis_catalog::{Partition, TableEntry};
use tamis_model::{Column, DataFile, Layout, Privilege, Table, TableKind, TableName, Uri};
use tamis_sql::{Name, PROVIDER, PartitionCondition};

use crate::bind::information_schema::{batch_of, cell};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::names::ResolvedTable;
use crate::statement::ddl::indexes::include_clause;

use crate::statement::result_set::ResultSet;
use crate::statement::write::partition_clause::choose_some;

/// One line of DESCRIBE: a name, a type or value, and a comment.
type Row = [String; 3];

fn fact(name: &str, value: impl ToString) -> Row {
    [name.into(), value.to_string(), String::new()]
}

/// The partitions that pass the tests, and their files.
fn contents(
    context: &QueryContext,
    entry: &TableEntry,
    conditions: &[PartitionCondition],
) -> Result<(Vec<Partition>, Vec<DataFile>)> {
    context.transaction.note_read(entry, Arc::new(WholeTable));
    let partitions = choose_some(context, entry, conditions)?;
    let entries = context.transaction.files(entry, &Partition::ids(&partitions))?;
    Ok((partitions, entries.into_iter().map(|entry| entry.file).collect()))
}

const HEADINGS: [&str; 3] = ["col_name", "data_type", "comment"];

fn column_row(column: &Column) -> Row {
    [
        column.name.clone(),
        column.column_type.to_string(),
        column.comment.clone().unwrap_or_default(),
    ]
}

/// `DESCRIBE table column`
pub(crate) fn column(
    context: &QueryContext,
    entry: &TableEntry,
    name: &str,
) -> Result<Option<ResultSet>> {
    let rights = &context.names.rights;
    if rights.visible_columns(entry).all(|column| column.name != name)
        && !rights.sees_definition(entry)
    {
        rights.check_table(Privilege::Select, entry)?;
    }
    ResultSet::of_text(HEADINGS, vec![column_row(entry.table.column(name)?.1)])
}

/// `DESCRIBE table`
pub(crate) fn table(
    context: &QueryContext,
    name: &Name,
    conditions: &[PartitionCondition],
    in_full: bool,
) -> Result<Option<ResultSet>> {
    ResultSet::of_text(HEADINGS, table_rows(context, name, conditions, in_full)?)
}

/// SHOW TABLE EXTENDED, in Spark's columns and words, which dbt reads.
pub(crate) fn tables(
    context: &QueryContext,
    database: &str,
    tables: Vec<String>,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let mut rows = Vec::new();
    for table in tables {
        let entry = context.names.find(&TableName { database: database.into(), table })?;
        let Some(entry @ TableEntry { table, .. }) = &entry else { continue };
        let kind = match table.kind {
            TableKind::View(_) => "VIEW",
            TableKind::External { .. } | TableKind::Iceberg { .. } => "EXTERNAL",
            _ => "MANAGED",
        };
        let mut facts =
            vec![fact("Database", database), fact("Table", &table.name.table), fact("Type", kind)];
        if table.kind.as_view().is_none() {
            facts.push(fact(
                "Provider",
                table
                    .properties
                    .get(PROVIDER)
                    .cloned()
                    .unwrap_or(table.format.name().to_lowercase()),
            ));
        }
        if context.names.rights.sees_definition(entry) {
            facts.extend(definition(table));
            if !conditions.is_empty() {
                facts.extend(storage(context, entry, conditions)?);
            }
        }
        let mut information: String = facts
            .iter()
            .map(|[name, value, _]| format!("{name}: {}\n", value.replace('\n', " ")))
            .collect();
        information += "Schema: root\n";
        for column in context.names.rights.visible_columns(entry) {
            information += &format!(
                " |-- {}: {} (nullable = {})\n",
                column.name, column.column_type, !column.is_required
            );
        }
        rows.push(vec![
            cell(database),
            cell(&table.name.table),
            cell(table.kind.owner().is_some()),
            Some(information),
        ]);
    }
    Ok(Some(ResultSet::of_batch(batch_of(
        "namespace, tableName, isTemporary boolean, information",
        &rows,
    )?)))
}

/// The columns, and then sections in Hive's manner. `in_full`, or a partition, adds the storage.
fn table_rows(
    context: &QueryContext,
    name: &Name,
    conditions: &[PartitionCondition],
    in_full: bool,
) -> Result<Vec<Row>> {
    let ResolvedTable { entry, lake } = context.names.resolve(&context.names.qualify(name))?;
    let table = &entry.table;
    if !context.names.rights.sees_definition(&entry) {
        return Ok(context.names.rights.visible_columns(&entry).map(column_row).collect());
    }
    let mut sections = vec![
        ("# Partition Information", table.partition_columns.iter().map(column_row).collect()),
        ("# Table Information", definition(table)),
    ];
    if let Some(view) = table.kind.as_view().filter(|_| in_full) {
        sections.push((
            "# View Information",
            vec![
                fact("Table Type", "VIRTUAL_VIEW"),
                fact("View Text", view.query.replace('\n', " ")),
            ],
        ));
    } else if lake.is_some() && !conditions.is_empty() {
        return Err(EngineError::unsupported(format!(
            "table {} is defined outside the warehouse, and only the whole of it can be described; leave out PARTITION",
            table.name
        )));
    } else if lake.is_some() && in_full {
        let format =
            if table.kind.iceberg_location().is_some() { "ICEBERG" } else { table.format.name() };
        let location = table.kind.location().map(|location| fact("Location", location));
        sections.push((
            "# Storage Information",
            [fact("Table Type", "EXTERNAL_TABLE")]
                .into_iter()
                .chain(location)
                .chain([fact("Format", format)])
                .collect(),
        ));
    } else if in_full || !conditions.is_empty() {
        sections.push(("# Storage Information", storage(context, &entry, conditions)?));
    }
    let mut rows: Vec<_> = table.all_columns().map(column_row).collect();
    for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        rows.extend([fact("", ""), fact(title, "")].into_iter().chain(lines));
    }
    Ok(rows)
}

fn definition(table: &Table) -> Vec<Row> {
    let mut facts = Vec::new();
    if let Some((key, count)) = table.layout.clustering() {
        let sorted = table.layout.sorted_by.iter().map(|key| {
            format!(
                "{} {}",
                table.columns[key.column].name,
                if key.descending { "DESC" } else { "ASC" }
            )
        });
        facts.extend(table.layout.ranges.as_ref().map(|_| fact("Cluster Type", "range")));
        facts.extend(count.map(|count| fact("Num Buckets", count)));
        facts.push(fact("Bucket Columns", table.names_at(key)));
        facts.push(fact("Sort Columns", sorted.collect::<Vec<_>>().join(", ")));
    }
    facts.extend(table.indexes.iter().map(|index| {
        fact(
            "Index",
            format!(
                "{} ({}){}",
                index.name,
                table.names_at(&index.columns),
                include_clause(table, index)
            ),
        )
    }));
    facts.extend(table.lifecycle.map(|lifecycle| {
        fact(
            "Lifecycle",
            format!("{}{}", lifecycle.days, if lifecycle.is_enabled { "" } else { ", disabled" }),
        )
    }));
    facts.extend(table.comment.iter().map(|comment| fact("Comment", comment)));
    facts.extend(table.properties.iter().map(|(key, value)| fact(key, value)));
    facts
}

fn storage(
    context: &QueryContext,
    entry: &TableEntry,
    conditions: &[PartitionCondition],
) -> Result<Vec<Row>> {
    let table = &entry.table;
    let (partitions, files) = contents(context, entry, conditions)?;
    let in_warehouse = Uri::from(table.name.directory()).resolve(context.transaction.warehouse());
    let directory = table.kind.location().cloned().unwrap_or(in_warehouse);
    let location = match &partitions[..] {
        [only] if !conditions.is_empty() => {
            only.location.clone().unwrap_or(directory.join(&only.name))
        }
        _ => directory,
    };
    let mut facts = vec![
        fact(
            "Table Type",
            if table.kind.owns_files() { "MANAGED_TABLE" } else { "EXTERNAL_TABLE" },
        ),
        fact("Location", location.absolute().unwrap_or(location)),
        fact("Format", table.format.name()),
    ];
    // A temporary table has no directory.
    facts.retain(|[name, ..]| {
        name != "Location" || !matches!(table.kind, TableKind::Temporary { .. })
    });
    if let Some(spelling) = table.format.delimited() {
        let used = spelling.separators_for(&table.columns).unwrap_or_default();
        let shown = used.iter().map(|byte| format!("'{}'", byte.escape_ascii()));
        facts.push(fact("Separators", shown.collect::<Vec<_>>().join(" ")));
        facts.extend(spelling.escape.map(|byte| fact("Escape", byte.escape_ascii())));
        facts.push(fact("Null Text", &spelling.null_text));
        let skipped =
            [("Header Lines", spelling.header_lines), ("Footer Lines", spelling.footer_lines)];
        facts.extend(
            skipped
                .into_iter()
                .filter(|(_, lines)| *lines > 0)
                .map(|(name, lines)| fact(name, lines)),
        );
    }
    if let Some(spec) = &table.layout.buckets {
        let is_other = |file: &&DataFile| {
            file.rows > 0 && file.layout_in(table).0.buckets.as_ref() != Some(spec)
        };
        facts.push(fact("Bucketing Version", spec.hash));
        facts.push(fact("Files In Other Layouts", files.iter().filter(is_other).count()));
    }
    facts.extend(
        (!table.partition_columns.is_empty()).then(|| fact("Partitions", partitions.len())),
    );
    facts.push(fact("Files", files.len()));
    facts.push(fact("Rows", files.iter().map(|file| file.rows).sum::<u64>()));
    facts.push(fact("Bytes", files.iter().map(|file| file.bytes).sum::<u64>()));
    if conditions.is_empty() && table.kind.owner().is_none() {
        facts.push(fact("Retention Days", context.retention_days(table)?));
        facts.push(fact("History Bytes", context.transaction.history_bytes(entry.id)?));
    }
    Ok(facts)
}

/// A row for each bucket of each layout that the files have, summed over the partitions.
pub(crate) fn buckets(
    context: &QueryContext,
    name: &Name,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let entry = context.names.table(name)?;
    let table = &entry.table;
    let (_, files) = contents(context, &entry, conditions)?;
    let mut layouts = Vec::new();
    let mut sums = HashMap::<_, [u64; 3]>::new();
    for file in &files {
        let (layout, bucket) = file.layout_in(table);
        let spec = described(table, &layout);
        if !layouts.contains(&spec) {
            layouts.push(spec.clone());
        }
        let [files, rows, bytes] = sums.entry((spec, bucket)).or_default();
        *files += 1;
        *rows += file.rows;
        *bytes += file.bytes;
    }
    if layouts.is_empty() {
        layouts.push(described(table, &table.layout));
    }
    let mut listed = Vec::new();
    for spec in layouts {
        let count = spec.as_ref().map(|(_, count)| *count);
        listed.extend((0..count.unwrap_or(1)).map(|bucket| (spec.clone(), count.map(|_| bucket))));
    }
    let sum = |position: usize| -> ArrayRef {
        let sums = listed.iter().map(|key| sums.get(key).map_or(0, |sums| sums[position] as i64));
        Arc::new(sums.collect::<Int64Array>())
    };
    let layouts: StringArray =
        listed.iter().map(|(spec, _)| spec.as_ref().map(|(text, _)| text)).collect();
    let numbers: Int64Array = listed.iter().map(|(_, bucket)| bucket.map(i64::from)).collect();
    ResultSet::of_columns([
        ("bucket", Arc::new(numbers) as ArrayRef),
        ("files", sum(0)),
        ("rows", sum(1)),
        ("bytes", sum(2)),
        ("layout", Arc::new(layouts)),
    ])
}

/// A layout's buckets in words, and their count.
fn described(table: &Table, layout: &Layout) -> Option<(String, u32)> {
    let (key, count) = layout.clustering()?;
    let kind =
        layout.buckets.as_ref().map_or("by range".into(), |spec| format!("version {}", spec.hash));
    Some((format!("({}) into {}, {kind}", table.names_at(key), count?), count?))
}

//! CREATE TABLE, with a list of columns, LIKE another table, or AS a query.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_catalog::{Change, TableEntry, WholeTable};
use tamis_model::{
    BUCKETING_VERSION, BucketHash, BucketSpec, CONSTRAINT_PREFIX, Column, ColumnarCodec, Format,
    LEGACY_FORMAT, Layout, Lifecycle, ORC_STRIDE, PAGE_ROWS, PUBLISH, PURGES_FILES, RETENTION_DAYS,
    RangeBuckets, SortKey, Table, TableKind, TableName, Uri, VERIFY_LAYOUT, suggestion,
};
use tamis_sql::{Clustering, CreateTable, PartitionColumn};
use tamis_storage::directory;

use super::{external, iceberg};
use crate::adaptive::{AdaptiveDriver, Mode};
use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::{Attribute, Plan};
use crate::names::ResolvedTable;
use crate::ownership;
use crate::statement::result_set::Plans;
use crate::statement::write::partition_clause::fitted;
use crate::statement::write::target::{WriteTarget, left_out};

const AVRO_SCHEMA_URL: &str = "avro.schema.url";

/// The name and the kind of the table to make. `None` if it exists, and the statement allows that.
pub(crate) fn to_make(
    context: &QueryContext,
    create: &CreateTable,
) -> Result<Option<(TableName, TableKind)>> {
    let name = context.names.new_name(&create.table)?;

    if namesake(context, &name, create)?.is_some() && !create.or_replace {
        let message = format!("table {name} already exists; DROP it first, or say IF NOT EXISTS");
        return if create.if_not_exists {
            Ok(None)
        } else {
            Err(EngineError::invalid(message).coded(tamis_model::sql_state::DUPLICATE_TABLE))
        };
    }
    let kind = kind(context, &name, create)?;
    Ok(Some((name, kind)))
}

/// The table or view that has the name already. A temporary table may hide another.
fn namesake(
    context: &QueryContext,
    name: &TableName,
    create: &CreateTable,
) -> Result<Option<TableEntry>> {
    Ok(context
        .names
        .find(name)?
        .filter(|existing| !create.is_temporary || existing.table.kind.owner().is_some()))
}

/// For OR REPLACE, the change that drops the table that has the name. It stays in history.
fn replaced(
    context: &QueryContext,
    name: &TableName,
    kind: &TableKind,
    create: &CreateTable,
) -> Result<Vec<Change>> {
    let Some(old) = namesake(context, name, create)? else {
        return Ok(Vec::new());
    };
    if !old.table.kind.owns_files() || !kind.owns_files() || old.table.kind.owner() != kind.owner()
    {
        return Err(EngineError::unsupported(format!(
            "OR REPLACE puts only a managed table in the place of another; DROP {name} first"
        )));
    }
    context.transaction.note_read(&old, Arc::new(WholeTable));
    Ok(vec![Change::DropTable(old.table)])
}

/// In a dry run, it gives the plan of any query.
pub(crate) async fn run(context: &Arc<QueryContext>, mut create: CreateTable) -> Result<Plans> {
    let Some((name, kind)) = to_make(context, &create)? else {
        return Ok(Plans::new());
    };
    create.notices.drain(..).for_each(|notice| context.recorder.warn(notice));
    let mut changes = replaced(context, &name, &kind, &create)?;
    if create.is_iceberg {
        return iceberg::create(context, &name, kind).map(|()| Plans::new());
    }
    let Some(query) = create.query.take() else {
        let table = match &create.like {
            Some(other) => like(
                context,
                &model(context.names.resolve(&context.names.qualify(other))?),
                (name, kind),
                &mut create,
            )?,
            None => define(context, create, kind, true)?,
        };
        table.validate()?;
        if !context.is_dry_run() {
            ownership::claim_if_new(&*context.engine.catalog, &context.transaction, &table)?;
            if !table.kind.owns_files() {
                return external::create(context, table).await.map(|()| Plans::new());
            }
        }
        changes.push(Change::CreateTable(Arc::new(table)));
        return context.commit(changes).map(|()| Plans::new());
    };

    // With a list of columns, the query fills them by position. Without, it gives their names.
    let mut binder = Binder::of(context.for_binder(), &query)?;
    let mut names = None;
    if create.columns.is_empty() {
        create.columns = columns_of(&binder.plan(&query)?)?;
        names = Some(create.columns.iter().map(|column| column.name.clone()).collect());
        for partition_column in &create.partitioned_by {
            let declared =
                create.columns.iter_mut().find(|column| column.name == partition_column.name);
            let declared = declared.ok_or_else(|| {
                EngineError::invalid(format!(
                    "the query has no column {} to partition by",
                    partition_column.name
                ))
            })?;
            declared.column_type =
                partition_column.column_type.clone().unwrap_or(declared.column_type.clone());
        }
    }
    let table = define(context, create, kind, names.is_none())?;
    table.validate()?;
    let mut target = WriteTarget::new(Arc::new(table), Vec::new(), names.unwrap_or_default())?;
    changes.push(Change::CreateTable(Arc::clone(&target.table)));
    let logical = target.plan(context, &mut binder, &query)?;
    if context.is_dry_run() {
        let planned = AdaptiveDriver::new(context, Mode::Explain)
            .run_early_phases(logical, &binder.hints())
            .await?;
        return context.commit(changes).map(|()| vec![(format!("Create: {name}"), planned.plan)]);
    }
    ownership::claim_if_new(&*context.engine.catalog, &context.transaction, &target.table)?;
    if let Some(location) = target.table.kind.external_location()
        && directory::list(location)
            .map(|listing| listing.files.len() + listing.directories.len())?
            > 0
    {
        return Err(EngineError::invalid(format!(
            "{location} holds files already; give table {name} an empty LOCATION, or create it without AS, and then INSERT OVERWRITE it"
        )));
    }
    target.overwrite = true;
    target.definition = changes;
    let planned =
        AdaptiveDriver::new(context, Mode::Run).run_early_phases(logical, &binder.hints()).await?;
    target.write(context, planned).await.map(|()| Plans::new())
}

/// What LIKE takes of a table. Another system's ids and properties mean nothing here, nor do Iceberg's buckets.
fn model(other: ResolvedTable) -> Table {
    let mut table = Table::clone(&other.entry.table);
    if let Some(lake) = other.lake {
        table
            .columns
            .iter_mut()
            .chain(&mut table.partition_columns)
            .for_each(|column| column.id = 0);
        table = Table {
            last_column_id: 0,
            properties: BTreeMap::new(),
            layout: lake.as_hive().map_or_else(Layout::default, |_| table.layout.clone()),
            ..table
        };
    }
    table
}

/// CREATE TABLE ... LIKE `other`, which may give another format, comment and properties.
fn like(
    context: &QueryContext,
    other: &Table,
    (name, kind): (TableName, TableKind),
    create: &mut CreateTable,
) -> Result<Table> {
    let mut table = Table {
        name,
        kind,
        owned_by: context.names.rights.user,
        lifecycle: lifecycle(create),
        ..other.clone()
    };
    table.properties.remove(PURGES_FILES);
    table.properties.remove(PUBLISH);
    table.format = create.format.take().unwrap_or(table.format);
    table.comment = create.comment.take().or(table.comment);
    tamis_sql::respell(&mut table.format, &mut create.properties)?;
    check_properties(context, &table, &create.properties)?;
    if let Some((spec, hash)) =
        table.layout.buckets.as_mut().zip(create.properties.get(BUCKETING_VERSION))
    {
        spec.hash = hash.parse()?;
    }
    table.properties.append(&mut create.properties);
    table.number_columns();
    Ok(table)
}

fn kind(context: &QueryContext, name: &TableName, create: &CreateTable) -> Result<TableKind> {
    if create.is_iceberg {
        return iceberg::kind(context, create);
    }
    let session = context.names.session.lease.as_ref().filter(|_| create.is_temporary);
    let owner = session.map(|lease| lease.name().to_string());
    Ok(match (location(context, name, create)?, owner) {
        (Some(location), owner) if create.is_external || location.as_local().is_some() => {
            TableKind::External { location, owner }
        }
        (remote_location, None) => TableKind::Managed { remote_location },
        (None, Some(owner)) => TableKind::Temporary { owner },
        (Some(_), Some(_)) => {
            return Err(EngineError::invalid(format!(
                "table {name}: a temporary table stays on this machine; leave out LOCATION"
            )));
        }
    })
}

/// The directory of an external table, or the URL of a managed table in a remote store.
///
/// Hive prints a LOCATION for every table. One on HDFS, of a table that says neither EXTERNAL nor MANAGED, is from a
/// pasted definition, so the table is made in the warehouse.
fn location(context: &QueryContext, name: &TableName, create: &CreateTable) -> Result<Option<Uri>> {
    let Some(written) = &create.location else {
        return create.is_external.then(|| default_location(context, name)).transpose();
    };
    if create.is_external {
        return external::absolute(context, written).map(Some);
    } else if let Some(url) = (create.says_managed || !is_on_hdfs(written))
        .then(|| Uri::parse_remote(written))
        .transpose()?
        .flatten()
    {
        context.engine.roots.admit(&url)?;
        let listing =
            if context.is_dry_run() { Default::default() } else { directory::list(&url)? };
        if !listing.files.is_empty() || !listing.directories.is_empty() {
            context.recorder.warn(format!("{url} holds files, which are no part of table {name}; to read them, say CREATE EXTERNAL TABLE"));
        }
        return Ok(Some(url));
    }
    let path = (!is_on_hdfs(written)).then(|| external::absolute(context, written)).transpose()?;
    context.recorder.warn(match path {
        Some(_) => format!("table {name} has a LOCATION, so it is external: its files are there, and DROP leaves them"),
        None => format!("LOCATION '{written}' is not on this machine, so table {name} is made empty, in the warehouse; to read the files there say CREATE EXTERNAL TABLE, and to keep new ones there, CREATE MANAGED TABLE"),
    });
    Ok(path)
}

pub(super) fn is_on_hdfs(written: &str) -> bool {
    written.starts_with("hdfs:") || written.starts_with("viewfs:")
}

/// Below its database's location, or else where a managed table of its name would have its directory.
fn default_location(context: &QueryContext, name: &TableName) -> Result<Uri> {
    let of_database =
        context.names.database(&name.database)?.location.filter(|written| !is_on_hdfs(written));
    let was_managed = || {
        let transaction = &context.transaction;
        let before = (transaction.has_changes() && !context.is_dry_run())
            .then(|| transaction.table(name, Some(transaction.version())));
        before
            .transpose()
            .map(|entry| entry.flatten().is_some_and(|entry| entry.table.kind.has_hive_layout()))
    };
    let path = match of_database {
        Some(written) => format!("{}/{}", written.trim_end_matches('/'), name.table),
        None if was_managed()? => {
            return Err(EngineError::invalid(format!(
                "the directory of the table {name} that this transaction dropped is cleared only by its COMMIT; create the external table after that, or give it a LOCATION"
            )));
        }
        None => Uri::from(name.directory()).resolve(context.transaction.warehouse()).to_string(),
    };
    external::absolute(context, &path)
}

pub(crate) fn columns_of(query: &Plan) -> Result<Vec<Column>> {
    let column = |output: &Attribute| {
        let name = output.name();
        let data_type = &output.data_type;
        // A bare NULL has no type. Pipelines use it for a column to be filled later.
        let column_type = output
            .column_type()
            .or(data_type.is_null().then(|| tamis_model::ScalarType::String.into()));
        let column_type = column_type.ok_or_else(|| {
            EngineError::invalid(format!(
                "column {name} has the type {data_type}, which a table cannot hold; CAST it"
            ))
        })?;
        Ok(Column::new(name.into(), column_type))
    };
    query.columns.iter().map(column).collect()
}

fn lifecycle(create: &CreateTable) -> Option<Lifecycle> {
    create.lifecycle.map(|days| Lifecycle { days, is_enabled: true })
}

/// `is_listed` says that the user wrote the columns out, and so may have written one twice.
fn define(
    context: &QueryContext,
    mut create: CreateTable,
    kind: TableKind,
    is_listed: bool,
) -> Result<Table> {
    let mut format = create
        .format
        .take()
        .map_or_else(|| context.settings.default_format(kind.owns_files()), Ok)?;
    tamis_sql::respell(&mut format, &mut create.properties)?;
    let mut table = Table {
        kind,
        owned_by: context.names.rights.user,
        lifecycle: lifecycle(&create),
        format,
        properties: create.properties,
        ..Table::new(context.names.qualify(&create.table), create.columns)
    };
    if let Format::Avro(schema) = &table.format {
        if table.properties.contains_key(AVRO_SCHEMA_URL) {
            return Err(EngineError::unsupported(format!(
                "{AVRO_SCHEMA_URL} is not supported; list the columns, or give the schema itself as avro.schema.literal"
            )));
        } else if let Some(schema) = schema.as_ref().filter(|_| table.columns.is_empty()) {
            table.columns = tamis_storage::columns_of_avro_schema(schema)?;
        }
    }
    table.comment = create.comment.or(table.properties.remove(tamis_sql::COMMENT));
    check_defaults(context, &table.columns)?;
    for PartitionColumn { name, column_type, comment } in create.partitioned_by {
        let listed = table.columns.iter().position(|column| column.name == name);
        let listed = listed.map(|position| table.columns.remove(position));
        let column_type = match (
            column_type,
            listed.as_ref().map(|column| column.column_type.clone()),
        ) {
            (Some(first), Some(other)) if first != other => {
                return Err(EngineError::invalid(format!(
                    "column {name} is {other} in the column list and {first} in PARTITIONED BY; \
                     take it out of the list"
                )));
            }
            (Some(declared), Some(_)) if is_listed => {
                context
                    .recorder
                    .warn(format!("column {name} is listed twice, and is the partition column"));
                declared
            }
            (Some(declared), _) | (None, Some(declared)) => declared,
            (None, None) => {
                return Err(EngineError::invalid(format!("partition column {name} needs a type")));
            }
        };
        let comment = comment.or(listed.and_then(|column| column.comment));
        table.partition_columns.push(Column { comment, ..Column::new(name, column_type) });
    }
    table.number_columns();
    // An external table's hash is left undeclared, for its files to settle.
    if create.uses_spark_hash && table.kind.owns_files() {
        table.properties.entry(BUCKETING_VERSION.into()).or_insert(BucketHash::Spark.to_string());
    }
    table.layout = layout(&table, create.clustering)?;
    if create.uses_spark_hash && table.declared_hash()?.is_none() {
        table.layout.buckets.iter_mut().for_each(|spec| spec.hash = BucketHash::Spark);
    }
    check_properties(context, &table, &table.properties)?;
    Ok(table)
}

pub(crate) fn check_defaults(context: &QueryContext, columns: &[Column]) -> Result<()> {
    columns.iter().try_for_each(|column| fitted(context, left_out(column), column).map(drop))
}

/// Warns of those among `properties` that would have no effect on the table.
pub(crate) fn check_properties(
    context: &QueryContext,
    table: &Table,
    properties: &BTreeMap<String, String>,
) -> Result<()> {
    if let Some(key) = properties.keys().find(|key| crate::metrics::is_secret(key)) {
        return Err(EngineError::invalid(format!(
            "the table property {key} would put a secret in the catalog; give it in the AWS_* variables"
        )));
    }
    // The properties that Tamis obeys. `transactional` is one, since every table is.
    let mut ours = vec![BUCKETING_VERSION, RETENTION_DAYS, "transactional", tamis_sql::PROVIDER];
    if !table.kind.owns_files() {
        ours.extend([VERIFY_LAYOUT, PURGES_FILES]);
    }
    match table.format {
        Format::Parquet => ours.extend([PAGE_ROWS, LEGACY_FORMAT, PUBLISH]),
        Format::Orc => ours.extend([ORC_STRIDE, LEGACY_FORMAT]),
        _ => {}
    }
    for (key, constraint) in properties.iter().filter(|(key, _)| key.starts_with(CONSTRAINT_PREFIX))
    {
        ours.push(key);
        context.recorder.warn(format!(
            "table {}: {constraint} is recorded, but not enforced or relied on",
            table.name
        ));
    }
    let is_codec =
        |key: &&String| table.codec_property().is_some_and(|ours| key.eq_ignore_ascii_case(ours));
    for (key, name) in properties.iter().filter(|(key, _)| is_codec(key)) {
        ours.push(key);
        if ColumnarCodec::is_replaced(name) {
            context.recorder.warn(format!(
                "Tamis does not write {name}, so table {} will have SNAPPY",
                table.name
            ));
        }
    }
    let idle: Vec<_> =
        properties.keys().map(String::as_str).filter(|key| !ours.contains(key)).collect();
    let known = [PAGE_ROWS, VERIFY_LAYOUT, LEGACY_FORMAT, PUBLISH];
    if let Some(key) = idle.iter().find(|key| key.starts_with("tamis.") && !known.contains(key)) {
        return Err(EngineError::invalid(format!(
            "there is no table property {key}{}",
            suggestion(key, known)
        )));
    }
    match idle[..] {
        [] => {}
        [key] => {
            context.recorder.warn(format!("the table property {key} is stored, but has no effect"))
        }
        _ => context.recorder.warn(format!(
            "the table properties {} are stored, but have no effect",
            idle.join(", ")
        )),
    }
    Ok(())
}

pub(crate) fn layout(table: &Table, clustering: Option<Clustering>) -> Result<Layout> {
    let Some(Clustering { columns, sorted_by, is_order_given, is_by_range, buckets }) = clustering
    else {
        return Ok(Layout::default());
    };
    let position = |name: &String| match table.column(name)? {
        (position, _) if position < table.columns.len() => Ok(position),
        _ => Err(EngineError::invalid(format!(
            "{name} is a partition column, so it cannot cluster or sort"
        ))),
    };
    let sort_key = |(name, descending): &(String, bool)| {
        Ok(SortKey { column: position(name)?, descending: *descending })
    };
    let columns: Vec<_> = columns.iter().map(position).collect::<Result<_>>()?;
    let mut sorted_by: Vec<_> = sorted_by.iter().map(sort_key).collect::<Result<_>>()?;
    // Tamis sorts by the cluster key unasked. Other engines do not.
    if !is_order_given {
        let is_scalar = |key: &SortKey| table.columns[key.column].column_type.scalar().is_some();
        sorted_by.retain(|key| is_scalar(key) && table.kind.owns_files());
    }
    let Some(buckets) = buckets.filter(|_| !is_by_range) else {
        return Ok(Layout {
            buckets: None,
            ranges: Some(RangeBuckets { columns, count: buckets }),
            sorted_by,
        });
    };
    let types =
        columns.iter().map(|&position| table.columns[position].column_type.clone()).collect();
    Ok(Layout {
        buckets: Some(BucketSpec { columns, types, hash: table.hash()?, count: buckets }),
        ranges: None,
        sorted_by,
    })
}

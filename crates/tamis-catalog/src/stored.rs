//! The JSON in the catalog. It has types of its own, so that renaming a field in memory cannot
//! change what is on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize, de};
use tamis_model::Included;
use tamis_model::ViewInput;
use tamis_model::zone::NamedZone;
use tamis_model::{
    BucketSpec, Column, ColumnId, ColumnSummary, CsvDialect, DataFile, Delimited, Format, Index,
    JsonSerde, Layout, Lifecycle, PrincipalId, Privilege, RangeBuckets, Result, RowSerde, SortKey,
    Table, TableKind, TableName, Uri, View,
};

use crate::entries::{ColumnStatistics, Summaries, TableId, Version};
use crate::principal::{Grant, Principal, Securable};

/// A [`Table`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredTable {
    columns: Vec<StoredColumn>,
    partition_columns: Vec<StoredColumn>,
    last_column_id: ColumnId,
    layout: StoredLayout,
    format: StoredFormat,
    location: Option<String>,
    s3_location: Option<String>,
    comment: Option<String>,
    properties: BTreeMap<String, String>,
    indexes: Vec<StoredIndex>,
    view: Option<StoredView>,
    lifecycle: Option<StoredLifecycle>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owned_by: Option<PrincipalId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    iceberg_location: Option<String>,
}

/// A [`Index`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredIndex {
    name: String,
    columns: Vec<usize>,
    /// A covering index has one of these two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    included: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    includes_all: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<NamedZone>,
}

impl From<Index> for StoredIndex {
    fn from(Index { name, columns, included, zone }: Index) -> Self {
        let includes_all = included == Included::All;
        let included = if let Included::Columns(listed) = included { Some(listed) } else { None };
        Self { name, columns, included, includes_all, zone }
    }
}

impl From<StoredIndex> for Index {
    fn from(StoredIndex { name, columns, included, includes_all, zone }: StoredIndex) -> Self {
        let included = if includes_all {
            Included::All
        } else {
            included.map_or(Included::Nothing, Included::Columns)
        };
        Self { name, columns, included, zone }
    }
}

/// [`RangeBuckets`] as they are stored.
#[derive(Serialize, Deserialize)]
struct StoredRanges {
    columns: Vec<usize>,
    count: Option<u32>,
}

/// A [`View`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredView {
    query: String,
    database: String,
    outputs: Vec<String>,
    inputs: Vec<StoredViewInput>,
    /// Each with its type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parameters: Vec<(String, String)>,
}

/// A [`ViewInput`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredViewInput {
    database: String,
    table: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    qualifier: String,
    table_id: Option<TableId>,
    columns: Vec<(ColumnId, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nested: Vec<String>,
}

impl StoredView {
    fn of(view: View, committed: impl Fn(TableId) -> TableId) -> Self {
        let View { query, database, outputs, inputs, parameters, owner: _ } = view;
        let store = |ViewInput { name, qualifier, table_id, columns, nested }| StoredViewInput {
            database: name.database,
            table: name.table,
            qualifier,
            table_id: table_id.map(&committed),
            columns,
            nested,
        };
        let parameters =
            parameters.into_iter().map(|(name, declared)| (name, declared.to_string())).collect();
        Self {
            query,
            database,
            outputs,
            inputs: inputs.into_iter().map(store).collect(),
            parameters,
        }
    }

    fn load(self, owner: Option<String>) -> Result<View> {
        let Self { query, database, outputs, inputs, parameters } = self;
        let parameters = parameters
            .into_iter()
            .map(|(name, declared)| Ok((name, declared.parse()?)))
            .collect::<Result<_>>()?;
        let load = |StoredViewInput { database, table, qualifier, table_id, columns, nested }| {
            ViewInput { qualifier, table_id, name: TableName { database, table }, columns, nested }
        };
        Ok(View {
            query,
            database,
            outputs,
            inputs: inputs.into_iter().map(load).collect(),
            parameters,
            owner,
        })
    }
}

/// A [`Lifecycle`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredLifecycle {
    days: u32,
    is_enabled: bool,
}

/// A [`Column`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredColumn {
    id: ColumnId,
    name: String,
    #[serde(rename = "type")]
    column_type: String,
    comment: Option<String>,
    is_required: bool,
    default: Option<String>,
}

/// A [`Layout`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredLayout {
    buckets: Option<StoredBuckets>,
    ranges: Option<StoredRanges>,
    sorted_by: Vec<StoredSortKey>,
}

/// What many files have in common: their columns, and a layout by position among those.
#[derive(Serialize, Deserialize)]
struct StoredFileLayout {
    column_ids: Arc<[ColumnId]>,
    layout: StoredLayout,
}

/// [`ColumnStatistics`] as they are stored.
#[derive(Serialize, Deserialize)]
struct StoredStatistics {
    column_id: ColumnId,
    nulls: u64,
    distinct: u64,
    min: Option<String>,
    max: Option<String>,
}

/// A [`ColumnSummary`] as it is stored: the column's id, its rows, NULLs and bytes, and its sketch as text.
type StoredSummary = (ColumnId, u64, u64, u64, String);

/// A [`BucketSpec`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredBuckets {
    columns: Vec<usize>,
    types: Vec<String>,
    /// As the property `bucketing_version` has it.
    hash: String,
    count: u32,
}

/// A [`Format`] as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredFormat {
    Parquet,
    Orc,
    Avro(Option<String>),
    Textfile(StoredDelimited),
    Sequencefile(StoredDelimited),
}

/// A [`Delimited`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredDelimited {
    separators: [u8; 8],
    escape: Option<u8>,
    null_text: String,
    header_lines: usize,
    footer_lines: usize,
    last_column_takes_rest: bool,
    /// Absent for `LazySimpleSerDe`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    serde: Option<StoredSerde>,
}

/// A [`RowSerde`] as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredSerde {
    MultiDelimit(String),
    OpenCsv {
        separator: u8,
        quote: u8,
        escape: u8,
    },
    Json {
        class: String,
        ignores_malformed: bool,
        has_dots_in_keys: bool,
        mappings: BTreeMap<String, String>,
    },
}

/// A [`SortKey`] as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredSortKey {
    column: usize,
    descending: bool,
}

/// `committed` is as for [`write_principal`].
pub(crate) fn write_table(
    table: &Table,
    committed: impl Fn(TableId) -> TableId,
) -> serde_json::Result<String> {
    let store = |column: &Column| StoredColumn {
        id: column.id,
        name: column.name.clone(),
        column_type: column.column_type.to_string(),
        comment: column.comment.clone(),
        is_required: column.is_required,
        default: column.default.clone(),
    };
    serde_json::to_string(&StoredTable {
        owned_by: table.owned_by,
        columns: table.columns.iter().map(store).collect(),
        partition_columns: table.partition_columns.iter().map(store).collect(),
        last_column_id: table.last_column_id,
        layout: StoredLayout::from(&table.layout),
        format: table.format.clone().into(),
        location: table.kind.external_location().map(Uri::to_string),
        s3_location: table.kind.remote_location().map(Uri::to_string),
        iceberg_location: table.kind.iceberg_location().map(Uri::to_string),
        comment: table.comment.clone(),
        properties: table.properties.clone(),
        indexes: table.indexes.iter().cloned().map(StoredIndex::from).collect(),
        view: table.kind.as_view().cloned().map(|view| StoredView::of(view, committed)),
        lifecycle: (table.lifecycle)
            .map(|Lifecycle { days, is_enabled }| StoredLifecycle { days, is_enabled }),
    })
}

pub(crate) fn read_table(name: TableName, owner: String, json: &str) -> serde_json::Result<Table> {
    let stored: StoredTable = serde_json::from_str(json)?;
    let load = |column: StoredColumn| {
        Ok(Column {
            id: column.id,
            name: column.name,
            column_type: column.column_type.parse()?,
            comment: column.comment,
            is_required: column.is_required,
            default: column.default,
        })
    };
    let owner = Some(owner).filter(|owner| !owner.is_empty());
    let kind = match (stored.view, stored.location, owner) {
        (Some(view), _, owner) => TableKind::View(view.load(owner).map_err(de::Error::custom)?),
        (None, Some(location), owner) => {
            TableKind::External { location: Uri::from_stored(&location), owner }
        }
        (None, None, Some(owner)) => TableKind::Temporary { owner },
        (None, None, None) => match stored.iceberg_location {
            Some(location) => TableKind::Iceberg { location: Uri::from_stored(&location) },
            None => TableKind::Managed {
                remote_location: stored.s3_location.as_deref().map(Uri::from_stored),
            },
        },
    };
    Ok(Table {
        name,
        kind,
        owned_by: stored.owned_by,
        lifecycle: (stored.lifecycle)
            .map(|StoredLifecycle { days, is_enabled }| Lifecycle { days, is_enabled }),
        columns: stored
            .columns
            .into_iter()
            .map(load)
            .collect::<Result<_>>()
            .map_err(de::Error::custom)?,
        partition_columns: stored
            .partition_columns
            .into_iter()
            .map(load)
            .collect::<Result<_>>()
            .map_err(de::Error::custom)?,
        layout: stored.layout.try_into().map_err(de::Error::custom)?,
        format: stored.format.into(),
        last_column_id: stored.last_column_id,

        comment: stored.comment,
        properties: stored.properties,
        indexes: stored.indexes.into_iter().map(Index::from).collect(),
    })
}

/// The stored definition of the same table, kept in its warehouse.
pub(crate) fn without_remote_location(json: &str) -> serde_json::Result<String> {
    serde_json::to_string(&StoredTable { s3_location: None, ..serde_json::from_str(json)? })
}

/// A file's columns, and its layout by position among them.
pub(crate) type FileLayout = (Arc<[ColumnId]>, Arc<Layout>);

pub(crate) fn write_file_layout((columns, layout): &FileLayout) -> serde_json::Result<String> {
    serde_json::to_string(&StoredFileLayout {
        column_ids: Arc::clone(columns),
        layout: StoredLayout::from(&**layout),
    })
}

pub(crate) fn read_file_layout(json: &str) -> serde_json::Result<FileLayout> {
    let StoredFileLayout { column_ids, layout } = serde_json::from_str(json)?;
    Ok((column_ids, Arc::new(layout.try_into().map_err(de::Error::custom)?)))
}

/// How a file's rows are clustered, if they are, and into how many buckets. It names each column by its id
/// less one, which is where format 1 had it.
pub(crate) fn write_clustering(file: &DataFile) -> serde_json::Result<Option<(String, u32)>> {
    let layout = file
        .written_layout
        .with_columns_moved(|position| (*file.columns.get(position)? as usize).checked_sub(1));
    let stored = StoredLayout::from(&layout);
    let text = match (&stored.buckets, &stored.ranges) {
        (Some(buckets), _) => serde_json::to_string(buckets)?,
        (None, ranges) => serde_json::to_string(ranges)?,
    };
    Ok(layout.clustering().and_then(|(_, count)| Some((text, count?))))
}

pub(crate) fn write_statistics(columns: &[ColumnStatistics]) -> serde_json::Result<String> {
    let store = |ColumnStatistics { column, nulls, distinct, min, max }| StoredStatistics {
        column_id: column,
        nulls,
        distinct,
        min,
        max,
    };
    serde_json::to_string(&Vec::from_iter(columns.iter().cloned().map(store)))
}

pub(crate) fn read_statistics(json: &str) -> serde_json::Result<Vec<ColumnStatistics>> {
    let load = |StoredStatistics { column_id, nulls, distinct, min, max }| ColumnStatistics {
        column: column_id,
        nulls,
        distinct,
        min,
        max,
    };
    Ok(serde_json::from_str::<Vec<_>>(json)?.into_iter().map(load).collect())
}

pub(crate) fn write_summaries(summaries: &Summaries) -> serde_json::Result<String> {
    let store = |(column, summary): (&ColumnId, &ColumnSummary)| -> StoredSummary {
        (*column, summary.rows, summary.nulls, summary.bytes, summary.distinct.clone().into())
    };
    serde_json::to_string(&Vec::from_iter(summaries.iter().map(store)))
}

pub(crate) fn read_summaries(json: &str) -> serde_json::Result<Summaries> {
    let load = |(column, rows, nulls, bytes, sketch): StoredSummary| {
        (column, ColumnSummary { rows, nulls, bytes, distinct: sketch.into() })
    };
    Ok(serde_json::from_str::<Vec<_>>(json)?.into_iter().map(load).collect())
}

impl From<&Layout> for StoredLayout {
    fn from(layout: &Layout) -> Self {
        let key = |&SortKey { column, descending }| StoredSortKey { column, descending };
        Self {
            buckets: layout.buckets.as_ref().map(|spec| StoredBuckets {
                columns: spec.columns.clone(),
                types: spec.types.iter().map(ToString::to_string).collect(),
                hash: spec.hash.to_string(),
                count: spec.count,
            }),
            ranges: layout
                .ranges
                .clone()
                .map(|RangeBuckets { columns, count }| StoredRanges { columns, count }),
            sorted_by: layout.sorted_by.iter().map(key).collect(),
        }
    }
}

impl TryFrom<StoredLayout> for Layout {
    type Error = tamis_model::Error;

    fn try_from(stored: StoredLayout) -> Result<Self> {
        let key = |StoredSortKey { column, descending }| SortKey { column, descending };
        let load = |spec: StoredBuckets| -> Result<BucketSpec> {
            Ok(BucketSpec {
                columns: spec.columns,
                types: spec.types.iter().map(|text| text.parse()).collect::<Result<_>>()?,
                hash: spec.hash.parse()?,
                count: spec.count,
            })
        };
        Ok(Self {
            buckets: stored.buckets.map(load).transpose()?,
            ranges: stored
                .ranges
                .map(|StoredRanges { columns, count }| RangeBuckets { columns, count }),
            sorted_by: stored.sorted_by.into_iter().map(key).collect(),
        })
    }
}

impl From<Format> for StoredFormat {
    fn from(format: Format) -> Self {
        let store = |options: Delimited| StoredDelimited {
            serde: match options.serde {
                RowSerde::LazySimple => None,
                RowSerde::MultiDelimit(separator) => Some(StoredSerde::MultiDelimit(separator)),
                RowSerde::OpenCsv(CsvDialect { separator, quote, escape }) => {
                    Some(StoredSerde::OpenCsv { separator, quote, escape })
                }
                RowSerde::Json(JsonSerde {
                    class,
                    ignores_malformed,
                    has_dots_in_keys,
                    mappings,
                }) => {
                    Some(StoredSerde::Json { class, ignores_malformed, has_dots_in_keys, mappings })
                }
            },
            separators: options.separators,
            escape: options.escape,
            null_text: options.null_text,
            header_lines: options.header_lines,
            footer_lines: options.footer_lines,
            last_column_takes_rest: options.last_column_takes_rest,
        };
        match format {
            Format::Parquet => Self::Parquet,
            Format::Orc => Self::Orc,
            Format::Avro(schema) => Self::Avro(schema),
            Format::Text(options) => Self::Textfile(store(options)),
            Format::Sequence(options) => Self::Sequencefile(store(options)),
        }
    }
}

impl From<StoredFormat> for Format {
    fn from(stored: StoredFormat) -> Self {
        let load = |options: StoredDelimited| Delimited {
            serde: match options.serde {
                None => RowSerde::LazySimple,
                Some(StoredSerde::MultiDelimit(separator)) => RowSerde::MultiDelimit(separator),
                Some(StoredSerde::OpenCsv { separator, quote, escape }) => {
                    RowSerde::OpenCsv(CsvDialect { separator, quote, escape })
                }
                Some(StoredSerde::Json {
                    class,
                    ignores_malformed,
                    has_dots_in_keys,
                    mappings,
                }) => RowSerde::Json(JsonSerde {
                    class,
                    ignores_malformed,
                    has_dots_in_keys,
                    mappings,
                }),
            },
            separators: options.separators,
            escape: options.escape,
            null_text: options.null_text,
            header_lines: options.header_lines,
            footer_lines: options.footer_lines,
            last_column_takes_rest: options.last_column_takes_rest,
        };
        match stored {
            StoredFormat::Parquet => Self::Parquet,
            StoredFormat::Orc => Self::Orc,
            StoredFormat::Avro(schema) => Self::Avro(schema),
            StoredFormat::Textfile(options) => Self::Text(load(options)),
            StoredFormat::Sequencefile(options) => Self::Sequence(load(options)),
        }
    }
}

/// A [`Principal`] as it is stored, without its name. Each grant has its privilege's keyword.
#[derive(Serialize, Deserialize)]
struct StoredPrincipal {
    id: PrincipalId,
    #[serde(default)]
    created_after: Version,
    verifier: Option<String>,
    roles: Vec<PrincipalId>,
    grants: Vec<(String, StoredSecurable)>,
}

/// A [`Securable`] as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredSecurable {
    Database(String),
    Table(TableId),
    Column(TableId, ColumnId),
    Location(String),
}

/// `committed` gives the id that a table has once the draft is committed.
pub(crate) fn write_principal(
    principal: &Principal,
    committed: impl Fn(TableId) -> TableId,
) -> serde_json::Result<String> {
    let store = |grant: &Grant| {
        let on = match &grant.on {
            Securable::Database(name) => StoredSecurable::Database(name.clone()),
            Securable::Table(table) => StoredSecurable::Table(committed(*table)),
            Securable::Column(table, column) => StoredSecurable::Column(committed(*table), *column),
            Securable::Location(uri) => StoredSecurable::Location(uri.to_string()),
        };
        (grant.privilege.keyword().into(), on)
    };
    serde_json::to_string(&StoredPrincipal {
        id: principal.id,
        created_after: principal.created_after,
        verifier: principal.verifier.clone(),
        roles: principal.roles.iter().copied().collect(),
        grants: principal.grants.iter().map(store).collect(),
    })
}

pub(crate) fn read_principal(name: String, json: &str) -> serde_json::Result<Principal> {
    let StoredPrincipal { id, created_after, verifier, roles, grants } =
        serde_json::from_str(json)?;
    let load = |(keyword, on): (String, StoredSecurable)| {
        let privilege = Privilege::ALL.into_iter().find(|privilege| privilege.keyword() == keyword);
        let on = match on {
            StoredSecurable::Database(name) => Securable::Database(name),
            StoredSecurable::Table(table) => Securable::Table(table),
            StoredSecurable::Column(table, column) => Securable::Column(table, column),
            StoredSecurable::Location(uri) => Securable::Location(Uri::from_stored(&uri)),
        };
        Ok(Grant {
            on,
            privilege: privilege.ok_or_else(|| de::Error::custom("a privilege is unknown"))?,
        })
    };
    let grants = grants.into_iter().map(load).collect::<serde_json::Result<_>>()?;
    Ok(Principal { name, id, created_after, verifier, roles: roles.into_iter().collect(), grants })
}

//! Describes one of our tables as an Iceberg table of format version 2, with no catalog.
//!
//! ```text
//! DIR/metadata/version-hint.text       the number of the current metadata file
//! DIR/metadata/v7.metadata.json
//! DIR/metadata/snap-42.avro            the manifest list of version 42, which is also the snapshot's id
//! DIR/metadata/3-40-0-41.avro          the manifest of partition 3, as version 40 left it, under schema 0, from version 41
//! ```
//!
//! Partition columns are declared as `identity`. Buckets are never declared, since Iceberg's hash is not ours.

mod manifests;
mod schema;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::{fs, io};

use serde_json::json;
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, ColumnId, Error, ErrorKind, Result, Table, Uri};
use tamis_storage::external::sync_directory;
use tamis_storage::{FileMeta, store};

use self::manifests::ManifestWriter;
pub use self::schema::NameMapping;
use super::manifest;
use super::metadata::{
    NAME_MAPPING, PartitionSpec, Schema, SnapshotEntry, SnapshotLogEntry, SnapshotRef,
    TableMetadata,
};
use super::table::{IcebergTable, VERSION_HINT, version_in};

/// Every commit reads the metadata file, so it is kept short.
const MAX_SNAPSHOTS: usize = 100;
/// The property that has the greatest id of any file that has been published. Later ones have yet to be checked.
const LAST_FILE_ID: &str = "tamis.last-file-id";

/// One partition of the version that is being published.
pub struct PublishedPartition<'a> {
    pub id: i64,
    /// The last version that changed it.
    pub changed_at: i64,
    pub values: &'a PartitionValues,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

/// One of its files.
pub struct PublishedFile {
    pub id: i64,
    /// Its path is absolute.
    pub meta: FileMeta,
    pub rows: u64,
    /// The columns that it holds, in its own order.
    pub columns: std::sync::Arc<[ColumnId]>,
    pub bounds: BTreeMap<ColumnId, Bounds>,
}

/// A table's directory of metadata. Only one at a time may change it.
pub struct Publication {
    directory: Uri,
    /// That of the current metadata file. 0 if there is none.
    number: u64,
    metadata: TableMetadata,
    has_changed: bool,
}

fn url_of(uri: &Uri) -> String {
    if uri.as_local().is_some() { format!("file://{uri}") } else { uri.to_string() }
}

fn metadata_file(directory: &Uri, number: u64) -> Uri {
    directory.join(&format!("v{number}.metadata.json"))
}

/// It appears whole, or not at all.
fn put(file: &Uri, bytes: &[u8]) -> Result<()> {
    tamis_model::fail_point::step("publish a file").map_err(file.io_error("write"))?;
    store::of(file).write_whole(file, bytes)
}

/// `None` if there is no such file.
fn find(file: &Uri) -> Result<Option<FileMeta>> {
    match store::of(file).head(file) {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The number that a directory's hint has. 0 if it has none.
fn read_hint(directory: &Uri) -> Result<u64> {
    let text = find(&directory.join(VERSION_HINT))?.as_ref().map(store::read_whole).transpose()?;
    Ok(String::from_utf8_lossy(&text.unwrap_or_default()).parse().unwrap_or(0))
}

/// The id of an equal item, or else of a new one.
fn id_among<T>(
    all: &mut Vec<T>,
    id_of: impl Fn(&T) -> i32,
    is_equal: impl Fn(&T) -> bool,
    new: impl FnOnce(i32) -> T,
) -> i32 {
    all.iter().find(|item| is_equal(item)).map(&id_of).unwrap_or_else(|| {
        let id = all.iter().map(&id_of).max().map_or(0, |last| last + 1);
        all.push(new(id));
        id
    })
}

impl Publication {
    /// `directory` is absolute. It starts afresh if its metadata is damaged, or was written where a warehouse used to be.
    pub fn open(directory: &Uri) -> Result<Self> {
        let location = url_of(directory);
        let file_of = |number: u64| metadata_file(&directory.join("metadata"), number);
        // The hint is written last, so it may lag.
        let mut number = read_hint(&directory.join("metadata"))?;
        while find(&file_of(number + 1))?.is_some() {
            number += 1;
        }
        let metadata = match IcebergTable::of_file(&file_of(number), &|_| Ok(())) {
            Ok(table) if table.metadata.location == location => table.metadata,
            Err(error) if error.kind == ErrorKind::Unavailable => {
                return Err(error);
            }
            _ => {
                Self::withdraw(directory)?;
                TableMetadata {
                    format_version: 2,
                    table_uuid: Some(uuid::Uuid::new_v4().to_string()),
                    location,
                    sort_orders: vec![json!({"order-id": 0, "fields": []})],
                    default_sort_order_id: Some(0),
                    // Before version 1.10, Iceberg's vectorized reader fails on some of our encodings.
                    properties: [
                        ("read.parquet.vectorization.enabled".into(), "false".into()),
                        ("gc.enabled".into(), "false".into()),
                    ]
                    .into(),
                    ..TableMetadata::default()
                }
            }
        };
        let number = if metadata.snapshots.is_empty() { 0 } else { number };
        Ok(Self { directory: directory.join("metadata"), number, metadata, has_changed: false })
    }

    /// Removes all of a table's metadata.
    pub fn withdraw(directory: &Uri) -> Result<()> {
        let Some(directory) = directory.as_local() else {
            let files = store::of(directory).list_below(directory)?;
            return store::remove(&Vec::from_iter(files.into_iter().map(|(file, _)| file)));
        };
        match fs::remove_dir_all(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::io("remove", directory)),
        }
    }

    /// The versions that it has, oldest first.
    pub fn versions(&self) -> Vec<i64> {
        self.metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect()
    }

    /// The URL of the current metadata file.
    pub fn metadata_location(&self) -> String {
        url_of(&metadata_file(&self.directory, self.number))
    }

    /// Makes a version the current snapshot. `files_of` is asked only about the partitions that have changed.
    pub fn add(
        &mut self,
        table: &Table,
        (version, time_ms): (i64, i64),
        partitions: &[PublishedPartition],
        files_of: &dyn Fn(i64) -> Result<Vec<PublishedFile>>,
    ) -> Result<()> {
        // So that a table that was withdrawn does not get its old files' names again.
        if self.metadata.snapshots.is_empty() {
            self.number = version.unsigned_abs().saturating_sub(1);
        }
        let metadata = &mut self.metadata;
        let (fields, last_id) = schema::fields(table)?;
        let spec_fields = schema::partition_fields(table);
        let schema_id = id_among(
            &mut metadata.schemas,
            |schema| schema.schema_id,
            |schema| schema.fields == fields,
            |schema_id| Schema { schema_id, fields: fields.clone() },
        );
        let spec_id = id_among(
            &mut metadata.partition_specs,
            |spec| spec.spec_id,
            |spec| spec.fields == spec_fields,
            |spec_id| PartitionSpec { spec_id, fields: spec_fields.clone() },
        );
        let writer = ManifestWriter::new(
            table,
            (
                &Schema { schema_id, fields },
                &PartitionSpec { spec_id, fields: spec_fields.clone() },
            ),
            version,
        )?;

        let previous = metadata.snapshots.last();
        let listed = previous
            .and_then(|snapshot| snapshot.manifest_list.as_ref())
            .map(|path| manifest::read_list(path, &|_| Ok(())));
        // By their paths, without the version that added each.
        let known: HashMap<_, _> = listed
            .transpose()?
            .into_iter()
            .flatten()
            .filter_map(|manifest| Some((manifest.path.rsplit_once('-')?.0.to_string(), manifest)))
            .collect();
        let checked = metadata
            .properties
            .get(LAST_FILE_ID)
            .filter(|_| metadata.current_schema_id == Some(schema_id))
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        let mut last_file_id = checked;
        let mut mapping = NameMapping::parse(metadata.properties.get(NAME_MAPPING))?;
        let mut list = Vec::new();
        for partition in partitions.iter().filter(|partition| partition.rows > 0) {
            let stem = format!("{}-{}-{schema_id}", partition.id, partition.changed_at);
            let (url, bytes, added_at) = match known.get(&url_of(&self.directory.join(&stem))) {
                Some(unchanged) => {
                    (unchanged.path.clone(), unchanged.bytes, unchanged.sequence_number)
                }
                None => {
                    let path = self.directory.join(&format!("{stem}-{version}.avro"));
                    let files = files_of(partition.id)?;
                    files
                        .iter()
                        .filter(|file| file.id > checked)
                        .try_for_each(|file| mapping.admit(table, file))?;
                    last_file_id = files.iter().map(|file| file.id).fold(last_file_id, i64::max);
                    let manifest = writer.manifest(partition, &files)?;
                    put(&path, &manifest)
                        .map(|()| (url_of(&path), manifest.len() as u64, version))?
                }
            };
            list.push(writer.list_entry(partition, (url, bytes), added_at)?);
        }
        let list_path = self.directory.join(&format!("snap-{version}.avro"));
        let parent_snapshot_id = previous.map(|snapshot| snapshot.snapshot_id);
        put(&list_path, &writer.list(&list, parent_snapshot_id))?;

        let total = |size: fn(&PublishedPartition) -> u64| {
            partitions
                .iter()
                .filter(|partition| partition.rows > 0)
                .map(size)
                .sum::<u64>()
                .to_string()
        };
        let totals = [
            ("total-records", total(|each| each.rows)),
            ("total-data-files", total(|each| each.files)),
            ("total-files-size", total(|each| each.bytes)),
        ];
        let no_deletes = ["total-delete-files", "total-position-deletes", "total-equality-deletes"]
            .map(|key| (key, "0".into()));
        // A partition's manifest lists all its files as added, so no commit may pass for an append.
        let summary = [("operation", "overwrite".into())]
            .into_iter()
            .chain(totals)
            .chain(no_deletes)
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let timestamp_ms = time_ms.max(previous.map_or(0, |snapshot| snapshot.timestamp_ms));
        metadata.snapshots.push(SnapshotEntry {
            snapshot_id: version,
            parent_snapshot_id,
            sequence_number: version,
            timestamp_ms,
            manifest_list: Some(url_of(&list_path)),
            summary,
            schema_id: Some(schema_id),
        });
        metadata.snapshot_log.push(SnapshotLogEntry { snapshot_id: version, timestamp_ms });
        metadata
            .refs
            .insert("main".into(), SnapshotRef { snapshot_id: version, kind: "branch".into() });
        metadata.properties.insert(LAST_FILE_ID.into(), last_file_id.to_string());
        metadata.properties.extend(mapping.to_json().map(|json| (NAME_MAPPING.into(), json)));
        metadata.current_snapshot_id = Some(version);
        metadata.last_sequence_number = version;
        metadata.last_updated_ms = timestamp_ms;
        metadata.last_column_id = metadata.last_column_id.max(last_id);
        metadata.last_partition_id = spec_fields
            .iter()
            .map(|field| field.field_id)
            .fold(metadata.last_partition_id.or(Some(schema::FIRST_PARTITION_ID - 1)), Option::max);
        (metadata.current_schema_id, metadata.default_spec_id) = (Some(schema_id), Some(spec_id));
        self.has_changed = true;
        Ok(())
    }

    /// Drops the snapshots from before a version, and writes a new metadata file if anything has changed.
    pub fn commit(&mut self, oldest_kept: i64) -> Result<()> {
        let snapshots = &mut self.metadata.snapshots;
        let expired = snapshots
            .partition_point(|snapshot| snapshot.snapshot_id < oldest_kept)
            .max(snapshots.len().saturating_sub(MAX_SNAPSHOTS));
        snapshots.drain(..expired);
        self.metadata.snapshot_log.drain(..expired.min(self.metadata.snapshot_log.len()));
        if self.has_changed || expired > 0 {
            self.number += 1;
            sync_directory(&self.directory)?;
            put(
                &metadata_file(&self.directory, self.number),
                json!(self.metadata).to_string().as_bytes(),
            )?;
        }
        let hint = self.directory.join(VERSION_HINT);
        if read_hint(&self.directory)? != self.number {
            sync_directory(&self.directory)?;
            put(&hint, self.number.to_string().as_bytes())?;
        }
        if expired > 0 { self.remove_expired() } else { Ok(()) }
    }

    /// Removes the files that only dropped snapshots have. Each names the version that it is of.
    fn remove_expired(&self) -> Result<()> {
        let Some(oldest) = self.metadata.snapshots.first() else { return Ok(()) };
        let listed = oldest
            .manifest_list
            .iter()
            .map(|path| manifest::read_list(path, &|_| Ok(())))
            .collect::<Result<Vec<_>>>()?;
        let in_oldest: HashSet<_> =
            listed.into_iter().flatten().map(|manifest| manifest.path).collect();
        let mut metadata_files = BTreeMap::new();
        let mut expired = Vec::new();
        for path in store::of(&self.directory).list_names(&self.directory)? {
            let name = path.file_name();
            metadata_files.extend(version_in(name).map(|number| (number, path.clone())));
            let parts: Vec<_> = name.strip_suffix(".avro").unwrap_or_default().split('-').collect();
            let is_earlier = |version: &str| {
                version.parse().is_ok_and(|version: i64| version < oldest.snapshot_id)
            };
            let is_expired = match parts[..] {
                ["snap", version] => is_earlier(version),
                [_, _, _, added_at] => is_earlier(added_at) && !in_oldest.contains(&url_of(&path)),
                _ => false,
            };
            if is_expired {
                expired.push(path);
            }
        }
        for path in metadata_files.into_values() {
            if IcebergTable::of_file(&path, &|_| Ok(()))
                .is_ok_and(|table| table.metadata.current_snapshot_id >= Some(oldest.snapshot_id))
            {
                break;
            }
            expired.push(path);
        }
        store::remove(&expired)
    }
}

//! Makes readers for a table's files.

use std::collections::HashMap;

use std::sync::Arc;

use tamis_catalog::{TableEntry, Transaction};
use tamis_model::zone::{self, Tz};
use tamis_model::{ColumnId, DataFile, ErrorKind, Table, Uri};
use tamis_storage::directory::ChangeDetector;
use tamis_storage::{FileMeta, FileReader, FileSchema, WrittenBy};

use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::roots::Roots;

/// Makes a reader for each of one table's files. An external file that has changed, or is outside the roots, is refused.
pub(crate) struct TableFiles<'a> {
    table: &'a Table,
    warehouse: &'a Uri,
    roots: &'a Roots,
    /// By the columns that a file holds.
    file_schemas: HashMap<Arc<[ColumnId]>, Arc<FileSchema>>,
    changes: ChangeDetector,
    /// In which an external file's instants are shown.
    zone: Tz,
    /// See [`tamis_catalog::keeper`]. With none, an external file that has been replaced is not looked for.
    keeper: Option<String>,
    /// Those that the statement has made already, as it listed the table.
    listed: HashMap<Uri, Arc<FileReader>>,
}

impl<'a> TableFiles<'a> {
    pub fn new(table: &'a Table, context: &'a QueryContext) -> Self {
        Self {
            table,
            warehouse: context.transaction.warehouse(),
            roots: &context.engine.roots,
            file_schemas: HashMap::new(),
            changes: ChangeDetector::default(),
            zone: zone::utc(),
            keeper: None,
            listed: HashMap::new(),
        }
    }

    pub fn in_zone(self, zone: Tz) -> Self {
        if self.table.kind.owns_files() { self } else { Self { zone, ..self } }
    }

    pub fn with_listed(self, listed: HashMap<Uri, Arc<FileReader>>) -> Self {
        Self { listed, ..self }
    }

    /// Lets it read the files that the table has replaced since `entry`'s version.
    pub fn with_kept_files(self, transaction: &Transaction, entry: &TableEntry) -> Result<Self> {
        let warehouse = self
            .table
            .kind
            .external_location()
            .map(|_| transaction.warehouse_entry())
            .transpose()?;
        Ok(Self {
            keeper: warehouse.map(|warehouse| tamis_catalog::keeper(&warehouse.id, entry.id)),
            ..self
        })
    }

    /// `name` is the file's in its partition's directory, if it has been committed.
    pub fn reader(
        &mut self,
        file: &DataFile,
        partition: &str,
        name: Option<&str>,
    ) -> Result<Arc<FileReader>> {
        if let Some(reader) = self.listed.get(&file.uri) {
            return Ok(Arc::clone(reader));
        }
        let table = self.table;
        let uri = file.uri.resolve(self.warehouse);
        let shown = match name.filter(|_| table.kind.has_hive_layout() && uri.as_local().is_some())
        {
            Some(name) => {
                self.warehouse.path().join(table.name.directory()).join(partition).join(name).into()
            }
            None => uri.clone(),
        };
        let mut hidden_places = Vec::new();
        if let Some(root) = table.kind.external_location() {
            self.roots.admit(&uri)?;
            let file = file.as_external();
            hidden_places.push(file.staged(root));
            hidden_places.extend(self.keeper.iter().map(|keeper| file.kept(root, keeper)));
        }
        let meta = FileMeta {
            hidden_places,
            uri,
            shown,
            bytes: file.bytes,
            modified: file.modified,
            checksums: file.checksums.clone(),
        };
        if !table.kind.owns_files() && !self.changes.is_unchanged(&meta)? {
            let shown = &meta.shown;
            let name = &table.name;
            let message = format!(
                "{shown} has been changed or removed since it was registered; run MSCK REPAIR TABLE {name}"
            );
            return Err(EngineError::new(ErrorKind::Conflict, message));
        }
        let file_schema = self.file_schemas.entry(Arc::clone(&file.columns)).or_insert_with(|| {
            let declared =
                FileSchema::new(table.columns.clone(), table.format.clone(), WrittenBy::Others);
            if !table.kind.owns_files() {
                return Arc::new(declared);
            }
            let stored = file.columns.iter().map(|id| table.position_of(*id)).collect();
            Arc::new(FileSchema { stored, writer: WrittenBy::Tamis, ..declared })
        });
        Ok(Arc::new(FileReader::of_table(meta, file_schema).in_zone(self.zone)))
    }
}

//! Makes readers for a table's files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamis_model::{DataFile, ErrorKind, Table, is_on_s3};
use tamis_storage::{FileMeta, FileReader, FileSchema, WrittenBy, directory};

use crate::error::{EngineError, Result};

pub(crate) struct TableFiles<'a> {
    table: &'a Table,
    warehouse: &'a Path,
    /// By the count of columns that a file holds.
    file_schemas: HashMap<usize, Arc<FileSchema>>,
    /// The directory on S3 that was last listed, and the size and stamp of each file in it.
    listed: (PathBuf, HashMap<PathBuf, (u64, Option<i64>)>),
}

impl<'a> TableFiles<'a> {
    pub fn new(table: &'a Table, warehouse: &'a Path) -> Self {
        Self { table, warehouse, file_schemas: HashMap::new(), listed: Default::default() }
    }

    /// On S3, one listing answers for all of a directory's files.
    fn is_unchanged(&mut self, file: &FileMeta) -> Result<bool> {
        let Some(parent) = file.path.parent().filter(|_| is_on_s3(&file.path)) else {
            return Ok(file.is_unchanged());
        };
        if self.listed.0 != parent {
            let files = directory::list(parent)?.files.into_iter();
            self.listed = (
                parent.into(),
                files.map(|file| (file.path, (file.bytes, file.modified))).collect(),
            );
        }
        Ok(self.listed.1.get(&file.path) == Some(&(file.bytes, file.modified)))
    }

    /// `name` is the file's in its partition's directory, if it has been committed.
    pub fn reader(
        &mut self,
        file: &DataFile,
        partition: &str,
        name: Option<&str>,
    ) -> Result<Arc<FileReader>> {
        let table = self.table;
        let path = file.path_in(self.warehouse);
        let shown = match name.filter(|_| table.is_shown() && !is_on_s3(&path)) {
            Some(name) => self.warehouse.join(table.name.directory()).join(partition).join(name),
            None => path.clone(),
        };
        let meta = FileMeta {
            path,
            shown,
            bytes: file.bytes,
            modified: file.modified,
            checksums: file.checksums.clone(),
        };
        if table.is_external() && !self.is_unchanged(&meta)? {
            let shown = meta.shown.display();
            let name = &table.name;
            let message = format!(
                "{shown} has been changed or removed since it was registered; run MSCK REPAIR TABLE {name}"
            );
            return Err(EngineError::new(ErrorKind::Conflict, message));
        }
        let (held, writer) = if table.is_external() {
            (usize::MAX, WrittenBy::Others)
        } else {
            (file.columns, WrittenBy::Tamis)
        };
        let file_schema = self.file_schemas.entry(held).or_insert_with(|| {
            let columns = table.columns.iter().take(held).cloned().collect();
            Arc::new(FileSchema { columns, format: table.format.clone(), writer })
        });
        Ok(Arc::new(FileReader::of_table(meta, file_schema)))
    }
}

//! Makes readers for a table's files.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use tamis_model::{DataFile, ErrorKind, Table};
use tamis_storage::{FileReader, Location, Shape, WrittenBy};

use crate::error::{Failure, Outcome};

pub(crate) struct TableFiles<'a> {
    table: &'a Table,
    warehouse: &'a Path,
    /// By the count of columns that a file holds.
    shapes: HashMap<usize, Arc<Shape>>,
}

impl<'a> TableFiles<'a> {
    pub fn new(table: &'a Table, warehouse: &'a Path) -> Self {
        Self { table, warehouse, shapes: HashMap::new() }
    }

    /// `name` is the file's in its partition's directory, if it has been committed.
    pub fn reader(
        &mut self,
        file: &DataFile,
        partition: &str,
        name: Option<&str>,
    ) -> Outcome<Arc<FileReader>> {
        let (table, path) = (self.table, self.warehouse.join(&file.path));
        let shown = match name.filter(|_| table.is_shown()) {
            Some(name) => self.warehouse.join(table.name.directory()).join(partition).join(name),
            None => path.clone(),
        };
        let location = Location { path, shown, bytes: file.bytes, modified: file.modified };
        if table.is_external() && !location.is_unchanged() {
            let (shown, name) = (location.shown.display(), &table.name);
            let message = format!(
                "{shown} has been changed or removed since it was registered; run MSCK REPAIR TABLE {name}"
            );
            return Err(Failure::new(ErrorKind::Conflict, message));
        }
        let (held, writer) = if table.is_external() {
            (usize::MAX, WrittenBy::Others)
        } else {
            (file.columns, WrittenBy::Tamis)
        };
        let shape = self.shapes.entry(held).or_insert_with(|| {
            let columns = table.columns.iter().take(held).cloned().collect();
            Arc::new(Shape { columns, format: table.format.clone(), writer })
        });
        Ok(Arc::new(FileReader::of_table(location, shape)))
    }
}

//! Which external table reads a file on this machine, so that LOAD DATA does not remove it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use tamis_catalog::{Partition, TableChoice, Transaction};
use tamis_model::{Result, TableName, Uri};
use tamis_storage::FileMeta;

/// The directories of external tables and their partitions, and some of their files, with links followed.
pub(crate) struct ExternalPaths(HashMap<PathBuf, TableName>);

impl ExternalPaths {
    /// Of the tables' files, it has those that may be links to one of `files`.
    pub fn near(transaction: &Transaction, files: &[FileMeta]) -> Result<Self> {
        let sizes: HashSet<_> = files.iter().map(|file| file.bytes).collect();
        let mut paths = HashMap::new();
        for database in transaction.databases(None)? {
            for entry in transaction.tables(TableChoice::InDatabase(&database.name), None)? {
                let Some(root) = entry.table.kind.external_location() else {
                    continue;
                };
                let partitions = transaction.partitions(&entry)?;
                let files = transaction.files(&entry, &Partition::ids(&partitions))?;
                let of_files = files
                    .iter()
                    .filter(|entry| sizes.contains(&entry.file.bytes))
                    .map(|entry| &entry.file.uri);
                let of_partitions =
                    partitions.iter().filter_map(|partition| partition.location.as_ref());
                let local = of_partitions.chain([root]).chain(of_files).filter_map(Uri::as_local);
                paths.extend(local.filter_map(|path| {
                    Some((path.canonicalize().ok()?, entry.table.name.clone()))
                }));
            }
        }
        Ok(Self(paths))
    }

    pub fn reader_of(&self, file: &FileMeta) -> Result<Option<&TableName>> {
        let real = file.uri.path().canonicalize().map_err(file.uri.io_error("open"))?;
        // If it is a link, the link is what would be removed.
        let parent = file.uri.path().with_file_name(".").canonicalize();
        let parent = parent.map_err(file.uri.io_error("open"))?;
        Ok(real.ancestors().chain(parent.ancestors()).find_map(|path| self.0.get(path)))
    }
}

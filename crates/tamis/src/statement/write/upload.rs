//! Sends the new files of tables on S3 there, just before their commit.
//!
//! They are written and indexed on this machine first, as any table's are. The copies here are in
//! no commit, so they go when the statement ends.

use std::collections::{BTreeMap, HashMap};

use tamis_catalog::{CoveredFile, NewFile, NewRun};
use tamis_model::Table;
use tamis_model::partition::PartitionValues;

use crate::context::QueryContext;
use crate::error::Result;

/// Leaves the files, and the runs that cover them, with their URLs for paths.
pub(crate) fn run<'a>(
    context: &QueryContext,
    all: impl Iterator<Item = (&'a Table, &'a mut BTreeMap<PartitionValues, Vec<NewFile>>)>,
    runs: impl Iterator<Item = &'a mut NewRun>,
) -> Result<()> {
    let mut urls = HashMap::new();
    for (table, partitions) in all {
        let Some(root) = &table.s3_location else {
            continue;
        };
        for (values, files) in partitions {
            let directory = format!("{root}/{}", values.name(&table.partition_columns)?);
            for file in files.iter_mut().map(|new| &mut new.file) {
                // The lease and the number make a name that no other write has.
                let last_parts: Vec<_> = file.path.rsplit('/').take(2).collect();
                let directory = directory.trim_end_matches('/');
                let bucket = file.bucket.unwrap_or(0);
                let url = format!("{directory}/{bucket:06}_0_{}-{}", last_parts[1], last_parts[0]);
                urls.insert(std::mem::replace(&mut file.path, url.clone()), url);
            }
        }
    }
    if urls.is_empty() {
        return Ok(());
    }
    for covered in runs.flat_map(|run| &mut run.files) {
        if let CoveredFile::New(path) = covered
            && let Some(url) = urls.get(path)
        {
            path.clone_from(url);
        }
    }
    context.snapshot.note_uploads(urls.values().map(String::as_str))?;
    let warehouse = context.snapshot.warehouse();
    let files: Vec<_> = urls.into_iter().map(|(path, url)| (warehouse.join(path), url)).collect();
    Ok(tamis_storage::s3::upload(&files)?)
}

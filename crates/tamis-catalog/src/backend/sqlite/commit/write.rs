//! The part of a commit that adds and removes data files.

use std::collections::HashSet;

use rusqlite::params;
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, Result, Table, Uri};

use super::{Commit, conflict, sort_key};
use crate::backend::sqlite::error::CatalogError;
use crate::backend::sqlite::{indexes, partitions};
use crate::change::{NewFile, NewPartition, Replaces, Write};
use crate::{hive_layout, stored};

impl Commit<'_> {
    pub(super) fn write(&self, write: &Write) -> Result<(), CatalogError> {
        let name = &write.table.name;
        let table = self.unchanged(&write.table)?;
        if let Some(reads) = write.reads.as_ref().filter(|_| self.number > self.base + 1) {
            // The partitions that other commits have changed since the snapshot. This commit's own
            // changes have been checked already.
            let sql = "SELECT part_values FROM partitions
                       WHERE table_id = ?1 AND changed_at > ?2 AND changed_at < ?3
                       UNION SELECT part_values FROM dropped_partitions
                       WHERE table_id = ?1 AND changed_at > ?2";
            let changed = self.rows::<String>(sql, (table, self.base, self.number))?;
            let changed =
                changed.iter().map(|json| serde_json::from_str(json).map(PartitionValues));
            let changed: Vec<_> = changed.collect::<Result<_, _>>()?;
            if !changed.is_empty() && reads.overlaps(&changed) {
                return Err(conflict(name, "had rows that this statement reads changed"));
            }
        }
        for NewPartition { name, values, location, replaces, files } in &write.partitions {
            let partition = self.id(
                "INSERT INTO partitions
                     (table_id, name, part_values, location, changed_at, changed_time, lead)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT DO UPDATE SET changed_at = ?5, changed_time = iif(?8, changed_time, ?6)
                 RETURNING id",
                params![
                    table,
                    name,
                    serde_json::to_string(&values.0)?,
                    location.as_ref().map(Uri::to_string),
                    self.number,
                    self.time,
                    sort_key(&write.table, values),
                    write.is_compaction
                ],
            )?;
            if !write.is_compaction {
                self.execute("DELETE FROM statistics WHERE partition_id = ?1", [partition])?;
            }
            self.remove_files(&write.table, partition, replaces)?;
            self.add_files(&write.table, partition, location.as_ref(), files)?;
            partitions::summarise(self.connection, &write.table, partition)?;
            indexes::register_files(self.connection, table, &write.table, Some(partition))?;
            self.mark_stale(&write.table, partition)?;
        }
        Ok(())
    }

    fn add_files(
        &self,
        table: &Table,
        partition: i64,
        location: Option<&Uri>,
        files: &[NewFile],
    ) -> Result<(), CatalogError> {
        let taken = self.rows("SELECT name FROM files WHERE partition_id = ?1", [partition])?;
        let mut taken: HashSet<String> = taken.into_iter().collect();
        for (ordinal, NewFile { file, bounds }) in (0..).zip(files) {
            let name = match location {
                Some(directory) => file
                    .uri
                    .path()
                    .strip_prefix(directory.path())
                    .ok()
                    .map(|name| name.display().to_string()),
                None if file.uri.as_local().is_none() => Some(file.uri.file_name().into()),
                None => hive_layout::names(file, ordinal).find(|name| taken.insert(name.clone())),
            };
            let layout = self.id(
                "INSERT INTO layouts (definition) VALUES (?1)
                 ON CONFLICT DO UPDATE SET definition = ?1 RETURNING id",
                [stored::write_layout(&file.layout)?],
            )?;
            let [rows, bytes, pages] = [file.rows, file.bytes, file.pages].map(u64::cast_signed);
            let id = self.id(
                "INSERT INTO files (partition_id, name, path, format, layout_id, bucket, row_count,
                                    byte_count, page_count, modified, column_count, checksums)
                 VALUES (?1, ?2, ?3, lower(?4), ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) RETURNING id",
                params![
                    partition,
                    name,
                    file.uri.to_string(),
                    table.format.name(),
                    layout,
                    file.bucket,
                    rows,
                    bytes,
                    pages,
                    file.modified,
                    file.columns as i64,
                    file.checksums.as_deref()
                ],
            )?;
            for (position, bounds) in (0i64..).zip(bounds) {
                if let Some(Bounds { min, max }) = bounds {
                    let sql = "INSERT INTO bounds VALUES (?1, ?2, ?3, ?4)";
                    self.execute(sql, (id, position, min, max))?;
                }
            }
        }
        Ok(())
    }

    /// An external table's files are only forgotten.
    pub(super) fn remove_files(
        &self,
        table: &Table,
        partition: i64,
        which: &Replaces,
    ) -> Result<(), CatalogError> {
        let ids = match which {
            Replaces::All => {
                &self.rows("SELECT id FROM files WHERE partition_id = ?1", [partition])?
            }
            Replaces::Files(ids) => ids,
        };
        for id in ids {
            if table.kind.owns_files() {
                let sql =
                    "INSERT OR IGNORE INTO retired_files SELECT path, ?2 FROM files WHERE id = ?1";
                self.execute(sql, (id, self.number))?;
            }
            let sql = "DELETE FROM files WHERE id = ?1 AND partition_id = ?2 RETURNING id";
            if self.rows::<i64>(sql, (id, partition))?.is_empty() {
                return Err(conflict(
                    &table.name,
                    "had a file that this statement rewrites replaced",
                ));
            }
        }
        Ok(())
    }
}

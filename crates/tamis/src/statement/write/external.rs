//! What a write, a drop or a restore does to an external table's directories.
//!
//! The catalog alone says which files a table has, so our readers see each commit whole. The commit also records
//! the [`FileMove`]s after which the directories hold just those files, for other engines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tamis_catalog::{
    Change, FileEntry, FileMove, MoveKind, NewFile, NewPartition, Partition, Replaces, TableChoice,
    TableEntry, free_name,
};
use tamis_model::ScalarType;
use tamis_model::partition::PartitionValues;
use tamis_model::zone::NamedZone;
use tamis_model::{BUCKETING_VERSION, BucketHash, ErrorKind, ExternalFile, Table, Uri};
use tamis_storage::FileMeta;
use tamis_storage::directory::ChangeDetector;

use super::layouts;

use super::staging::{self, check_copyable};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::external_listing::{PartitionLister, check_exists, differences};

const DAY_SECONDS: i64 = 86_400;

/// Gathers the moves of one table's files.
struct MovePlanner<'a> {
    context: &'a QueryContext,
    table: &'a Table,
    root: &'a Uri,
    lister: PartitionLister<'a>,
    /// For the files that it hides and that no history has.
    keep_until: i64,
    /// The files that it hides and that their directory's partition has not registered.
    unregistered: HashSet<Uri>,
    moves: Vec<FileMove>,
}

impl<'a> MovePlanner<'a> {
    fn new(context: &'a QueryContext, table: &'a Table, root: &'a Uri) -> Result<Self> {
        let days = i64::from(if table.kind.owner().is_some() {
            context.default_retention_days()?
        } else {
            context.retention_days(table)?
        });
        let keep_until = chrono::Utc::now().timestamp() + days * DAY_SECONDS;
        Ok(Self {
            context,
            table,
            root,
            lister: context.lister(table)?,
            keep_until,
            moves: Vec::new(),
            unregistered: HashSet::new(),
        })
    }

    fn add(&mut self, kind: MoveKind, file: ExternalFile, keep_until: Option<i64>) -> Result<()> {
        check_copyable(&file)?;
        self.context.engine.roots.admit(&file.uri)?;
        self.moves.push(FileMove { file, root: self.root.clone(), kind, keep_until });
        Ok(())
    }

    /// Hides all that a directory holds, as Hive empties it. `known` is what the catalog has of it.
    fn empty(&mut self, kind: MoveKind, directory: &Uri, known: &[FileEntry]) -> Result<()> {
        staging::check_directory(self.context, directory)?;
        let (unknown, _) = differences(known, self.lister.files(directory, known)?);
        let warehouse = self.context.transaction.warehouse().absolute()?;
        let mut all =
            unknown.iter().map(|file| &file.uri).chain(known.iter().map(|entry| &entry.file.uri));
        if let Some(inside) =
            all.find(|uri| uri.starts_with(&warehouse) && !directory.starts_with(&warehouse))
        {
            return Err(EngineError::invalid(format!(
                "that would take {} from the warehouse; give table {} a LOCATION that does not hold it",
                inside, self.table.name
            )));
        }
        let registered: HashSet<_> = known.iter().map(|entry| &entry.file.uri).collect();
        self.unregistered.extend(
            unknown.iter().map(|file| &file.uri).filter(|uri| !registered.contains(uri)).cloned(),
        );
        unknown
            .iter()
            .try_for_each(|file| self.add(kind, file.as_external(), Some(self.keep_until)))?;
        let keep_until = self.table.kind.owner().map(|_| self.keep_until);
        known.iter().try_for_each(|entry| self.add(kind, entry.file.as_external(), keep_until))
    }

    /// Refuses to show a file whose name another has, unless that one is being hidden.
    fn check_names_are_free(&self) -> Result<()> {
        let (shown, hidden): (Vec<_>, Vec<_>) =
            self.moves.iter().partition(|planned| planned.kind == MoveKind::Show);
        let hidden: HashSet<_> = hidden.iter().map(|planned| &planned.file.uri).collect();
        let shown: HashMap<_, _> =
            shown.iter().map(|planned| (&planned.file.uri, &planned.file)).collect();
        for directory in shown.keys().filter_map(|uri| uri.parent()).collect::<HashSet<_>>() {
            let is_in_the_way = |found: &FileMeta| {
                !hidden.contains(&found.uri)
                    && shown.get(&found.uri).is_some_and(|file| !file.is(&found.as_external()))
            };
            if let Some(found) = self.lister.files(&directory, &[])?.into_iter().find(is_in_the_way)
            {
                return Err(EngineError::invalid(format!(
                    "table {} would get back {}, and another file has that name now; move it away first",
                    self.table.name, found.uri
                )));
            }
        }
        Ok(())
    }

    /// Refuses to hide a file that another table at the same location, or another partition, has registered.
    fn check_no_other_table_reads(&self) -> Result<()> {
        let hidden: HashSet<_> = self
            .moves
            .iter()
            .filter(|planned| planned.kind != MoveKind::Show)
            .map(|planned| &planned.file.uri)
            .collect();
        if hidden.is_empty() {
            return Ok(());
        }
        let directories: HashSet<_> =
            hidden.iter().flat_map(|uri| uri.path().ancestors()).collect();
        let is_above = |location: &Uri| directories.contains(location.path());
        let transaction = &self.context.transaction;
        for database in transaction.databases(None)? {
            for other in transaction.tables(TableChoice::InDatabase(&database.name), None)? {
                let is_itself =
                    other.table.name == self.table.name && self.table.kind.owner().is_none();
                if (is_itself && self.unregistered.is_empty())
                    || other.table.kind.owner().is_some()
                    || !other.table.kind.external_location().is_some_and(is_above)
                {
                    continue;
                }
                let mut partitions = transaction.partitions(&other)?;
                partitions.retain(|partition| partition.location.as_ref().is_some_and(is_above));
                if let Some(shared) =
                    transaction.files(&other, &Partition::ids(&partitions))?.iter().find(|entry| {
                        if is_itself {
                            self.unregistered.contains(&entry.file.uri)
                        } else {
                            hidden.contains(&entry.file.uri)
                        }
                    })
                {
                    return Err(EngineError::invalid(format!(
                        "that would take {} from table {}, which reads it too; drop that table or its partition first, without external.table.purge, or give each a LOCATION of its own",
                        shared.file.uri, other.table.name
                    )));
                }
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<FileMove>> {
        self.check_no_other_table_reads().map(|()| self.moves)
    }
}

/// A change to one partition's files would be missed by another that reads them too.
fn check_unshared(table: &Table, all: &[Partition], name: &str, directory: &Uri) -> Result<()> {
    let real = |location: &Uri| location.as_local()?.canonicalize().ok();
    let target = real(directory).filter(|_| directory.path().is_symlink());
    let is_same =
        |location: &Uri| location == directory || (target.is_some() && real(location) == target);
    match all
        .iter()
        .find(|other| other.name != name && other.location.as_ref().is_some_and(is_same))
    {
        None => Ok(()),
        Some(other) => Err(EngineError::invalid(format!(
            "the partitions {name} and {} of table {} are both {directory}; drop one, or give it a LOCATION of its own",
            other.name, table.name
        ))),
    }
}

/// Refuses a key that the table's own engine would look for in other buckets than ours.
fn check_bucket_key(context: &QueryContext, table: &Table) -> Result<()> {
    let Some(spec) = &table.layout.buckets else { return Ok(()) };
    let is_in_utc = NamedZone(context.clock.zone) == NamedZone::default();
    for column in spec.columns.iter().map(|&position| &table.columns[position]) {
        let reason = match (column.column_type.scalar(), spec.hash) {
            (
                Some(ScalarType::Timestamp | ScalarType::DateTime),
                BucketHash::Spark | BucketHash::Hive1,
            ) if !is_in_utc => {
                "Spark and Hive 2 hash as an instant, so Tamis writes to it only in a session in UTC"
            }
            (Some(ScalarType::Char(_)), BucketHash::Spark) => {
                "Spark hashes with its padding, so Tamis does not write to it"
            }
            _ => continue,
        };
        return Err(EngineError::unsupported(format!(
            "table {} is bucketed by {}, which {reason}",
            table.name, column.name
        )));
    }
    Ok(())
}

/// Stages the files that have been written for an external table, and gives what to commit. `entry` is `None` if the
/// same commit creates the table. `all` are its partitions, or at least those that have these values.
///
/// An append also registers what others have done to its partitions, so that all engines see the same rows.
pub(super) async fn stage(
    context: &Arc<QueryContext>,
    (table, entry): (&Arc<Table>, Option<&TableEntry>),
    (root, all): (&Uri, Vec<Partition>),
    written: Vec<(PartitionValues, Vec<NewFile>)>,
    overwrite: bool,
) -> Result<(Vec<NewPartition>, Change)> {
    let transaction = &context.transaction;

    if let Some(entry) = entry {
        // Names are chosen by what the directories hold, so two writes to one must take turns.
        transaction.note_read(
            entry,
            Arc::new(HashSet::<_>::from_iter(written.iter().map(|(values, _)| values.clone()))),
        );
    }
    if entry.is_none_or(|entry| entry.sizes.files == 0)
        && table.name.catalog().is_none()
        && table.declared_hash()?.is_none()
        && table.layout.buckets.as_ref().is_some_and(|spec| spec.hash == BucketHash::Hive1)
    {
        context.recorder.warn(format!("external table {} names no {BUCKETING_VERSION}, so it is bucketed as in Hive 2; for Hive 3 or later, give it '{BUCKETING_VERSION}'='2'", table.name));
    }
    check_bucket_key(context, table)?;
    let mut planner = MovePlanner::new(context, table, root)?;
    let mut partitions = Vec::new();
    let mut arrivals = Vec::new();
    let mut adopted = Vec::new();
    for (values, mut files) in written {
        let mut targets: Vec<_> =
            all.iter().filter(|partition| partition.values == values).cloned().collect();
        if targets.is_empty() {
            targets.push(Partition {
                name: values.name(&table.partition_columns)?,
                values,
                ..Partition::default()
            });
        }
        // `n=7` and `n=07` are one partition, whose new files go in the first.
        for Partition { id, name, values, location, .. } in targets {
            let known = entry
                .filter(|_| location.is_some())
                .map(|entry| transaction.files(entry, &[id]))
                .transpose()?
                .unwrap_or_default();
            let directory = location.unwrap_or_else(|| root.join(&name));
            check_unshared(table, &all, &name, &directory)?;
            let mut taken = HashSet::new();
            let replaces = if overwrite {
                planner.empty(MoveKind::Hide, &directory, &known)?;
                Replaces::All
            } else {
                staging::check_directory(context, &directory)?;
                let found = planner.lister.files(&directory, &known)?;
                if found.is_empty() && !known.is_empty() {
                    check_exists(table, &directory)?;
                }
                taken.extend(found.iter().map(|file| file.uri.clone()));
                let (unknown, gone) = differences(&known, found);

                adopted.extend(unknown.into_iter().map(|file| (partitions.len(), file)));
                Replaces::Files(gone.iter().map(|entry| entry.id).collect())
            };
            staging::make_directory(&directory)?;
            for (ordinal, new) in (0..).zip(std::mem::take(&mut files)) {
                let name = free_name(&new.file, ordinal, 0, |name| {
                    Ok(taken.contains(&directory.join(name)))
                })?;
                taken.insert(directory.join(&name));
                arrivals.push((partitions.len(), new, directory.join(&name)));
            }
            partitions.push(NewPartition {
                name,
                values,
                location: Some(directory),
                replaces,
                files: Vec::new(),
            });
        }
    }

    let (positions, found): (Vec<_>, Vec<_>) = adopted.into_iter().unzip();
    for (position, file) in positions
        .into_iter()
        .zip(layouts::verify(context, &mut Table::clone(table), found, false).await?)
    {
        partitions[position].files.push(file);
    }
    staging::run(
        context,
        (table, root),
        arrivals.iter_mut().map(|(_, new, name)| (&mut new.file, name.clone())).collect(),
    )?;
    for (position, new, _) in arrivals {
        planner.add(MoveKind::Show, new.file.as_external(), None)?;
        partitions[position].files.push(new);
    }
    Ok((partitions, Change::MoveFiles(Arc::clone(table), planner.finish()?)))
}

/// For a table that purges its files, the change that takes those of some partitions. It is to come before the one that
/// drops or truncates them.
pub(crate) fn purge(
    context: &QueryContext,
    entry: &TableEntry,
    partitions: &[Partition],
    kind: MoveKind,
) -> Result<Option<Change>> {
    let table = &entry.table;
    let Some(root) = table.kind.external_location().filter(|_| !context.is_dry_run()) else {
        return Ok(None);
    };
    if !table.purges_files()? {
        return Ok(None);
    }
    let ids: HashSet<_> = Partition::ids(partitions).into_iter().collect();
    let mut others = context.transaction.partitions(entry)?;
    others.retain(|partition| !ids.contains(&partition.id));
    context.transaction.note_read(
        entry,
        Arc::new(HashSet::<_>::from_iter(
            partitions.iter().map(|partition| partition.values.clone()),
        )),
    );
    let mut planner = MovePlanner::new(context, table, root)?;
    for (partition, directory) in
        partitions.iter().filter_map(|partition| Some((partition, partition.location.as_ref()?)))
    {
        check_unshared(table, &others, &partition.name, directory)?;
        planner.empty(kind, directory, &context.transaction.files(entry, &[partition.id])?)?;
    }
    Ok(Some(Change::MoveFiles(Arc::clone(table), planner.finish()?)))
}

/// The changes that drop a table, and take its files if it purges them.
pub(crate) fn drop_table(context: &QueryContext, entry: &TableEntry) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    if entry.table.purges_files()? {
        context.transaction.note_read(entry, Arc::new(tamis_catalog::WholeTable));
        changes.extend(purge(
            context,
            entry,
            &context.transaction.partitions(entry)?,
            MoveKind::Drop,
        )?);
    }
    changes.push(Change::DropTable(Arc::clone(&entry.table)));
    Ok(changes)
}

/// Commits changes that give tables the files of a past version, with the moves that those of external tables need.
///
/// Of the files that a table loses, only those that Tamis wrote are hidden. Any other stays where its writer put it.
pub(crate) fn commit_restored(context: &QueryContext, mut changes: Vec<Change>) -> Result<()> {
    let written = changes.iter().filter_map(|change| match change {
        Change::Write(write) => {
            Some((write.table.name.clone(), write.table.kind.external_location()?.clone()))
        }
        _ => None,
    });
    let roots: HashMap<_, _> = written.collect();
    if roots.is_empty() {
        return context.commit(changes);
    }
    let before = &*context.transaction;
    let after = before.stage(changes.clone(), 0)?;
    for (name, root) in &roots {
        let Some(entry) = after.table(name, None)? else {
            continue;
        };
        let files_of = |transaction: &tamis_catalog::Transaction, entry: &TableEntry| {
            let files =
                transaction.files(entry, &Partition::ids(&transaction.partitions(entry)?))?;
            Ok::<HashMap<_, _>, EngineError>(
                files
                    .into_iter()
                    .map(|found| (found.file.as_external(), found.file.checksums.is_some()))
                    .collect(),
            )
        };
        let present = before.table(name, None)?.filter(|present| present.id == entry.id);
        let old =
            present.map(|present| files_of(before, &present)).transpose()?.unwrap_or_default();
        let new = files_of(&after, &entry)?;
        let mut planner = MovePlanner::new(context, &entry.table, root)?;
        for (file, _) in old.iter().filter(|(file, is_ours)| **is_ours && !new.contains_key(*file))
        {
            planner.add(MoveKind::Hide, file.clone(), None)?;
        }
        let keeper = tamis_catalog::keeper(&before.warehouse_entry()?.id, entry.id);
        let mut detector = ChangeDetector::default();
        for file in new.keys().filter(|file| !old.contains_key(*file)) {
            let hidden_places = vec![file.staged(root), file.kept(root, &keeper)];
            let anywhere = FileMeta {
                modified: file.modified,
                hidden_places,
                ..FileMeta::plain(file.uri.clone(), file.bytes)
            };
            if !detector.is_unchanged(&anywhere)? {
                return Err(EngineError::new(
                    ErrorKind::NotFound,
                    format!(
                        "table {name} would have {}, which is no longer as it was; to copy a version that is kept, write CREATE TABLE ... AS SELECT ... VERSION AS OF, or else create the table again",
                        file.uri
                    ),
                ));
            }
            planner.add(MoveKind::Show, file.clone(), None)?;
        }
        planner.check_names_are_free()?;
        changes.push(Change::MoveFiles(Arc::clone(&entry.table), planner.finish()?));
    }
    context.commit(changes)
}

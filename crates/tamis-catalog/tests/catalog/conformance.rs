//! What every catalog back end must do, asked only through the traits.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use tamis_catalog::SimulatedTime;
use tamis_catalog::{
    Catalog, Change, CommitRequest, CoverageChoice, CoveredFile, FileEntry, NewFile, NewPartition,
    NewRun, Partition, PartitionChoice, PartitionUpdate, Replaces, TableChoice, TableEntry,
    Transaction, Version, Write,
};
use tamis_model::partition::PartitionValues;
use tamis_model::{
    Bounds, Column, ColumnSummary, DEFAULT_DATABASE, DataFile, ErrorKind, Index, ScalarType, Table,
    TableKind, TableName,
};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const TIME: i64 = 1_723_939_200;
const DAY_MICROSECONDS: i64 = 86_400_000_000;

trait Finish {
    /// Commits and cleans up, as a statement does.
    fn finish(&self, changes: &[Change]) -> tamis_model::Result<Version>;
}

impl Finish for Transaction {
    fn finish(&self, changes: &[Change]) -> tamis_model::Result<Version> {
        let version = self.commit(changes, TIME, &CommitRequest::default())?;
        self.release()?;
        assert_eq!(self.clean_up(true), Vec::<String>::new());
        Ok(version)
    }
}

/// `name (id BIGINT) PARTITIONED BY (day STRING)`
fn definition(name: &str) -> Table {
    let name = TableName { database: DEFAULT_DATABASE.into(), table: name.into() };
    let mut table = Table::new(name, vec![Column::new("id".into(), ScalarType::BigInt.into())]);
    table.partition_columns = vec![Column::new("day".into(), ScalarType::String.into())];
    table.number_columns();
    table
}

fn create(table: &Arc<Table>) -> Change {
    Change::CreateTable(Arc::clone(table))
}

/// Makes the warehouse, with this table in it.
fn create_in(catalog: &dyn Catalog, table: Table) -> Outcome<Arc<Table>> {
    let table = Arc::new(table);
    catalog.create()?;
    Transaction::begin(catalog)?.finish(&[create(&table)])?;
    Ok(table)
}

fn day(text: &str) -> PartitionValues {
    PartitionValues::new([Some(text)])
}

/// Adds a new file to a partition. Its ids run from 1 to `rows`.
fn append(
    transaction: &Transaction,
    table: &Arc<Table>,
    to_day: &str,
    rows: u64,
) -> Outcome<Write> {
    let name = transaction.lease().ok_or("no lease")?.name_file(".parquet")?;
    std::fs::write(name.full.path(), "rows")?;
    let file = DataFile {
        uri: name.stored,
        written_layout: Arc::default(),
        bucket: None,
        columns: table.column_ids(),
        rows,
        bytes: 4,
        pages: 1,
        modified: None,
        checksums: None,
    };
    let bounds = vec![Some(Bounds { min: "1".into(), max: rows.to_string() })];
    let partition = NewPartition {
        name: format!("day={to_day}"),
        values: day(to_day),
        location: None,
        replaces: Replaces::Files(Vec::new()),
        files: vec![NewFile::new(file, bounds)],
    };
    Ok(Write { table: Arc::clone(table), partitions: vec![partition], is_compaction: false })
}

fn commit(transaction: &Transaction, write: Write) -> tamis_model::Result<()> {
    transaction.finish(&[Change::Write(write)]).map(drop)
}

fn commit_append(catalog: &dyn Catalog, table: &Arc<Table>, to_day: &str, rows: u64) -> Outcome {
    let transaction = Transaction::begin(catalog)?;
    Ok(commit(&transaction, append(&transaction, table, to_day, rows)?)?)
}

fn entry(transaction: &Transaction, table: &Table) -> Outcome<TableEntry> {
    Ok(transaction.table(&table.name, None)?.ok_or("no table")?)
}

fn files(transaction: &Transaction, table: &Table) -> Outcome<Vec<FileEntry>> {
    files_of(transaction, &entry(transaction, table)?)
}

fn files_of(transaction: &Transaction, entry: &TableEntry) -> Outcome<Vec<FileEntry>> {
    Ok(transaction.files(entry, &Partition::ids(&transaction.partitions(entry)?))?)
}

/// The count of rows in each of the table's files, which tells the files apart.
fn row_counts(transaction: &Transaction, table: &Table) -> Outcome<Vec<u64>> {
    Ok(files(transaction, table)?.iter().map(|entry| entry.file.rows).collect())
}

fn path_of(transaction: &Transaction, file: &DataFile) -> PathBuf {
    file.uri.resolve(transaction.warehouse()).path().into()
}

fn is_conflict<T>(outcome: tamis_model::Result<T>) -> bool {
    outcome.is_err_and(|error| error.kind == ErrorKind::Conflict)
}

pub fn a_missing_warehouse_reads_as_empty(catalog: &dyn Catalog) -> Outcome {
    let transaction = Transaction::begin(catalog)?;
    assert!(transaction.tables(TableChoice::InDatabase(DEFAULT_DATABASE), None)?.is_empty());
    assert!(transaction.lease().is_none());
    assert!(!transaction.warehouse().path().exists());
    Ok(())
}

pub fn a_snapshot_does_not_see_later_commits(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let earlier = Transaction::begin(catalog)?;
    commit_append(catalog, &table, "a", 2)?;
    assert_eq!(row_counts(&earlier, &table)?, [1]);
    let later = Transaction::begin(catalog)?;
    assert_eq!(row_counts(&later, &table)?, [1, 2]);
    assert_eq!(entry(&later, &table)?.table, table);
    assert!(catalog.integrity_faults(entry(&later, &table)?.id)?.is_empty());
    Ok(())
}

pub fn a_commit_applies_all_its_changes_or_none(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let transaction = Transaction::begin(catalog)?;
    let write = Change::Write(append(&transaction, &table, "a", 1)?);
    let taken = create_in(catalog, definition("refunds"))?;
    assert!(is_conflict(transaction.finish(&[write, create(&taken)])));
    assert!(row_counts(&Transaction::begin(catalog)?, &table)?.is_empty());
    Ok(())
}

pub fn appends_never_conflict(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let slow = Transaction::begin(catalog)?;
    let write = append(&slow, &table, "a", 1)?;
    commit_append(catalog, &table, "a", 2)?;
    commit(&slow, write)?;
    assert_eq!(row_counts(&Transaction::begin(catalog)?, &table)?, [2, 1]);
    Ok(())
}

pub fn a_write_conflicts_over_the_partitions_that_it_read(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for (changed, conflicts) in [("other", false), ("read", true)] {
        let slow = Transaction::begin(catalog)?;
        let write = append(&slow, &table, "written", 1)?;
        slow.note_read(&entry(&slow, &table)?, Arc::new(HashSet::from([day("read")])));
        commit_append(catalog, &table, changed, 2)?;
        assert_eq!(is_conflict(commit(&slow, write)), conflicts, "{changed}");
    }
    assert_eq!(row_counts(&Transaction::begin(catalog)?, &table)?, [2, 2, 1]);
    Ok(())
}

pub fn a_file_is_replaced_only_once(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let racers = [Transaction::begin(catalog)?, Transaction::begin(catalog)?];
    let old = files(&racers[0], &table)?[0].id;
    let mut conflicts = Vec::new();
    for (transaction, rows) in racers.iter().zip([2, 3]) {
        let mut write = append(transaction, &table, "a", rows)?;
        write.partitions[0].replaces = Replaces::Files(vec![old]);
        conflicts.push(is_conflict(commit(transaction, write)));
    }
    assert_eq!(conflicts, [false, true]);
    assert_eq!(row_counts(&Transaction::begin(catalog)?, &table)?, [2]);
    Ok(())
}

pub fn a_write_conflicts_with_a_new_definition(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let slow = Transaction::begin(catalog)?;
    let write = append(&slow, &table, "a", 1)?;
    // The new table has the old one's name and columns, and is still another table.
    Transaction::begin(catalog)?
        .finish(&[Change::DropTable(Arc::clone(&table)), create(&table)])?;
    assert!(is_conflict(commit(&slow, write)));
    Ok(())
}

pub fn a_name_is_taken_once(catalog: &dyn Catalog) -> Outcome {
    catalog.create()?;
    let strict = Transaction::begin(catalog)?;

    let table = create_in(catalog, definition("bills"))?;
    assert!(is_conflict(strict.finish(&[create(&table)])));

    Ok(())
}

pub fn reads_in_batches_keep_their_order(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for (to_day, rows) in [("b", 20), ("a", 10), ("b", 3)] {
        commit_append(catalog, &table, to_day, rows)?;
    }
    let transaction = Transaction::begin(catalog)?;
    let entry = entry(&transaction, &table)?;
    let partitions = transaction.partitions(&entry)?;
    let sizes: Vec<_> =
        partitions.iter().map(|partition| (&*partition.name, partition.sizes.rows)).collect();
    assert_eq!(sizes, [("day=a", 10), ("day=b", 23)]);

    let backwards = [partitions[1].id, partitions[0].id];
    let listed = transaction.files(&entry, &backwards)?;
    let counts =
        |files: &[FileEntry]| files.iter().map(|entry| entry.file.rows).collect::<Vec<_>>();
    assert_eq!(counts(&listed), [20, 3, 10]);
    let chosen = [listed[2].id, i64::MAX, listed[0].id];
    assert_eq!(counts(&transaction.files_by_id(&entry, &chosen)?), [10, 20]);

    let up_to = |max: &str| Some(Bounds { min: "1".into(), max: max.into() });
    assert_eq!(transaction.file_bounds(&entry, &chosen, 0)?, [up_to("10"), None, up_to("20")]);
    assert_eq!(transaction.partition_bounds(&entry, &backwards, 0)?, [up_to("20"), up_to("10")]);
    Ok(())
}

pub fn a_range_of_partitions_misses_none(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for to_day in ["a", "b", "c", "d"] {
        commit_append(catalog, &table, to_day, 1)?;
    }
    let transaction = Transaction::begin(catalog)?;
    let entry = entry(&transaction, &table)?;
    let has =
        |found: &[Partition], text| found.iter().any(|partition| partition.values == day(text));
    let ranges = [[None, Some("a".into())], [Some("c".into()), Some("d".into())]];
    let found = transaction.some_partitions(&entry, PartitionChoice::FirstValueIn(&ranges))?;
    assert!(["a", "c", "d"].into_iter().all(|text| has(&found, text)), "{found:?}");
    assert!(has(&transaction.some_partitions(&entry, PartitionChoice::Last)?, "d"));
    Ok(())
}

pub fn a_replaced_file_stays_while_a_snapshot_has_it(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    Transaction::begin(catalog)?.finish(&[Change::SetRetention(0)])?;
    commit_append(catalog, &table, "a", 1)?;
    let reader = Transaction::begin(catalog)?;
    let old = path_of(&reader, &files(&reader, &table)?[0].file);

    let writer = Transaction::begin(catalog)?;
    let mut write = append(&writer, &table, "a", 2)?;
    write.partitions[0].replaces = Replaces::All;
    commit(&writer, write)?;
    drop(writer);
    commit_append(catalog, &table, "b", 3)?;
    assert!(old.exists());

    drop(reader);
    commit_append(catalog, &table, "b", 4)?;
    assert!(!old.exists());
    assert_eq!(row_counts(&Transaction::begin(catalog)?, &table)?, [2, 3, 4]);
    Ok(())
}

pub fn a_file_that_was_never_committed_goes(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let abandoned = Transaction::begin(catalog)?;
    let write = append(&abandoned, &table, "a", 1)?;
    let path = path_of(&abandoned, &write.partitions[0].files[0].file);
    commit_append(catalog, &table, "a", 2)?;
    assert!(path.exists());

    drop(abandoned);
    commit_append(catalog, &table, "a", 3)?;
    assert!(!path.exists());
    Ok(())
}

pub fn a_temporary_table_belongs_to_its_session(catalog: &dyn Catalog) -> Outcome {
    let lasting = create_in(catalog, definition("bills"))?;
    let session = catalog.open_session()?;
    let kind = TableKind::Temporary { owner: session.name().into() };
    let in_session = || {
        Transaction::begin(catalog)
            .map(|transaction| transaction.in_session(Some(Arc::clone(&session))))
    };
    let temporary = Arc::new(Table { kind, ..definition("bills") });
    in_session()?.finish(&[create(&temporary)])?;
    assert_eq!(entry(&in_session()?, &lasting)?.table, temporary);
    assert_eq!(entry(&Transaction::begin(catalog)?, &lasting)?.table, lasting);
    Ok(())
}

pub fn an_index_knows_which_files_it_covers(catalog: &dyn Catalog) -> Outcome {
    let indexes = vec![Index {
        zone: None,
        name: "by_id".into(),
        columns: vec![0],
        included: tamis_model::Included::Nothing,
    }];
    let table = create_in(catalog, Table { indexes, ..definition("bills") })?;
    commit_append(catalog, &table, "a", 1)?;

    let writer = Transaction::begin(catalog)?;
    let write = append(&writer, &table, "b", 2)?;
    let name = writer.lease().ok_or("no lease")?.name_file(".index")?;
    std::fs::write(name.full.path(), "run")?;
    let covered = vec![(0, CoveredFile::New(write.partitions[0].files[0].file.uri.clone()))];
    let run = NewRun {
        index: "by_id".into(),
        uri: name.stored,
        bytes: 3,
        bits: 0,
        rows: 2,
        files: covered,
    };
    writer.finish(&[Change::Write(write), Change::AddIndexRun(Arc::clone(&table), run)])?;

    let reader = Transaction::begin(catalog)?;
    let entry = entry(&reader, &table)?;
    let listed = files(&reader, &table)?;
    let runs = reader.index_runs(&entry, "by_id")?;
    let covered = reader.indexed_files(&entry, "by_id", CoverageChoice::Run(runs[0].id))?;
    assert_eq!(
        Vec::from_iter(covered.iter().map(|file| (file.run, file.file))),
        [(Some((runs[0].id, 0)), listed[1].id)]
    );
    let uncovered = reader.indexed_files(&entry, "by_id", CoverageChoice::Uncovered)?;
    assert_eq!(Vec::from_iter(uncovered.iter().map(|file| file.file)), [listed[0].id]);
    Ok(())
}

pub fn appends_add_to_a_summary_and_an_overwrite_starts_it_again(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("t"))?;
    let column = table.columns[0].id;
    let write_rows = |rows: u64, replaces: Replaces| -> Outcome<ColumnSummary> {
        let transaction = Transaction::begin(catalog)?;
        let mut write = append(&transaction, &table, "a", rows)?;
        write.partitions[0].replaces = replaces;
        let summary = ColumnSummary { rows, nulls: 1, bytes: 8 * rows, ..ColumnSummary::default() };
        write.partitions[0].files[0].summaries.insert(column, summary);
        commit(&transaction, write)?;

        let reader = Transaction::begin(catalog)?;
        let partition = files(&reader, &table)?[0].partition;
        Ok(reader.summaries(&entry(&reader, &table)?, &[partition])?[0][&column].clone())
    };
    let counts = |summary: ColumnSummary| [summary.rows, summary.nulls, summary.bytes];
    assert_eq!(counts(write_rows(3, Replaces::Files(Vec::new()))?), [3, 1, 24]);
    assert_eq!(counts(write_rows(4, Replaces::Files(Vec::new()))?), [7, 2, 56]);
    assert_eq!(counts(write_rows(2, Replaces::All)?), [2, 1, 16]);
    Ok(())
}

fn overwrite(catalog: &dyn Catalog, table: &Arc<Table>, rows: u64) -> Outcome<Version> {
    let transaction = Transaction::begin(catalog)?;
    let mut write = append(&transaction, table, "a", rows)?;
    write.partitions[0].replaces = Replaces::All;
    Ok(transaction.finish(&[Change::Write(write)])?)
}

/// The one file of a past version, if that is kept.
fn past_file(catalog: &dyn Catalog, table: &Table, version: Version) -> Outcome<Option<DataFile>> {
    let transaction = Transaction::begin(catalog)?;
    let Some(entry) = transaction.table(&table.name, Some(version))? else {
        return Ok(None);
    };
    Ok(files_of(&transaction, &entry)?.pop().map(|entry| entry.file))
}

pub fn history_goes_once_its_retention_has_passed(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let versions = [1, 2, 3]
        .map(|rows| overwrite(catalog, &table, rows))
        .into_iter()
        .collect::<Outcome<Vec<_>>>()?;
    let first = past_file(catalog, &table, versions[0])?.ok_or("no past")?;
    let replaced_at = Transaction::begin(catalog)?.commits(&[versions[1]])?[&versions[1]].time;
    for (late_by, kept) in [
        (-1, [Some(1), Some(2), Some(3)]),
        (0, [None, Some(2), Some(3)]),
        (DAY_MICROSECONDS, [None, None, Some(3)]),
    ] {
        let transaction = Transaction::begin(catalog)?;
        let tables = [entry(&transaction, &table)?.id].into();
        let simulated_time =
            Some(SimulatedTime { now: replaced_at + 7 * DAY_MICROSECONDS + late_by, tables });
        transaction.commit(
            &[],
            TIME,
            &CommitRequest { simulated_time, ..CommitRequest::default() },
        )?;
        transaction.release()?;
        transaction.clean_up(true);
        for (version, rows) in versions.iter().zip(kept) {
            assert_eq!(
                past_file(catalog, &table, *version)?.map(|file| file.rows),
                rows,
                "{late_by}"
            );
        }
        assert_eq!(path_of(&transaction, &first).exists(), kept[0].is_some());
    }
    Ok(())
}

pub fn staged_changes_are_seen_by_their_transaction_alone(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let begun = Transaction::begin(catalog)?;
    let appended = begun.stage(vec![Change::Write(append(&begun, &table, "b", 2)?)], TIME)?;
    let mut rewrite = append(&appended, &table, "b", 3)?;
    rewrite.partitions[0].replaces = Replaces::Files(vec![files(&appended, &table)?[1].id]);
    let rewritten = appended.stage(vec![Change::Write(rewrite)], TIME)?;
    // Another writer makes the same partition meanwhile.
    commit_append(catalog, &table, "b", 4)?;
    assert_eq!(row_counts(&begun, &table)?, [1]);
    assert_eq!(row_counts(&appended, &table)?, [1, 2]);
    assert_eq!(row_counts(&rewritten, &table)?, [1, 3]);
    rewritten.finish(&[])?;
    assert_eq!(row_counts(&Transaction::begin(catalog)?, &table)?, [1, 4, 3]);
    Ok(())
}

pub fn a_dropped_partition_is_a_conflict_even_with_no_history(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "read", 1)?;
    let slow = Transaction::begin(catalog)?;
    let entry = entry(&slow, &table)?;
    slow.note_read(&entry, Arc::new(HashSet::from([day("read")])));
    let drop = PartitionUpdate::Drop.of(&table, &slow.partitions(&entry)?[0]);
    Transaction::begin(catalog)?.finish(&[drop, Change::Purge(entry.id, table.name.clone())])?;
    assert!(is_conflict(commit(&slow, append(&slow, &table, "written", 1)?)));
    Ok(())
}

pub fn old_files_cannot_come_back_once_they_are_purged(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let version = overwrite(catalog, &table, 1)?;
    overwrite(catalog, &table, 2)?;
    let restorer = Transaction::begin(catalog)?;
    let past = restorer.table(&table.name, Some(version))?.ok_or("no past")?;
    let changes = restorer.copy_partitions(&past, &restorer.partitions(&past)?, &table, &[])?;
    Transaction::begin(catalog)?.finish(&[Change::Purge(past.id, table.name.clone())])?;
    assert!(is_conflict(restorer.finish(&changes)));
    Ok(())
}

//! What every catalog back end must do, asked only through the traits.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use tamis_catalog::{
    Catalog, Change, CoveredFile, FileEntry, NewFile, NewPartition, NewRun, Partition, Replaces,
    TableEntry, Transaction, Write,
};
use tamis_model::partition::PartitionValues;
use tamis_model::{
    Bounds, Column, DEFAULT_DATABASE, DataFile, ErrorKind, Index, ScalarType, Table, TableKind,
    TableName,
};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const TIME: i64 = 1_723_939_200;

/// `name (id BIGINT) PARTITIONED BY (day STRING)`
fn definition(name: &str) -> Table {
    let name = TableName { database: DEFAULT_DATABASE.into(), table: name.into() };
    let mut table = Table::new(name, vec![Column::new("id".into(), ScalarType::BigInt.into())]);
    table.partition_columns = vec![Column::new("day".into(), ScalarType::String.into())];
    table
}

fn create(table: &Arc<Table>) -> Change {
    Change::CreateTable { table: Arc::clone(table), if_not_exists: false }
}

/// Makes the warehouse, with this table in it.
fn create_in(catalog: &dyn Catalog, table: Table) -> Outcome<Arc<Table>> {
    let table = Arc::new(table);
    catalog.create()?;
    catalog.begin(None)?.commit(&[create(&table)], TIME)?;
    Ok(table)
}

fn day(text: &str) -> PartitionValues {
    PartitionValues::new([Some(text)])
}

/// Adds a new file to a partition. Its ids run from 1 to `rows`.
fn append(
    transaction: &dyn Transaction,
    table: &Arc<Table>,
    to_day: &str,
    rows: u64,
) -> Outcome<Write> {
    let name = transaction.lease().ok_or("no lease")?.name_file(".parquet")?;
    std::fs::write(name.full.path(), "rows")?;
    let file = DataFile {
        uri: name.stored,
        layout: Arc::default(),
        bucket: None,
        columns: 1,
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
        files: vec![NewFile { file, bounds }],
    };
    Ok(Write {
        table: Arc::clone(table),
        partitions: vec![partition],
        is_compaction: false,
        reads: None,
    })
}

fn commit(transaction: &dyn Transaction, write: Write) -> tamis_model::Result<()> {
    let warnings = transaction.commit(&[Change::Write(write)], TIME)?;
    assert_eq!(warnings, Vec::<String>::new());
    Ok(())
}

fn commit_append(catalog: &dyn Catalog, table: &Arc<Table>, to_day: &str, rows: u64) -> Outcome {
    let transaction = catalog.begin(None)?;
    Ok(commit(&*transaction, append(&*transaction, table, to_day, rows)?)?)
}

fn entry(transaction: &dyn Transaction, table: &Table) -> Outcome<TableEntry> {
    Ok(transaction.table(&table.name)?.ok_or("no table")?)
}

fn files(transaction: &dyn Transaction, table: &Table) -> Outcome<Vec<FileEntry>> {
    let partitions = transaction.partitions(&entry(transaction, table)?)?;
    Ok(transaction.files(&Partition::ids(&partitions))?)
}

/// The count of rows in each of the table's files, which tells the files apart.
fn row_counts(transaction: &dyn Transaction, table: &Table) -> Outcome<Vec<u64>> {
    Ok(files(transaction, table)?.iter().map(|entry| entry.file.rows).collect())
}

fn path_of(transaction: &dyn Transaction, file: &DataFile) -> PathBuf {
    file.uri.resolve(transaction.warehouse()).path().into()
}

fn is_conflict<T>(outcome: tamis_model::Result<T>) -> bool {
    outcome.is_err_and(|error| error.kind == ErrorKind::Conflict)
}

pub fn a_missing_warehouse_reads_as_empty(catalog: &dyn Catalog) -> Outcome {
    let transaction = catalog.begin(None)?;
    assert!(transaction.tables(DEFAULT_DATABASE)?.is_empty());
    assert!(transaction.lease().is_none());
    assert!(!transaction.warehouse().exists());
    Ok(())
}

pub fn a_snapshot_does_not_see_later_commits(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let earlier = catalog.begin(None)?;
    commit_append(catalog, &table, "a", 2)?;
    assert_eq!(row_counts(&*earlier, &table)?, [1]);
    let later = catalog.begin(None)?;
    assert_eq!(row_counts(&*later, &table)?, [1, 2]);
    assert_eq!(entry(&*later, &table)?.table, table);
    assert!(catalog.integrity_faults()?.is_empty());
    Ok(())
}

pub fn a_commit_applies_all_its_changes_or_none(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let transaction = catalog.begin(None)?;
    let write = Change::Write(append(&*transaction, &table, "a", 1)?);
    let taken = create_in(catalog, definition("refunds"))?;
    assert!(is_conflict(transaction.commit(&[write, create(&taken)], TIME)));
    assert!(row_counts(&*catalog.begin(None)?, &table)?.is_empty());
    Ok(())
}

pub fn appends_never_conflict(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let slow = catalog.begin(None)?;
    let write = append(&*slow, &table, "a", 1)?;
    commit_append(catalog, &table, "a", 2)?;
    commit(&*slow, write)?;
    assert_eq!(row_counts(&*catalog.begin(None)?, &table)?, [2, 1]);
    Ok(())
}

pub fn a_write_conflicts_over_the_partitions_that_it_read(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for (changed, conflicts) in [("other", false), ("read", true)] {
        let slow = catalog.begin(None)?;
        let mut write = append(&*slow, &table, "written", 1)?;
        write.reads = Some(Arc::new(HashSet::from([day("read")])));
        commit_append(catalog, &table, changed, 2)?;
        assert_eq!(is_conflict(commit(&*slow, write)), conflicts, "{changed}");
    }
    assert_eq!(row_counts(&*catalog.begin(None)?, &table)?, [2, 2, 1]);
    Ok(())
}

pub fn a_file_is_replaced_only_once(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let racers = [catalog.begin(None)?, catalog.begin(None)?];
    let old = files(&*racers[0], &table)?[0].id;
    let mut conflicts = Vec::new();
    for (transaction, rows) in racers.iter().zip([2, 3]) {
        let mut write = append(&**transaction, &table, "a", rows)?;
        write.partitions[0].replaces = Replaces::Files(vec![old]);
        conflicts.push(is_conflict(commit(&**transaction, write)));
    }
    assert_eq!(conflicts, [false, true]);
    assert_eq!(row_counts(&*catalog.begin(None)?, &table)?, [2]);
    Ok(())
}

pub fn a_write_conflicts_with_a_new_definition(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let slow = catalog.begin(None)?;
    let write = append(&*slow, &table, "a", 1)?;
    // The new table has the old one's name and columns, and is still another table.
    catalog.begin(None)?.commit(&[Change::DropTable(Arc::clone(&table)), create(&table)], TIME)?;
    assert!(is_conflict(commit(&*slow, write)));
    Ok(())
}

pub fn a_name_is_taken_once(catalog: &dyn Catalog) -> Outcome {
    catalog.create()?;
    let strict = catalog.begin(None)?;
    let lenient = catalog.begin(None)?;
    let table = create_in(catalog, definition("bills"))?;
    assert!(is_conflict(strict.commit(&[create(&table)], TIME)));

    let write = Change::Write(append(&*lenient, &table, "a", 1)?);
    let if_absent = Change::CreateTable { table: Arc::clone(&table), if_not_exists: true };
    lenient.commit(&[if_absent, write], TIME)?;
    assert!(row_counts(&*catalog.begin(None)?, &table)?.is_empty());
    Ok(())
}

pub fn reads_in_batches_keep_their_order(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for (to_day, rows) in [("b", 20), ("a", 10), ("b", 3)] {
        commit_append(catalog, &table, to_day, rows)?;
    }
    let transaction = catalog.begin(None)?;
    let partitions = transaction.partitions(&entry(&*transaction, &table)?)?;
    let sizes: Vec<_> =
        partitions.iter().map(|partition| (&*partition.name, partition.sizes.rows)).collect();
    assert_eq!(sizes, [("day=a", 10), ("day=b", 23)]);

    let backwards = [partitions[1].id, partitions[0].id];
    let listed = transaction.files(&backwards)?;
    let counts =
        |files: &[FileEntry]| files.iter().map(|entry| entry.file.rows).collect::<Vec<_>>();
    assert_eq!(counts(&listed), [20, 3, 10]);
    let chosen = [listed[2].id, i64::MAX, listed[0].id];
    assert_eq!(counts(&transaction.files_by_id(&chosen)?), [10, 20]);

    let up_to = |max: &str| Some(Bounds { min: "1".into(), max: max.into() });
    assert_eq!(transaction.file_bounds(&chosen, 0)?, [up_to("10"), None, up_to("20")]);
    assert_eq!(transaction.partition_bounds(&backwards, 0)?, [up_to("20"), up_to("10")]);
    Ok(())
}

pub fn a_range_of_partitions_misses_none(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    for to_day in ["a", "b", "c", "d"] {
        commit_append(catalog, &table, to_day, 1)?;
    }
    let transaction = catalog.begin(None)?;
    let entry = entry(&*transaction, &table)?;
    let has =
        |found: &[Partition], text| found.iter().any(|partition| partition.values == day(text));
    let ranges = [[None, Some("a".into())], [Some("c".into()), Some("d".into())]];
    let found = transaction.partitions_between(&entry, &ranges)?;
    assert!(["a", "c", "d"].into_iter().all(|text| has(&found, text)), "{found:?}");
    assert!(has(&transaction.last_partitions(&entry)?, "d"));
    Ok(())
}

pub fn a_replaced_file_stays_while_a_snapshot_has_it(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    commit_append(catalog, &table, "a", 1)?;
    let reader = catalog.begin(None)?;
    let old = path_of(&*reader, &files(&*reader, &table)?[0].file);

    let writer = catalog.begin(None)?;
    let mut write = append(&*writer, &table, "a", 2)?;
    write.partitions[0].replaces = Replaces::All;
    commit(&*writer, write)?;
    drop(writer);
    commit_append(catalog, &table, "b", 3)?;
    assert!(old.exists());

    drop(reader);
    commit_append(catalog, &table, "b", 4)?;
    assert!(!old.exists());
    assert_eq!(row_counts(&*catalog.begin(None)?, &table)?, [2, 3, 4]);
    Ok(())
}

pub fn a_file_that_was_never_committed_goes(catalog: &dyn Catalog) -> Outcome {
    let table = create_in(catalog, definition("bills"))?;
    let abandoned = catalog.begin(None)?;
    let write = append(&*abandoned, &table, "a", 1)?;
    let path = path_of(&*abandoned, &write.partitions[0].files[0].file);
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
    let temporary = Arc::new(Table { kind, ..definition("bills") });
    catalog.begin(Some(&session))?.commit(&[create(&temporary)], TIME)?;
    assert_eq!(entry(&*catalog.begin(Some(&session))?, &lasting)?.table, temporary);
    assert_eq!(entry(&*catalog.begin(None)?, &lasting)?.table, lasting);
    Ok(())
}

pub fn an_index_knows_which_files_it_covers(catalog: &dyn Catalog) -> Outcome {
    let indexes = vec![Index { name: "by_id".into(), columns: vec![0] }];
    let table = create_in(catalog, Table { indexes, ..definition("bills") })?;
    commit_append(catalog, &table, "a", 1)?;

    let writer = catalog.begin(None)?;
    let write = append(&*writer, &table, "b", 2)?;
    let name = writer.lease().ok_or("no lease")?.name_file(".index")?;
    std::fs::write(name.full.path(), "run")?;
    let covered = vec![CoveredFile::New(write.partitions[0].files[0].file.uri.clone())];
    let run = NewRun { index: "by_id".into(), uri: name.stored, bytes: 3, bits: 0, files: covered };
    writer.commit(&[Change::Write(write), Change::AddIndexRun(Arc::clone(&table), run)], TIME)?;

    let reader = catalog.begin(None)?;
    let entry = entry(&*reader, &table)?;
    let listed = files(&*reader, &table)?;
    let runs = reader.index_runs(&entry, "by_id")?;
    let covered = reader.covered_files(&runs[0], None)?;
    assert_eq!(
        Vec::from_iter(covered.iter().map(|(number, file)| (*number, file.file))),
        [(0, listed[1].id)]
    );
    let uncovered = reader.uncovered_files(&entry, "by_id")?;
    assert_eq!(Vec::from_iter(uncovered.iter().map(|file| file.file)), [listed[0].id]);
    Ok(())
}

//! Random statements and transactions from several sessions at once, checked against a model.
//!
//! The job log says which version each one read and made. The model applies the writes one by one, in the
//! order of their versions. Every read must then have given the model's rows for its version, and so must
//! every version when it is read afterwards. Each update adds its own number to a row's list, so none can
//! be lost unseen.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};

use rand::prelude::*;
use tamis::{Error, ErrorKind};

use crate::house::{Backend, House, files_in, seeds, threads};

/// The rows that are updated have the ids below this. A row's partition is its id modulo 2.
const ROWS: usize = 3;
/// The version that the set-up leaves.
const FIRST: i64 = 1;

/// Each row's list, by id.
type Rows = BTreeMap<usize, String>;

/// The table `t`, and its clone `c`.
#[derive(Clone)]
struct Tables {
    t: Rows,
    c: Rows,
}

#[derive(Debug)]
enum Write {
    AddToLists { rows: Vec<usize>, number: usize },
    Append(usize),
    Restore { version: i64, partition: Option<usize> },
    Clone { version: i64 },
}

#[derive(Debug)]
enum Event {
    Wrote { version: i64, write: Write },
    Read { version: i64, table: &'static str, id: Option<usize>, rows: Rows },
}

/// What the sessions share.
#[derive(Default)]
struct Race {
    numbers: AtomicUsize,
    /// The greatest version whose commit has returned.
    acknowledged: AtomicI64,
    conflicts: AtomicU64,
}

fn read(house: &mut House, relation: &str, id: Option<usize>) -> Result<Rows, Error> {
    let test = id.map_or("true".into(), |id| format!("id = {id}"));
    let found = house.attempt(&format!("SELECT id, list FROM {relation} WHERE {test}"))?;
    let rows: Rows = found.iter().map(|row| (row[0].parse().unwrap(), row[1].clone())).collect();
    assert_eq!(rows.len(), found.len(), "a row is there twice");
    Ok(rows)
}

fn one_step(house: &mut House, random: &mut StdRng, race: &Race) -> Result<Option<Event>, Error> {
    let number = ROWS + race.numbers.fetch_add(1, SeqCst);
    let acknowledged = race.acknowledged.load(SeqCst);
    let past = random.random_range(FIRST..=acknowledged);
    let row = random.random_range(0..ROWS);
    let other = (row + 1) % ROWS;
    let partition = row % 2;
    let longer = format!("concat(list, ' {number}')");
    let update = |row| format!("UPDATE t SET list = {longer} WHERE id = {row}");
    let added = Some(Write::AddToLists { rows: vec![row], number });
    let (sql, write) = match random.random_range(0..20) {
        0 | 1 => (update(row), added),
        2 => (
            format!(
                "MERGE INTO t USING (SELECT {row} AS k) s ON id = k WHEN MATCHED THEN UPDATE SET list = {longer}"
            ),
            added,
        ),
        3 => (
            format!(
                "INSERT OVERWRITE TABLE t PARTITION (p = {partition}) (id, list) SELECT id, if(id = {row}, {longer}, list) FROM t WHERE p = {partition}"
            ),
            added,
        ),
        4 | 5 => (
            format!("INSERT INTO t (id, list, p) VALUES ({number}, '', {})", number % 2),
            Some(Write::Append(number)),
        ),
        6 | 7 => (
            format!(
                "BEGIN; {}; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; {}; COMMIT",
                update(row),
                update(other)
            ),
            Some(Write::AddToLists { rows: vec![row, other], number }),
        ),
        // It writes back what it has read, as a client would.
        8 => {
            house.attempt("BEGIN")?;
            let list = &read(house, "t", Some(row))?[&row];
            let rest = format!(
                "CREATE TEMPORARY TABLE rest AS SELECT id, list FROM t WHERE p = {partition} AND id <> {row}"
            );
            let overwrite = format!(
                "INSERT OVERWRITE TABLE t PARTITION (p = {partition}) (id, list) SELECT * FROM rest UNION ALL SELECT {row}, '{list} {number}'"
            );
            (format!("{rest}; {overwrite}; DROP TABLE rest; COMMIT"), added)
        }
        9 => (format!("BEGIN; {}; DROP TABLE c; ROLLBACK", update(row)), None),
        10 => (
            format!("RESTORE TABLE t TO VERSION AS OF {past}"),
            Some(Write::Restore { version: past, partition: None }),
        ),
        11 => (
            format!("RESTORE TABLE t PARTITION (p = {partition}) TO VERSION AS OF {past}"),
            Some(Write::Restore { version: past, partition: Some(partition) }),
        ),
        12 => (
            format!("BEGIN; DROP TABLE c; CREATE TABLE c CLONE t VERSION AS OF {past}; COMMIT"),
            Some(Write::Clone { version: past }),
        ),
        13 | 14 => {
            let changes = [
                "ALTER TABLE t COMPACT".into(),
                format!("ALTER TABLE t ADD COLUMNS (c{number} INT FIRST)"),
                format!("ALTER TABLE t CLUSTERED BY (id) INTO {} BUCKETS", row + 1),
                "CREATE INDEX IF NOT EXISTS i ON t (id) INCLUDE (*)".into(),
                "DROP INDEX IF EXISTS i ON t".into(),
                "VACUUM".into(),
            ];
            (changes.choose(random).unwrap().clone(), None)
        }
        kind => {
            let table = *["t", "t", "c"].choose(random).unwrap();
            let id = random.random_bool(0.5).then(|| random.random_range(0..number));
            let is_past = kind % 2 == 0;
            let rows = read(
                house,
                &if is_past { format!("{table} VERSION AS OF {past}") } else { table.into() },
                id,
            )?;
            let latest = house.job().read_version.unwrap();
            assert!(latest >= acknowledged, "time ran backwards");
            return Ok(Some(Event::Read {
                version: if is_past { past } else { latest },
                table,
                id,
                rows,
            }));
        }
    };
    house.attempt(&sql)?;
    let job = house.job();
    race.conflicts.fetch_add(job.conflicts, SeqCst);
    race.acknowledged.fetch_max(job.committed_version.unwrap_or(0), SeqCst);
    Ok(write.map(|write| Event::Wrote { version: job.committed_version.unwrap(), write }))
}

fn session(mut house: House, mut random: StdRng, race: &Race) -> Vec<Event> {
    house.run("SET odps.optimizer.force.dynamic.filter=true");
    let step = |_| {
        one_step(&mut house, &mut random, race).unwrap_or_else(|error| {
            assert!(
                error.kind() == ErrorKind::Conflict && error.to_string().contains("again"),
                "{error}"
            );
            assert!(!house.session.in_transaction(), "only a COMMIT can lose a conflict: {error}");
            race.conflicts.fetch_add(1, SeqCst);
            None
        })
    };
    (0..40).filter_map(step).collect()
}

/// The tables at each version, by its number.
fn model(events: &[Event], latest: i64) -> Vec<Tables> {
    let start = Rows::from_iter((0..ROWS).map(|id| (id, String::new())));
    let mut versions = vec![Tables { t: start.clone(), c: start }; FIRST as usize + 1];
    for next in FIRST + 1..=latest {
        let mut tables = versions.last().unwrap().clone();
        for event in events {
            match event {
                Event::Wrote { version, write } if *version == next => {
                    apply(&mut tables, write, &versions)
                }
                _ => {}
            }
        }
        versions.push(tables);
    }
    versions
}

fn apply(tables: &mut Tables, write: &Write, versions: &[Tables]) {
    match *write {
        Write::AddToLists { ref rows, number } => {
            rows.iter().for_each(|row| *tables.t.get_mut(row).unwrap() += &format!(" {number}"))
        }
        Write::Append(id) => drop(tables.t.insert(id, String::new())),
        Write::Restore { version, partition } => {
            let is_chosen = |id: &usize| partition.is_none_or(|chosen| id % 2 == chosen);
            tables.t.retain(|id, _| !is_chosen(id));
            tables.t.extend(
                versions[version as usize].t.clone().into_iter().filter(|(id, _)| is_chosen(id)),
            );
        }
        Write::Clone { version } => tables.c = versions[version as usize].t.clone(),
    }
}

#[test]
fn racing_sessions_take_effect_in_the_order_of_their_versions_or_fail_with_a_conflict() {
    race_on(Backend::Sqlite);
}

#[test]
fn so_do_those_whose_catalog_is_in_postgres() {
    race_on(Backend::Postgres);
}

fn race_on(backend: Backend) {
    let mut conflicts = 0;
    for seed in seeds(0..3) {
        let mut house = House::on(backend, threads(2));
        house.run(&format!(
            "BEGIN;
             CREATE TABLE t (id INT, list STRING) PARTITIONED BY (p INT) CLUSTERED BY (id) INTO 2 BUCKETS;
             INSERT INTO t SELECT value, '', value % 2 FROM range({ROWS});
             CREATE TABLE c CLONE t;
             COMMIT"
        ));
        let race = &Race { acknowledged: FIRST.into(), ..Race::default() };
        let events: Vec<_> = std::thread::scope(|scope| {
            let running = [0, 1, 2, 3].map(|nth| {
                let racer = house.again(threads(1));
                scope.spawn(move || session(racer, StdRng::seed_from_u64(4 * seed + nth), race))
            });
            running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        conflicts += race.conflicts.load(SeqCst);

        house.run("CHECK TABLE t; CHECK TABLE c");
        let latest = house.job().read_version.unwrap();
        let versions = model(&events, latest);
        for event in &events {
            if let Event::Read { version, table, id, rows } = event {
                let Tables { t, c } = versions[*version as usize].clone();
                let mut expected = if *table == "t" { t } else { c };
                expected.retain(|other, _| id.is_none_or(|id| id == *other));
                assert_eq!(*rows, expected, "seed {seed}: {event:?}");
            }
        }
        for version in FIRST..=latest {
            house.run(&format!("SET tamis.as_of={version}"));
            let Tables { t, c } = &versions[version as usize];
            assert_eq!(read(&mut house, "t", None).unwrap(), *t, "seed {seed}, version {version}");
            assert_eq!(read(&mut house, "c", None).unwrap(), *c, "seed {seed}, version {version}");
        }

        // With the past gone, nothing is left but what the tables and their indexes have.
        house.run("SET tamis.as_of=latest; PURGE TABLE t; CHECK TABLE c; DROP TABLE c; PURGE TABLE c; CHECK TABLE t; DROP TABLE t PURGE");
        assert_eq!(files_in(&house.path().join("_store/data")), Vec::<String>::new());
    }
    assert!(conflicts > 0, "nothing raced");
}

//! Random statements from several sessions at once, checked against a model.
//!
//! Each write adds its own number to the end of a row's list. So the last list gives the order in
//! which the writes took effect, and every list that was read must be a beginning of it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rand::prelude::*;
use tamis::{Error, ErrorKind};

use crate::house::{House, threads};

const ROWS: usize = 3;

enum Did {
    Added { row: usize, number: usize },
    Appended(usize),
    Read { row: usize, list: String },
    Nothing,
}

/// `span` is when it began and ended, on a counter that all sessions share.
struct Event {
    span: (usize, usize),
    did: Did,
}

fn one_statement(house: &mut House, random: &mut StdRng, number: usize) -> Result<Did, Error> {
    let row = random.random_range(0..ROWS);
    let added = Did::Added { row, number };
    let longer = format!("concat(list, ' {number}')");
    let (sql, did) = match random.random_range(0..12) {
        0 | 1 => (format!("UPDATE t SET list = {longer} WHERE id = {row}"), added),
        2 | 3 => (
            format!(
                "MERGE INTO t USING (SELECT {row} AS k) s ON id = k WHEN MATCHED THEN UPDATE SET list = {longer}"
            ),
            added,
        ),
        4 => (
            format!(
                "INSERT OVERWRITE TABLE t PARTITION (p = {0}) (id, list) SELECT id, if(id = {row}, {longer}, list) FROM t WHERE p = {0}",
                row % 2
            ),
            added,
        ),
        5 | 6 => (
            format!("INSERT INTO t (id, list, p) VALUES ({number}, '', {})", row % 2),
            Did::Appended(number),
        ),
        7 => ("ALTER TABLE t COMPACT".into(), Did::Nothing),
        8 => {
            let changes = [
                format!("ALTER TABLE t ADD COLUMNS (c{number} INT)"),
                format!("ALTER TABLE t CLUSTERED BY (id) INTO {} BUCKETS", row + 1),
                "CREATE INDEX IF NOT EXISTS i ON t (id)".into(),
                "DROP INDEX IF EXISTS i ON t".into(),
            ];
            (changes.choose(random).unwrap().clone(), Did::Nothing)
        }
        _ => {
            let rows = house.attempt(&format!("SELECT list FROM t WHERE id = {row}"))?;
            assert_eq!(rows.len(), 1);
            return Ok(Did::Read { row, list: rows[0][0].clone() });
        }
    };
    house.attempt(&sql).map(|_| did)
}

#[test]
fn racing_statements_take_effect_in_one_order_or_fail_with_a_conflict() {
    let conflicts = AtomicUsize::new(0);
    for seed in 0..3 {
        let mut house = House::new();
        let clock = AtomicUsize::new(ROWS);
        house.run(&format!(
            "CREATE TABLE t (id INT, list STRING) PARTITIONED BY (p INT) CLUSTERED BY (id) INTO 2 BUCKETS;
             INSERT INTO t SELECT value, '', value % 2 FROM range({ROWS})"
        ));
        let session = |mut racer: House, mut random: StdRng| {
            let event = |_| {
                let began = clock.fetch_add(1, SeqCst);
                let did = one_statement(&mut racer, &mut random, began).unwrap_or_else(|error| {
                    assert!(
                        error.kind() == ErrorKind::Conflict && error.to_string().contains("again"),
                        "{error}"
                    );
                    conflicts.fetch_add(1, SeqCst);
                    Did::Nothing
                });
                Event { span: (began, clock.fetch_add(1, SeqCst)), did }
            };
            (0..30).map(event).collect::<Vec<_>>()
        };
        let history: Vec<_> = std::thread::scope(|scope| {
            let running = [0, 1, 2, 3].map(|nth| {
                let racer = house.again(threads(1));
                let random = StdRng::seed_from_u64(4 * seed + nth);
                scope.spawn(move || session(racer, random))
            });
            running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });

        let mut appended: Vec<_> = history
            .iter()
            .filter_map(
                |event| if let Did::Appended(number) = event.did { Some(number) } else { None },
            )
            .collect();
        appended.sort_unstable();
        let found = house.run(&format!("SELECT id FROM t WHERE id >= {ROWS} ORDER BY id"));
        assert_eq!(found, Vec::from_iter(appended.iter().map(usize::to_string)), "seed {seed}");
        for row in 0..ROWS {
            check_row(
                row,
                &house.run(&format!("SELECT list FROM t WHERE id = {row}"))[0],
                &history,
            );
        }
        house.run("CHECK TABLE t");
    }
    assert!(conflicts.into_inner() > 0, "nothing raced");
}

fn check_row(row: usize, last: &str, history: &[Event]) {
    let numbers = |list: &str| {
        list.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<usize>>()
    };
    let order = numbers(last);
    let mut acknowledged = BTreeSet::new();
    let mut placed = Vec::new();
    for Event { span, did } in history {
        // The n-th write is at 2n + 1, and a read that saw n writes at 2n.
        match did {
            Did::Added { row: added_row, number } if *added_row == row => {
                acknowledged.insert(*number);
                placed.push((
                    span,
                    2 * order
                        .iter()
                        .position(|appended| appended == number)
                        .expect("a write was lost")
                        + 1,
                ));
            }
            Did::Read { row: read_row, list } if *read_row == row => {
                assert!(
                    order.starts_with(&numbers(list)),
                    "'{list}' was read, and '{last}' is left"
                );
                placed.push((span, 2 * numbers(list).len()));
            }
            _ => {}
        }
    }
    assert_eq!(order.len(), acknowledged.len(), "a write that failed is in '{last}'");
    for ((_, ended), earlier) in &placed {
        assert!(
            placed.iter().all(|((began, _), later)| began < ended || earlier <= later),
            "time ran backwards in '{last}'"
        );
    }
}

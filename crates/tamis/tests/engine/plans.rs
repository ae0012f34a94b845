//! Snapshots of EXPLAIN, so that a change to any plan shows in review.
//!
//! Each `plans/NAME.sql` runs after `plans/tables.sql`, and prints `plans/NAME.expected.txt`.
//! `TAMIS_REWRITE=1` writes those files again.

use std::fs;

use crate::house::{House, data, threads};

#[test]
fn plans_are_as_reviewed() {
    let mut options = threads(2);
    // The choice of a join depends on the limit, and by default that depends on the machine.
    options.memory_limit = Some(1 << 30);
    let mut loaded = House::with(options.clone());
    loaded.run(&fs::read_to_string(data("plans/tables.sql")).unwrap());

    for name in ["filters", "joins", "queries", "writes"] {
        let mut house = loaded.again(options.clone());
        let script = fs::read_to_string(data(&format!("plans/{name}.sql"))).unwrap();
        let mut printed = String::new();
        for statement in tamis::split(&script) {
            printed += &format!("> {}\n", statement.text());
            for line in house.run(statement.text()) {
                printed += &format!("{line}\n");
            }
            printed += "\n";
        }
        let snapshot = data(&format!("plans/{name}.expected.txt"));
        if std::env::var_os("TAMIS_REWRITE").is_some() {
            fs::write(&snapshot, &printed).unwrap();
        }
        let expected = fs::read_to_string(&snapshot).unwrap();
        for (line, expected_line) in printed.lines().zip(expected.lines()) {
            assert_eq!(line, expected_line, "{snapshot:?}");
        }
        assert_eq!(printed.len(), expected.len(), "{snapshot:?}");
    }
}

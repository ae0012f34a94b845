//! Queries whose text is small, but which would be vast if each step copied the last. Each runs, or
//! is refused by a stated limit. One that doubled at every step would never end.

use crate::house::{House, threads};

fn house() -> House {
    let mut house = House::with(threads(2));
    house.run("CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2)");
    house
}

/// `WITH s0 AS (SELECT x FROM t), s1 AS (...), ...`, where `step` is given the last CTE's name.
fn chain(length: usize, step: impl Fn(&str) -> String) -> String {
    let steps = (1..=length)
        .map(|position| format!(", s{position} AS ({})", step(&format!("s{}", position - 1))));
    let steps: String = steps.collect();
    format!("WITH s0 AS (SELECT x FROM t){steps} SELECT x FROM s{length} WHERE x > 0 ORDER BY x")
}

#[test]
fn no_nested_call_copies_its_argument() {
    let mut house = house();
    let calls = [
        "nvl(@, 0) + 1",
        "nullif(@, 0) + 1",
        "greatest(@, 0) + 1",
        "decode(@, 1, 41, 2, 42, 41, 41, 42)",
        "CASE @ WHEN 1 THEN 41 WHEN 41 THEN 41 ELSE 42 END",
        "if(@ BETWEEN 1 AND 1 OR x = 1, 41, 42)",
    ];
    for call in calls {
        let nested = (0..40).fold("x".to_string(), |inner, _| call.replace('@', &inner));
        assert_eq!(
            house.run(&format!("SELECT {nested} FROM t ORDER BY x")),
            ["41", "42"],
            "{call}"
        );
    }
}

#[test]
fn no_step_of_a_chain_copies_the_last() {
    let step =
        |last: &str| format!("SELECT CASE WHEN x > 0 THEN x + 1 ELSE x END AS x FROM {last}");
    assert_eq!(house().run(&chain(60, step)), ["61", "62"]);
}

/// More operators than a task may poll before it must yield.
#[test]
fn a_long_chain_of_joins_ends() {
    let joins: String =
        (1..200).map(|position| format!(" JOIN t t{position} ON t{position}.x = t0.x")).collect();
    assert_eq!(house().run(&format!("SELECT t199.x FROM t t0{joins} ORDER BY 1")), ["1", "2"]);
}

#[test]
fn limits_count_what_a_query_expands_to() {
    let mut house = house();
    let twice = |last: &str| format!("SELECT x FROM {last} UNION ALL SELECT x FROM {last}");
    assert!(house.refusal(&chain(30, twice)).contains("over 4096 tables and subqueries"));

    house.run("CREATE VIEW v0 AS SELECT x FROM t");
    let view = |position: usize| {
        format!("CREATE VIEW v{position} AS {}", twice(&format!("v{}", position - 1)))
    };
    let views: Vec<_> = (1..30).map(view).collect();
    assert!(house.refusal(&views.join(";")).contains("over 4096 tables and subqueries"));

    let keys: Vec<_> = (0..13).map(|position| format!("x + {position}")).collect();
    let cube = format!("SELECT count(*) FROM t GROUP BY CUBE ({})", keys.join(", "));
    assert!(house.refusal(&cube).contains("over 4096 grouping sets"));
}

#[test]
fn a_plan_shows_shared_rows_once() {
    let value =
        |position: usize| format!("(SELECT max(x) FROM t WHERE x < outer_rows.x + {position})");
    let values: Vec<_> = (0..16).map(value).collect();
    let plan = house().run(&format!("EXPLAIN SELECT {} FROM t outer_rows", values.join(", ")));
    assert!(plan.len() < 1000, "{} lines", plan.len());
}

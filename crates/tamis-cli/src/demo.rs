//! `tamis demo`: the billing lookup as a map join and with a filter, measured side by side.

use std::io::{self, Write};
use std::path::Path;

use comfy_table::CellAlignment;
use indicatif::{DecimalBytes, HumanCount};
use tamis::{JobLog, Options, Session};

use crate::output::{new_table, say};
use crate::progress::Bar;
use crate::stop::Stop;
use crate::summary::duration;

/// Each way is run this often, and its fastest run is shown.
const RUNS: usize = 3;

/// The sorted rows and the log of one run of a script.
struct MeasuredRun {
    rows: Vec<Vec<Option<String>>>,
    job: JobLog,
}

fn lookup(hint: &str, table: &str) -> String {
    format!(
        "SELECT /*+ {hint} */ t2.*\n\
         FROM (SELECT id FROM small_index_table WHERE dt = '20240818') t1\n\
         JOIN (SELECT * FROM {table} WHERE dt = '20240818') t2 ON t1.id = t2.id"
    )
}

pub fn run(rows: u64, options: Options) -> Result<(), Stop> {
    let folder = tempfile::Builder::new().prefix("tamis-demo-").tempdir();
    let folder =
        folder.map_err(|cause| Stop::Failed(format!("cannot make a temporary folder: {cause}")))?;
    let mut session = Session::open(folder.path(), options)?;
    say(&format!(
        "Making a billing history of {} trades in {} ...",
        HumanCount(rows),
        folder.path().display()
    ));
    session.define("rows", &rows.to_string());
    execute(&mut session, include_str!("demo.sql"))?;

    let filtered = fastest(&mut session, &lookup("dynamicfilter(t1, t2)", "large_his_table"))?;
    session.set("odps.optimizer.enable.dynamic.filter", "false")?;
    let plain = fastest(&mut session, &lookup("mapjoin(t1)", "plain_his_table"))?;
    if plain.rows != filtered.rows {
        return Err(Stop::Failed(
            "the two ways gave different rows, which is a fault in Tamis".into(),
        ));
    }
    Ok(report(&plain.job, &filtered.job, &folder.keep())?)
}

fn execute(session: &mut Session, script: &str) -> Result<MeasuredRun, Stop> {
    let mut rows = Vec::new();
    for statement in tamis::split(script) {
        let _bar = Bar::start(session.watcher());
        rows = session.execute(&statement)?.into_text()?;
    }
    rows.sort();
    let job = JobLog::clone(&session.last_job().unwrap_or_default());
    Ok(MeasuredRun { rows, job })
}

fn fastest(session: &mut Session, sql: &str) -> Result<MeasuredRun, Stop> {
    let mut best = execute(session, sql)?;
    for _ in 1..RUNS {
        best = std::cmp::min_by_key(best, execute(session, sql)?, |run| run.job.wall_ms);
    }
    Ok(best)
}

fn report(plain: &JobLog, filtered: &JobLog, warehouse: &Path) -> io::Result<()> {
    let bytes = |job: &JobLog| job.scans.iter().map(|scan| scan.bytes.read).sum();
    let size = |bytes| DecimalBytes(bytes).to_string();
    let measures = [
        ("time", plain.wall_ms, filtered.wall_ms, duration as fn(u64) -> String),
        ("CPU", plain.cpu_ms, filtered.cpu_ms, duration),
        ("bytes read", bytes(plain), bytes(filtered), size),
    ];
    let mut table = new_table();
    table.set_header(["", "map join", "dynamic filter", "saved"]);
    for (name, before, after, show) in measures {
        let saved = 100.0 * (1.0 - after as f64 / before.max(1) as f64);
        table.add_row([name.into(), show(before), show(after), format!("{saved:.1}%")]);
    }
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));

    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', "'\\''"));
    let program = quoted(&std::env::current_exe()?);
    let warehouse = quoted(warehouse);
    let sql = lookup("dynamicfilter(t1, t2)", "large_his_table");
    writeln!(
        io::stdout(),
        "\n{sql};\n\n\
         Both ways found the same {} rows. Each figure is from the fastest of {RUNS} runs.\n\
         The map join reads an unclustered copy of the history, with filters off.\n\n\
         {table}\n\n\
         To go on, open a shell on this warehouse:\n\n    {program} -w {warehouse}\n\n\
         and try:\n\n\
         \x20   EXPLAIN ANALYZE SELECT sum(h.amount)\n\
         \x20     FROM small_index_table s JOIN large_his_table h ON s.id = h.id;\n\
         \x20   SELECT * FROM large_his_table WHERE id = (SELECT min(id) FROM small_index_table);\n\
         \x20   DESCRIBE large_his_table;\n\n\
         To remove it: rm -r {warehouse}",
        HumanCount(filtered.rows)
    )
}

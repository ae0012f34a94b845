//! A job log as one page of HTML, which has no script and fetches nothing.
//!
//! A log is read as plain JSON, so that one from any version of Tamis will do. All of its text goes
//! through [`Text`].

mod graph;
mod scans;

use std::fmt::{self, Write};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use indicatif::{DecimalBytes, HumanCount};
use serde_json::Value;

use crate::stop::Stop;
use crate::summary::duration;

/// The rest of a long log is only counted.
const MAX_STATEMENTS: usize = 200;
const LONGEST_SQL: usize = 20_000;
/// A report is known by it.
const TITLE: &str = "<title>Tamis job report</title>";

/// Text that is escaped when displayed, for an HTML or SVG element or a quoted attribute.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            '\n' | '\t' => f.write_char(character),
            _ if character.is_control() => write!(f, "{}", character.escape_default()),
            _ => f.write_char(character),
        })
    }
}

fn text(value: &Value) -> Text<'_> {
    Text(value.as_str().unwrap_or_default())
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn sum<'a>(values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().map(number).fold(0, u64::saturating_add)
}

fn cut(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or_else(|| text.into(), |(position, _)| format!("{}…", &text[..position]))
}

fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}

fn bar(share: f64) -> String {
    format!(r#"<span class="bar"><span style="width:{share:.2}%"></span></span>"#)
}

fn bytes_read(job: &Value) -> u64 {
    sum(list(&job["scans"]).iter().map(|scan| &scan["bytes"]["read"]))
}

/// `tamis report`.
pub fn run(log: &Path, page: &Path) -> Result<(), Stop> {
    let failed = |why: String| Stop::Failed(format!("cannot read {}: {why}", log.display()));
    let bytes = std::fs::read(log).map_err(|cause| failed(cause.to_string()))?;
    let lines = encoding_rs::UTF_8.decode(&bytes).0;
    let mut jobs = Vec::new();
    for (position, line) in lines.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let job = serde_json::from_str::<Value>(line).ok().filter(|job| job["sql"].is_string());
        let wrong = || failed(format!("line {} is not one that --job-log writes", position + 1));
        jobs.push(job.ok_or_else(wrong)?);
    }
    if page.canonicalize().is_ok_and(|page| log.canonicalize().is_ok_and(|log| log == page)) {
        return Err(Stop::WrongFlag(
            "the report would replace its own log; choose another -o".into(),
        ));
    }
    write(&jobs, page)
}

/// Whether `page` is a file with something in it that is no report.
fn is_another_file(page: &Path) -> io::Result<bool> {
    if !page.is_file() {
        return Ok(false);
    }
    let mut head = Vec::new();
    File::open(page)?.take(1024).read_to_end(&mut head)?;
    Ok(!head.is_empty() && !String::from_utf8_lossy(&head).contains(TITLE))
}

/// Replaces only an earlier report.
pub fn write(jobs: &[Value], page: &Path) -> Result<(), Stop> {
    let cannot = |cause| Stop::Failed(format!("cannot write {}: {cause}", page.display()));
    if is_another_file(page).map_err(cannot)? {
        return Err(Stop::WrongFlag(format!(
            "{} exists, and is no report; choose another path",
            page.display()
        )));
    }
    let mut html = String::new();
    // Writing to a string cannot fail.
    let _ = whole(jobs, &mut html);
    std::fs::write(page, html).map_err(cannot)
}

fn whole(jobs: &[Value], out: &mut String) -> fmt::Result {
    let total = |name: &str| sum(jobs.iter().map(|job| &job[name]));
    let failed = jobs.iter().filter(|job| job["error"].is_string()).count();
    write!(
        out,
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{TITLE}<style>{}</style><main><h1>Job report</h1>
<p class="figures"><span><b>{}</b> run</span><span><b>{failed}</b> failed</span>
<span><b>{}</b> elapsed</span><span><b>{}</b> of CPU</span><span><b>{}</b> read</span></p>"#,
        include_str!("style.css"),
        HumanCount(jobs.len() as u64),
        duration(total("wall_ms")),
        duration(total("cpu_ms")),
        DecimalBytes(jobs.iter().map(bytes_read).fold(0, u64::saturating_add)),
    )?;
    let mut shown: Vec<_> = (1..).zip(jobs).collect();
    shown.sort_by_key(|(_, job)| {
        std::cmp::Reverse((job["error"].is_string(), number(&job["wall_ms"])))
    });
    shown.truncate(MAX_STATEMENTS);
    out.push_str("<h2>Statements, by cost</h2><table><tr><th>#<th>Statement<th>Time<th><th>CPU<th>Read<th>Rows");
    let longest = jobs.iter().map(|job| number(&job["wall_ms"])).max().unwrap_or(0);
    for (place, job) in &shown {
        let sql: Vec<_> = text(&job["sql"]).0.split_whitespace().take(50).collect();
        let has_advice =
            list(&job["scans"]).iter().any(|scan| scan["advice"]["statement"].is_string());
        let flag = match (job["error"].is_string(), has_advice) {
            (true, _) => r#"<span class="flag error">failed</span> "#,
            (_, true) => r#"<span class="flag advice">could skip more</span> "#,
            _ => "",
        };
        write!(
            out,
            r##"<tr><td>{place}<td class="sql">{flag}<a href="#s{place}">{}</a><td>{}<td>{}<td>{}<td>{}<td>{}"##,
            Text(&cut(&sql.join(" "), 120)),
            duration(number(&job["wall_ms"])),
            bar(percent(number(&job["wall_ms"]), longest)),
            duration(number(&job["cpu_ms"])),
            DecimalBytes(bytes_read(job)),
            HumanCount(number(&job["rows"])),
        )?;
    }
    out.push_str("</table>");
    if jobs.len() > shown.len() {
        write!(out, "<p>{} cheaper statements are not shown.</p>", jobs.len() - shown.len())?;
    }
    shown.into_iter().try_for_each(|(place, job)| statement(place, job, out))?;
    out.write_str("</main></html>\n")
}

fn statement(place: usize, job: &Value, out: &mut String) -> fmt::Result {
    let time = duration(number(&job["wall_ms"]));
    let rows = HumanCount(number(&job["rows"]));
    write!(
        out,
        r#"<section id="s{place}"><h2>Statement {place} <small>{time}, {rows} rows</small></h2>"#
    )?;
    write!(out, "<pre>{}</pre>", Text(&cut(text(&job["sql"]).0, LONGEST_SQL)))?;
    if job["started"].is_string() {
        write!(
            out,
            "<p>Started at {} by <code>{}</code>.",
            text(&job["started"]),
            text(&job["user"])
        )?;
        for (verb, field) in [("Read", "read_version"), ("Committed", "committed_version")] {
            job[field]
                .as_i64()
                .map_or(Ok(()), |version| write!(out, " {verb} version {version}."))?;
        }
        out.push_str("</p>");
    }
    if job["error"].is_string() {
        write!(out, r#"<p class="note error">{}</p>"#, text(&job["error"]))?;
    }
    for warning in list(&job["warnings"]) {
        write!(out, r#"<p class="note advice">{}</p>"#, text(warning))?;
    }
    for filter in list(&job["filters"]) {
        let producer = text(&filter["producer"]);
        let consumer = text(&filter["consumer"]);
        let keys = HumanCount(number(&filter["keys"]));
        let kind = text(&filter["kind"]);
        write!(out, "<p>Filter from <code>{producer}</code> to <code>{consumer}</code>: ")?;
        if filter["applied"] == true {
            write!(out, "{keys} keys, of kind <code>{kind}</code>.</p>")?
        } else {
            write!(out, "declined, because {}.</p>", text(&filter["reason"]))?
        }
    }
    for written in list(&job["writes"]) {
        let files = HumanCount(number(&written["files"]));
        let bytes = DecimalBytes(number(&written["bytes"]));
        write!(
            out,
            "<p>Wrote {files} files, {bytes}, to <code>{}</code>.</p>",
            text(&written["table"])
        )?;
    }
    for worker in list(&job["workers"]) {
        let tasks = number(&worker["tasks"]);
        let bytes = DecimalBytes(number(&worker["bytes_read"]));
        write!(
            out,
            "<p>Worker <code>{}</code> ran {tasks} tasks, and read {bytes}.</p>",
            text(&worker["address"])
        )?;
    }
    out.push_str(r#"<div class="work"><div class="scans">"#);
    list(&job["scans"]).iter().try_for_each(|scan| scans::card(scan, out))?;
    out.push_str("</div>");
    graph::draw(list(&job["plan"]), place, out)?;
    out.write_str("</div></section>")
}

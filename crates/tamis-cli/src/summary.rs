//! A job log in brief.

use indicatif::{DecimalBytes, HumanCount};
use tamis::{JobLog, ScanLog};

/// One line on the rows, the time, the largest scan and the filters. `None` if it did none of that.
pub fn of(job: &JobLog) -> Option<String> {
    let scan = job.scans.iter().max_by_key(|scan| scan.bytes.total);
    let mut line =
        format!("{} {}", HumanCount(job.rows), if job.rows == 1 { "row" } else { "rows" });
    let writes =
        job.writes.iter().map(|write| format!("{} ({})", write.table, DecimalBytes(write.bytes)));
    if !job.writes.is_empty() {
        line += &format!(" written to {}", writes.collect::<Vec<_>>().join(", "));
    } else if job.rows == 0 && scan.is_none() {
        return None;
    }
    line += &format!(" in {}", duration(job.wall_ms));
    if let Some(scan) = scan {
        line += &format!("; {}", reading(scan));
    }
    for filter in job.filters.iter().filter(|filter| filter.kind.is_some()) {
        let operator = &filter.operator;
        let keys = HumanCount(filter.keys);
        line +=
            &format!("; {operator}: {keys} keys from {} to {}", filter.producer, filter.consumer);
    }
    Some(line)
}

fn reading(scan: &ScanLog) -> String {
    let read = DecimalBytes(scan.bytes.read);
    let total = DecimalBytes(scan.bytes.total);
    let shares = [
        ("partitions", Some(scan.partitions)),
        ("buckets", Some(scan.buckets)),
        ("pages", scan.pages),
    ];
    let shares = shares.into_iter().filter_map(|(name, share)| {
        let share = share.filter(|share| share.total > 1)?;
        Some(format!(", {}/{} {name}", HumanCount(share.read), HumanCount(share.total)))
    });
    format!("{}: read {read} of {total}{}", scan.table, shares.collect::<String>())
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.2} s", milliseconds as f64 / 1000.0),
    }
}

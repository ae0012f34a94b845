//! What one scan read, how even its buckets are, and what would have let it read less.

use std::fmt::{self, Write};

use indicatif::{DecimalBytes, HumanCount};
use serde_json::Value;

use super::{bar, list, number, percent, sum, text};

pub fn card(scan: &Value, out: &mut String) -> fmt::Result {
    write!(
        out,
        r#"<div class="scan"><h3>Scan of <code>{}</code></h3><table>"#,
        text(&scan["table"])
    )?;
    for name in ["partitions", "buckets", "files", "pages", "rows", "bytes"] {
        let read = number(&scan[name]["read"]);
        let total = number(&scan[name]["total"]);
        let shown = |count| match name {
            "bytes" => DecimalBytes(count).to_string(),
            _ => HumanCount(count).to_string(),
        };
        if total > 0 {
            let share = percent(read, total);
            let read = shown(read);
            let total = shown(total);
            write!(out, "<tr><th>{name}<td>{}<td>{read} of {total}<td>{share:.1}%", bar(share))?;
        }
    }
    out.push_str("</table>");
    for index in list(&scan["indexes"]).iter().filter(|index| index["applied"] == true) {
        let files = HumanCount(number(&index["files_ruled_out"]));
        let did =
            if index["gave_rows"] == true { "gave the rows, in place of" } else { "ruled out" };
        write!(out, "<p>Index <code>{}</code> {did} {files} files.</p>", text(&index["name"]))?;
    }
    skew(list(&scan["bucket_bytes"]), out)?;
    let advice = &scan["advice"];
    if advice.is_object() {
        write!(
            out,
            r#"<div class="note advice"><b>It read much.</b> {}"#,
            text(&advice["reason"])
        )?;
        if advice["statement"].is_string() {
            write!(out, " This would help:<pre>{};</pre>", text(&advice["statement"]))?;
        }
        out.push_str("</div>");
    }
    out.write_str("</div>")
}

fn skew(buckets: &[Value], out: &mut String) -> fmt::Result {
    let read = buckets.iter().filter(|bucket| number(bucket) > 0).count();
    let Some(largest) = buckets.iter().map(number).max().filter(|_| read > 1) else {
        return Ok(());
    };
    let times = largest as f64 * read as f64 / sum(buckets) as f64;
    write!(
        out,
        r#"<p>Of the buckets left to read, the largest is {times:.2} times the mean.</p><div class="skew">"#
    )?;
    for (bucket, bytes) in buckets.iter().map(number).enumerate() {
        let height = percent(bytes, largest);
        let bytes = DecimalBytes(bytes);
        write!(
            out,
            r#"<span style="height:{height:.1}%" title="bucket {bucket}: {bytes}"></span>"#
        )?;
    }
    out.write_str("</div>")
}

//! Shows where in its script a statement is wrong.

use tamis::{Error, Statement};
use unicode_width::UnicodeWidthStr;

use crate::output::visible;

/// A longer line is shown only around the place.
const CHARACTERS_EACH_SIDE: usize = 60;

/// `script:line:column: message`, and under it the line, with a caret at the place.
pub fn explain(error: &Error, statement: &Statement, script: Option<&str>) -> String {
    let Some(place) = error.place() else {
        let start = script.map(|name| format!("{name}:{}: ", statement.line()));
        return format!("{}{error}", start.unwrap_or_default());
    };
    let start = script.map(|name| format!("{name}:{}:{}: ", place.line, place.column));
    let skipped = place.before.chars().count().saturating_sub(CHARACTERS_EACH_SIDE);
    let before: String = place.before.chars().skip(skipped).collect();
    let after: String = place.after.chars().take(CHARACTERS_EACH_SIDE).collect();
    let cut = |is_cut| if is_cut { "..." } else { "" };
    let shown = |text: &str| visible(&text.replace('\t', " ")).into_owned();
    let before = format!("  line {} | {}{}", place.line, cut(skipped > 0), shown(&before));
    let after = shown(&after) + cut(after.len() < place.after.len());
    format!(
        "{}{error}\n{before}{after}\n{}^",
        start.unwrap_or_default(),
        " ".repeat(before.width())
    )
}

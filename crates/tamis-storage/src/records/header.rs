//! Finds a file's separator and its first row, from its opening lines.

use csv::ByteRecord;
use tamis_model::{Error, Result};

use super::{BYTE_ORDER_MARK, FileOptions, is_blank, reader};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows are looked at.
const SAMPLE_ROWS: usize = 200;

/// What a CSV file's opening lines say about it.
pub(super) struct Preamble {
    pub separator: u8,
    /// The offset of the header, or of the first row if there is no header.
    pub start: u64,
    /// Whether lines above `start` were taken for a title.
    pub has_title: bool,
}

/// The opening rows under one separator.
struct SeparatorTrial {
    separator: u8,
    rows: Vec<ByteRecord>,
    /// The commonest count of fields, and how many rows have it.
    width: usize,
    agreeing: usize,
}

pub(super) fn find(head: &[u8], options: &FileOptions) -> Result<Preamble> {
    let mut body = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let mut separator = options.separator;
    // Excel's way to state the separator.
    if let [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] = body
        && options.skip_lines.is_none()
    {
        separator = separator.or(Some(*stated));
        body = &body[6..];
    }
    for _ in 0..options.skip_lines.unwrap_or(0).min(body.len()) {
        body = &body[memchr::memchr(b'\n', body).map_or(body.len(), |end| end + 1)..];
    }

    let reading = match separator {
        Some(separator) => SeparatorTrial::new(separator, body),
        None => choose(body)?,
    };
    let may_have_title = options.skip_lines.is_none() && !options.no_header;
    let title_lines = if may_have_title { reading.title_lines() } else { 0 };
    let first = reading.rows.get(title_lines).and_then(ByteRecord::position);
    let first = first.ok_or_else(|| Error::invalid("it has no rows, and no header"))?;
    Ok(Preamble {
        separator: reading.separator,
        start: (head.len() - body.len()) as u64 + first.byte(),
        has_title: title_lines > 0,
    })
}

fn choose(body: &[u8]) -> Result<SeparatorTrial> {
    let readings = SEPARATORS.iter().map(|&separator| SeparatorTrial::new(separator, body));
    let mut fitting: Vec<_> = readings.filter(SeparatorTrial::fits).collect();
    fitting.sort_by_key(|reading| reading.agreeing);
    let Some(best) = fitting.pop() else {
        return Ok(SeparatorTrial::new(b',', body));
    };
    match fitting.pop().filter(|next| next.agreeing == best.agreeing) {
        None => Ok(best),
        Some(next) => Err(Error::invalid(format!(
            "its fields could be separated by {:?} or by {:?}; say which with (separator => '...')",
            char::from(next.separator),
            char::from(best.separator)
        ))),
    }
}

impl SeparatorTrial {
    fn new(separator: u8, body: &[u8]) -> Self {
        let records = reader(separator, body).into_byte_records().map_while(Result::ok);
        let rows: Vec<_> = records.filter(|row| !is_blank(row)).take(SAMPLE_ROWS).collect();
        let agreeing = |width| rows.iter().filter(|row| row.len() == width).count();
        let commonest = rows.iter().map(|row| (agreeing(row.len()), row.len())).max();
        let (agreeing, width) = commonest.unwrap_or_default();
        Self { separator, rows, width, agreeing }
    }

    /// A separator fits if it splits most rows alike, and splits the first row too unless that
    /// is a title. Otherwise it is only a character in the values.
    fn fits(&self) -> bool {
        let header = self.rows.get(self.title_lines());
        self.width > 1 && header.is_some_and(|header| header.len() > 1)
    }

    /// A title is one or more rows that fill fewer fields than the table has, above a row that
    /// reads as a header: every field filled, and none of them starting with a digit.
    fn title_lines(&self) -> usize {
        let filled = |row: &ByteRecord| row.iter().filter(|f| !f.trim_ascii().is_empty()).count();
        let is_title =
            |row: &&ByteRecord| row.len() < self.width || (self.width > 1 && filled(row) == 1);
        let is_name = |field: &[u8]| {
            let first = field.trim_ascii().first();
            first.is_some_and(|byte| !byte.is_ascii_digit() && *byte != b'-')
        };
        let titles = self.rows.iter().take_while(is_title).count();
        match self.rows.get(titles) {
            Some(row) if row.len() == self.width && row.iter().all(is_name) => titles,
            _ => 0,
        }
    }
}

//! Finds a file's separator and its first row, from its opening lines.

use csv::{ByteRecord, StringRecord};
use tamis_model::{Error, Result};

use super::infer_type::ColumnProfile;
use super::{BYTE_ORDER_MARK, FileFormat, FileOptions, ValueKind, is_blank, reader};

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
    let mut separator =
        options.separator.or((options.format == FileFormat::Workbook).then_some(b','));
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
        Some(separator) => SeparatorTrial::new(separator, body, options),
        None => choose(body, options)?,
    };
    let may_have_title = options.skip_lines.is_none() && !options.no_header;
    let title_lines = if may_have_title { reading.title_lines() } else { 0 };
    if reading.has_table_above(title_lines) {
        return Err(Error::invalid(
            "it has two tables of different widths, one below the other; save each as a file, or give \
         (skip_lines => n) and (footer_lines => n) to read one",
        ));
    }
    let first = reading.rows.get(title_lines).and_then(ByteRecord::position);
    let first = first.ok_or_else(|| Error::invalid("it has no rows, and no header"))?;
    // A title may have been put above a file that had a mark.
    let mut table = &body[first.byte() as usize..];
    while let Some(rest) =
        [BYTE_ORDER_MARK, b"\r", b"\n"].iter().find_map(|lead| table.strip_prefix(*lead))
    {
        table = rest;
    }
    Ok(Preamble {
        separator: reading.separator,
        start: (head.len() - table.len()) as u64,
        has_title: title_lines > 0,
    })
}

fn choose(body: &[u8], options: &FileOptions) -> Result<SeparatorTrial> {
    let readings =
        SEPARATORS.iter().map(|&separator| SeparatorTrial::new(separator, body, options));
    let mut fitting: Vec<_> = readings.filter(SeparatorTrial::fits).collect();
    fitting.sort_by_key(|reading| reading.agreeing);
    let Some(best) = fitting.pop() else {
        return Ok(SeparatorTrial::new(b',', body, options));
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
    fn new(separator: u8, body: &[u8], options: &FileOptions) -> Self {
        let records = reader(separator, options, body).into_byte_records().map_while(Result::ok);
        let rows: Vec<_> = records.filter(|row| !is_blank(row)).take(SAMPLE_ROWS).collect();
        // A short file may have more lines of comment than rows.
        let is_like = |row: &&ByteRecord, width| {
            row.len() == width && !(width == 1 && row[0].starts_with(b"#"))
        };
        let agreeing = |width| rows.iter().filter(|row| is_like(row, width)).count();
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

    /// Whether the rows above `header` hold a header and rows of their own, and so are no title.
    fn has_table_above(&self, header: usize) -> bool {
        let filled = |row: &ByteRecord| row.iter().filter(|field| !field.is_empty()).count();
        let is_wordy = |row: &ByteRecord| {
            !row.iter().any(|field| field.first().is_some_and(u8::is_ascii_digit))
        };
        self.rows[..header].windows(2).any(|pair| {
            let is_shared = |name: &&[u8]| self.rows[header].iter().any(|other| other == *name);
            let is_header = is_wordy(&pair[0])
                && (filled(&pair[0]) > 2 || pair[0].iter().filter(is_shared).count() > 1);
            is_header
                && filled(&pair[1]) > 1
                && pair[0].len() == pair[1].len()
                && !is_wordy(&pair[1])
        })
    }

    /// A title is one or more rows that fill fewer fields than the table has, above a row that
    /// reads as a header: every field filled, and none of them starting with a digit.
    fn title_lines(&self) -> usize {
        let filled = |row: &ByteRecord| row.iter().filter(|f| !f.trim_ascii().is_empty()).count();
        // A spreadsheet pads a title's row with empty fields.
        let is_padded = |row: &ByteRecord| row.iter().skip(self.width / 2).all(<[u8]>::is_empty);
        let is_title = |row: &&ByteRecord| {
            row.len() < self.width || (self.width > 1 && (filled(row) == 1 || is_padded(row)))
        };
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

/// Whether a first row is like the rows below it, of which `sample` has the first few.
pub(super) fn looks_like_data(
    first_row: &[String],
    columns: &[ColumnProfile],
    sample: &[StringRecord],
    options: &FileOptions,
) -> bool {
    let is_typed = |kind: ValueKind| !matches!(kind, ValueKind::Text | ValueKind::Unknown);
    let mut has_like_field = false;
    for (position, (field, column)) in first_row.iter().zip(columns).enumerate() {
        let mut alone = ColumnProfile::default();
        alone.add(field, &(0..0), options);
        let below =
            sample.iter().filter_map(|row| row.get(position)).filter(|value| !value.is_empty());
        if field.trim().is_empty() {
            continue;
        } else if is_typed(column.kind())
            && !is_typed(alone.kind())
            && !is_like_ids(field, below.clone())
        {
            // A word over numbers or dates is a name.
            return false;
        }
        has_like_field |= (is_typed(alone.kind())
            && (column.kind() != ValueKind::Text || sample.is_empty()))
            || is_like_ids(field, below);
    }
    has_like_field
}

/// Whether it differs from all of `others` only in its digits, or has several and is just as long.
fn is_like_ids<'a>(field: &str, others: impl Iterator<Item = &'a str> + Clone) -> bool {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let all = |is_like: &dyn Fn(&str) -> bool| {
        others.clone().all(|other| digits(other) > 0 && is_like(other))
    };
    digits(field) > 0
        && others.clone().next().is_some()
        && (all(&|other| letters(other) == letters(field))
            || (digits(field) >= 3 && all(&|other| other.len() == field.len())))
}

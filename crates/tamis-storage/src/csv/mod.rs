//! CSV and TSV files, read in place.
//!
//! A file is read twice. The survey finds its header, checks every row, chooses each column's
//! type from all of its values, and notes where stretches of rows begin. The scan then reads
//! stretches on any number of threads. A type is never guessed from a sample, because the row
//! that breaks the guess is the one that matters.

mod header;
mod infer;
mod read;
mod survey;

pub use infer::ValueKind;
pub(crate) use read::read;
pub use survey::CsvFile;

#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// `None` takes whichever of comma, semicolon, tab and `|` fits the file.
    pub separator: Option<u8>,
    pub no_header: bool,
    /// Lines to pass over at the top. `None` passes over a title, if there plainly is one.
    pub skip_lines: Option<usize>,
    /// Text that means NULL, besides an empty field.
    pub null_text: Option<String>,
}

fn reader<R: std::io::Read>(separator: u8, bytes: R) -> csv::Reader<R> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder.buffer_capacity(1 << 16).from_reader(bytes)
}

/// Spreadsheets save an empty row as a row of separators.
fn is_blank(record: &csv::ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

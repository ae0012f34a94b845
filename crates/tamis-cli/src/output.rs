//! Prints results.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use comfy_table::{Cell, CellAlignment, ContentArrangement, Table, presets};
use tamis::Rows;
use tamis::arrow::array::{Array, RecordBatch, StructArray};
use tamis::arrow::datatypes::Schema;
use tamis::arrow::error::ArrowError;
use tamis::arrow::ipc::writer::StreamWriter;
use unicode_width::UnicodeWidthStr;

use crate::stop::Stop;

/// A table is laid out whole, so on a terminal it stops here.
const TERMINAL_ROWS: usize = 200;

/// A value of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// A line for each column of each row
    Vertical,
    /// As `hive -e` prints: no header, and NULL
    Tsv,
    /// With a header. NULL is an empty field, and the empty string is ""
    Csv,
    /// An array of objects
    Json,
    /// An object on each line
    Jsonl,
    /// An Arrow IPC stream
    Arrow,
    /// For a plan or a statement, whose indentation a table would spoil.
    #[value(skip)]
    Lines,
}

/// Prints a line on stderr. Messages quote data, which must not drive the terminal.
pub fn say(text: &str) {
    let lines: Vec<_> = text.lines().map(visible).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect::<String>().into()
}

/// Escapes what would drive a terminal, but for the tabs and line ends that lay text out.
struct Harmless<W>(W, Vec<u8>);

impl<W: Write> Write for Harmless<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.extend(bytes);
        // A character may be written in parts, but never across a line's end.
        if self.1.ends_with(b"\n") {
            for piece in String::from_utf8_lossy(&self.1).split_inclusive(['\n', '\t']) {
                let text = piece.trim_end_matches(['\n', '\t']);
                write!(self.0, "{}{}", visible(text), &piece[text.len()..])?;
            }
            self.1.clear();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn print(
    format: Format,
    schema: &Schema,
    rows: Rows,
    out: &mut impl Write,
) -> Result<(), Stop> {
    if io::stdout().is_terminal() {
        write_rows(format, schema, rows, &mut Harmless(out, Vec::new()))
    } else {
        write_rows(format, schema, rows, out)
    }
}

fn write_rows(
    format: Format,
    schema: &Schema,
    rows: Rows,
    out: &mut impl Write,
) -> Result<(), Stop> {
    match format {
        Format::Table if !is_too_wide(schema) => table(schema, rows, out),
        Format::Table | Format::Vertical => vertical(schema, rows, out),
        Format::Arrow if io::stdout().is_terminal() => {
            Err(Stop::Failed("arrow is not text; send it to a file or a pipe".into()))
        }
        Format::Lines => each_row(rows, |cells| {
            cells.iter().flatten().try_for_each(|line| writeln!(out, "{}", visible(line)))
        }),
        Format::Tsv => each_row(rows, |cells| {
            delimited(cells, b'\t', out, |cell, out| {
                out.write_all(cell.unwrap_or("NULL").as_bytes())
            })
        }),
        Format::Csv => {
            let names: Vec<_> =
                schema.fields().iter().map(|field| Some(field.name().as_str())).collect();
            delimited(&names, b',', out, csv_field)?;
            each_row(rows, |cells| delimited(cells, b',', out, csv_field))
        }
        Format::Jsonl => each_object(rows, |object| writeln!(out, "{object}")),
        Format::Json => {
            let mut before = "[";
            each_object(rows, |object| {
                write!(out, "{}{object}", std::mem::replace(&mut before, ",\n "))
            })?;
            Ok(writeln!(out, "{}]", if before == "[" { "[" } else { "" })?)
        }
        Format::Arrow => {
            let failed = |error| match error {
                ArrowError::IoError(_, cause) => Stop::from(cause),
                other => Stop::Failed(other.to_string()),
            };
            let mut stream = StreamWriter::try_new(out, schema).map_err(failed)?;
            for batch in rows {
                stream.write(&batch?).map_err(failed)?;
            }
            stream.finish().map_err(failed)
        }
    }
}

fn each_row(
    batches: impl Iterator<Item = tamis::Result<RecordBatch>>,
    mut write: impl FnMut(&[Option<&str>]) -> io::Result<()>,
) -> Result<(), Stop> {
    for batch in batches {
        let batch = batch?;
        let columns = batch.columns().iter().map(|column| tamis::to_text(column));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut cells = Vec::with_capacity(columns.len());
        for row in 0..batch.num_rows() {
            cells.clear();
            cells.extend(
                columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))),
            );
            write(&cells)?;
        }
    }
    Ok(())
}

fn delimited<W: Write>(
    cells: &[Option<&str>],
    separator: u8,
    out: &mut W,
    field: impl Fn(Option<&str>, &mut W) -> io::Result<()>,
) -> io::Result<()> {
    for (position, cell) in cells.iter().enumerate() {
        if position > 0 {
            out.write_all(&[separator])?;
        }
        field(*cell, out)?;
    }
    out.write_all(b"\n")
}

/// The csv crate cannot write NULL and the empty string differently.
fn csv_field(cell: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    match cell {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            write!(out, "\"{}\"", text.replace('"', "\"\""))
        }
        _ => out.write_all(cell.unwrap_or_default().as_bytes()),
    }
}

fn each_object(rows: Rows, mut write: impl FnMut(&str) -> io::Result<()>) -> Result<(), Stop> {
    for batch in rows {
        tamis::to_json(&StructArray::from(batch?))?.iter().try_for_each(|object| write(object))?;
    }
    Ok(())
}

pub fn new_table() -> Table {
    let mut table = Table::new();
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_content_arrangement(ContentArrangement::Dynamic);
    table
}

/// Whether the terminal leaves each column under ten characters.
fn is_too_wide(schema: &Schema) -> bool {
    new_table().width().is_some_and(|width| 10 * schema.fields().len() > width.into())
}

/// Gives `each` the rows that there is room for, and says how many more there are.
fn each_shown(
    rows: Rows,
    most: usize,
    each: impl FnMut(&[Option<&str>]) -> io::Result<()>,
) -> Result<usize, Stop> {
    let most = if io::stdout().is_terminal() { most } else { usize::MAX };
    let mut count = 0;
    let shown = rows.map(|batch| {
        let batch = batch?;
        let room = most.saturating_sub(count).min(batch.num_rows());
        count += batch.num_rows();
        Ok(batch.slice(0, room))
    });
    each_row(shown, each)?;
    Ok(count.saturating_sub(most))
}

fn report_hidden_rows(hidden: usize, out: &mut impl Write) -> Result<(), Stop> {
    if hidden > 0 {
        writeln!(out, "{hidden} more rows are not shown; the format tsv prints them all")?;
    }
    Ok(())
}

fn table(schema: &Schema, rows: Rows, out: &mut impl Write) -> Result<(), Stop> {
    let mut table = new_table();
    table.set_header(schema.fields().iter().map(|field| visible(field.name())));
    let hidden = each_shown(rows, TERMINAL_ROWS, |cells| {
        table.add_row(cells.iter().zip(schema.fields()).map(|(cell, field)| {
            let is_number = field.data_type().is_numeric();
            let side = if is_number { CellAlignment::Right } else { CellAlignment::Left };
            Cell::new(visible(cell.unwrap_or("NULL"))).set_alignment(side)
        }));
        Ok(())
    })?;
    writeln!(out, "{table}")?;
    report_hidden_rows(hidden, out)
}

fn vertical(schema: &Schema, rows: Rows, out: &mut impl Write) -> Result<(), Stop> {
    let names: Vec<_> = schema.fields().iter().map(|field| visible(field.name())).collect();
    let widest = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let mut number = 0;
    let hidden = each_shown(rows, TERMINAL_ROWS / 5, |cells| {
        number += 1;
        writeln!(out, "── row {number} ──")?;
        names.iter().zip(cells).try_for_each(|(name, cell)| {
            let padding = " ".repeat(widest - name.width());
            writeln!(out, "{name}{padding} │ {}", visible(cell.unwrap_or("NULL")))
        })
    })?;
    report_hidden_rows(hidden, out)
}

//! What a statement says about a file that it reads or writes.

use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use tamis_model::zone::Tz;
use tamis_model::{Error, Result, TimePattern, suggestion};

/// The format of a file that belongs to no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Tsv,
    Json,
    Parquet,
    Orc,
}

/// What a statement does with a file, which decides the options that it may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// `FROM 'path'`
    Query,
    /// `COPY ... FROM`
    Load,
    Export,
}

/// A statement's options for a file, checked and with their defaults.
#[derive(Clone, Debug)]
pub struct FileOptions {
    pub format: FileFormat,
    /// `None` takes whichever of comma, semicolon, tab and `|` fits the file.
    pub separator: Option<u8>,
    pub no_header: bool,
    /// Lines to pass over at the top. `None` passes over a title, if there plainly is one.
    pub skip_lines: Option<usize>,
    /// Text that means NULL. With none, an empty field does.
    pub null_text: Option<String>,
    pub date_pattern: Option<TimePattern>,
    /// The session's zone, in which a time with an offset is shown.
    pub zone: Tz,
    /// `None` takes only the numbers that can be read in one way.
    pub decimal_comma: Option<bool>,
    pub encoding: &'static Encoding,
    /// The file to list bad rows in, if they are not to stop the load.
    pub bad_rows: Option<String>,
    pub byte_order_mark: bool,
    pub escape_formulas: bool,
}

const NAMES: [&str; 11] = [
    "format",
    "separator",
    "header",
    "skip_lines",
    "null_text",
    "date_pattern",
    "decimal_comma",
    "encoding",
    "bad_rows",
    "byte_order_mark",
    "escape_formulas",
];

impl FileFormat {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "csv" | "txt" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" => Self::Parquet,
            "orc" => Self::Orc,
            _ => return None,
        })
    }
}

impl FileOptions {
    /// The format is that of `path`'s extension, unless an option names one.
    pub fn new(
        path: &Path,
        given: &[(String, String)],
        purpose: Purpose,
        zone: Tz,
    ) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let named = given.iter().find(|(name, _)| name == "format");
        let format = FileFormat::named(named.map_or(&*extension, |(_, value)| value)).ok_or_else(|| {
            Error::unsupported("the name must end in .csv, .tsv, .txt, .json, .jsonl, .parquet or .orc, or (format => '...') must give one of those")
        })?;
        let mut options = Self {
            format,
            separator: None,
            no_header: false,
            skip_lines: None,
            null_text: None,
            date_pattern: None,
            zone,
            decimal_comma: None,
            encoding: UTF_8,
            bad_rows: None,
            byte_order_mark: false,
            escape_formulas: false,
        };
        let mut seen = Vec::new();
        for (written, value) in given {
            // As PostgreSQL and DuckDB call them.
            let name = match written.as_str() {
                "delimiter" | "delim" | "sep" => "separator",
                "skip" => "skip_lines",
                "null" | "nullstr" => "null_text",
                other => other,
            };
            if seen.contains(&name) {
                return Err(Error::invalid(format!("the option {name} is given twice")));
            }
            seen.push(name);
            options
                .set(name, value, purpose)
                .and_then(|()| options.check(name, purpose))
                .map_err(|error| error.about(written))?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str, purpose: Purpose) -> Result<()> {
        let refuse = |wanted| Error::invalid(format!("{name} must be {wanted}, not '{value}'"));
        let switch = || value.to_lowercase().parse::<bool>().map_err(|_| refuse("true or false"));
        match (name, value.as_bytes()) {
            ("format", _) => {}
            ("separator", &[byte]) if !b"\"\r\n".contains(&byte) => self.separator = Some(byte),
            ("separator", _) => return Err(refuse("one ASCII character")),
            ("header", _) => self.no_header = !switch()?,
            ("skip_lines", _) => {
                self.skip_lines = Some(value.parse().map_err(|_| refuse("a whole number"))?)
            }
            ("null_text", _) => self.null_text = Some(value.into()),
            ("date_pattern", _) if purpose == Purpose::Export => {
                self.date_pattern = Some(TimePattern::java(value)?)
            }
            ("date_pattern", _) => self.date_pattern = Some(TimePattern::java(value)?.readable()?),
            ("decimal_comma", _) => self.decimal_comma = Some(switch()?),
            ("encoding", label) => {
                let known = Encoding::for_label_no_replacement(label);
                let known = known.filter(|encoding| {
                    purpose != Purpose::Export || encoding.output_encoding() == *encoding
                });
                self.encoding =
                    known.ok_or_else(|| refuse("a name such as UTF-8, GBK or windows-1252"))?;
            }
            ("bad_rows", _) => self.bad_rows = Some(value.into()),
            ("byte_order_mark", _) => self.byte_order_mark = switch()?,
            ("escape_formulas", _) => self.escape_formulas = switch()?,
            _ => {
                let near = suggestion(name, NAMES);
                let all = NAMES.join(", ");
                return Err(Error::invalid(format!(
                    "{name} is not one of the file options {all}{near}"
                )));
            }
        }
        Ok(())
    }

    /// Refuses an option that would have no effect.
    fn check(&self, name: &str, purpose: Purpose) -> Result<()> {
        let why = match (name, self.format) {
            ("format", _) => return Ok(()),
            (_, FileFormat::Parquet | FileFormat::Orc) => "a Parquet or ORC file takes no options",
            (
                "separator" | "header" | "skip_lines" | "null_text" | "decimal_comma"
                | "escape_formulas",
                FileFormat::Json,
            ) => "it is not for JSON",
            ("bad_rows", _) if purpose != Purpose::Load => "it is only for COPY ... FROM",
            ("skip_lines", _) if purpose == Purpose::Export => "it is only for reading",
            ("byte_order_mark" | "escape_formulas", _) if purpose != Purpose::Export => {
                "it is only for COPY ... TO"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("leave out the option {name}: {why}")))
    }
}

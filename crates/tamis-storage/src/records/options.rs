//! What a statement says about a file that it reads or writes.

use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};
use tamis_model::zone::Tz;
use tamis_model::{Codec, Error, Result, TimePattern, suggestion};

use crate::SelfDescribing;

/// The format of a file that belongs to no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    Csv,
    Tsv,
    Json,
    /// An `.xlsx` file.
    Workbook,
    Typed(SelfDescribing),
}

/// What a statement does with a file, which decides the options that it may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// `FROM 'path'`
    Query,
    /// `COPY ... FROM`
    Load,
    Export,
}

fn utf_8() -> &'static Encoding {
    encoding_rs::UTF_8
}

mod zone_by_name {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tamis_model::zone::{NamedZone, Tz};

    pub fn serialize<S: Serializer>(zone: &Tz, to: S) -> Result<S::Ok, S::Error> {
        NamedZone(*zone).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Tz, D::Error> {
        NamedZone::deserialize(from).map(|named| named.0)
    }
}

/// A statement's options for a file, checked and with their defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileOptions {
    pub format: FileFormat,
    /// The options that the statement gave, by their usual names.
    given: Vec<String>,
    pub purpose: Purpose,
    /// `None` takes whichever of comma, semicolon, tab and `|` fits the file.
    pub separator: Option<u8>,
    pub no_header: bool,
    /// Lines to pass over at the top. `None` passes over a title, if there plainly is one.
    pub skip_lines: Option<usize>,
    /// Text that means NULL. With none, an empty field does.
    pub null_text: Option<String>,
    pub date_pattern: Option<TimePattern>,
    /// The session's zone, in which a time with an offset is shown.
    #[serde(with = "zone_by_name")]
    pub zone: Tz,
    /// `None` takes only the numbers that can be read in one way.
    pub decimal_comma: Option<bool>,
    /// A file in any other than UTF-8 is read through a copy, and so is sent to no worker.
    #[serde(skip, default = "utf_8")]
    pub encoding: &'static Encoding,
    /// The file to list bad rows in, if they are not to stop the load.
    pub bad_rows: Option<String>,
    pub byte_order_mark: bool,
    pub escape_formulas: bool,
    /// Whether a quote may enclose a field.
    pub has_quotes: bool,
    /// Rows to pass over at the end. `None` passes over what plainly is a foot.
    pub footer_lines: Option<usize>,
    /// Whether a tab or a backtick that guards an id stays in it.
    pub keeps_guards: bool,
    /// Whether `CR` marks a positive amount. `None` takes it so, where that is clear.
    pub is_credit_positive: Option<bool>,
    /// Whether an amount with more decimals than its column is rounded, and not refused.
    pub rounds: bool,
    /// Which sheet of a workbook, and which file of a zip archive.
    pub sheet: Option<String>,
    pub member: Option<String>,
    /// Whether directories such as `dt=20240818` give columns.
    pub has_directory_columns: bool,
}

/// They wait in memory until the file's end is known.
const MAX_FOOTER_LINES: usize = 100_000;
/// The extension of an archive, whose one file is read.
pub(super) const ZIP: &str = ".zip";

const NAMES: [&str; 19] = [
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
    "quote",
    "footer_lines",
    "keep_guards",
    "credit_sign",
    "round",
    "sheet",
    "member",
    "hive_partitioning",
];

impl FileFormat {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "csv" | "txt" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "xlsx" => Self::Workbook,
            "parquet" => Self::Typed(SelfDescribing::Parquet),
            "orc" => Self::Typed(SelfDescribing::Orc),
            "avro" => Self::Typed(SelfDescribing::Avro),
            _ => return None,
        })
    }

    /// By a file's extension, or by the one before that of a codec or an archive.
    pub(super) fn of_file(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let packing = Codec::of_file(&name).map_or(ZIP, Codec::extension);
        Self::named(name.strip_suffix(packing).unwrap_or(&name).rsplit_once('.')?.1)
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
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = match given.iter().find(|(name, _)| name == "format") {
            Some((_, value)) => FileFormat::named(value),
            // The name of the file inside will tell.
            None => FileFormat::of_file(&name).or(name.ends_with(ZIP).then_some(FileFormat::Csv)),
        };
        let format = format.ok_or_else(|| {
            Error::unsupported("the name must end in .csv, .tsv, .txt, .json, .jsonl, .xlsx, .parquet, .orc or .avro, or (format => '...') must give one of those")
        })?;
        let is_packed = name.ends_with(ZIP) || Codec::of_file(&name).is_some();
        if is_packed && matches!(format, FileFormat::Typed(_)) {
            return Err(Error::unsupported(
                "Parquet, ORC and Avro have compression of their own; leave them unpacked",
            ));
        }
        let mut options = Self {
            format,
            given: Vec::new(),
            purpose,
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
            escape_formulas: true,
            has_quotes: true,
            footer_lines: None,
            keeps_guards: false,
            is_credit_positive: None,
            rounds: false,
            sheet: None,
            member: None,
            has_directory_columns: true,
        };
        let name_tells = name.ends_with(ZIP) && purpose != Purpose::Export;
        for (written, value) in given {
            // As PostgreSQL and DuckDB call them.
            let name = match written.as_str() {
                "delimiter" | "delim" | "sep" => "separator",
                "skip" => "skip_lines",
                "null" | "nullstr" => "null_text",
                other => other,
            };
            if options.is_given(name) {
                return Err(Error::invalid(format!("the option {name} is given twice")));
            }
            options.given.push(name.into());
            options
                .set(name, value, purpose)
                .and_then(|()| if name_tells { Ok(()) } else { options.check(name) })
                .map_err(|error| error.about(written))?;
        }
        Ok(options)
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.given.iter().any(|given| given == name)
    }

    /// The same options for one of the files that they are for, whose name may give another format.
    pub(super) fn for_file(&self, name: &str) -> Result<Self> {
        let named = FileFormat::of_file(name).filter(|_| !self.is_given("format"));
        let options = Self { format: named.unwrap_or(self.format), ..self.clone() };
        if let FileFormat::Typed(_) = options.format {
            return Err(Error::unsupported(
                "Parquet, ORC or Avro cannot be read from an archive, or together with text; read it on its own",
            ));
        }
        self.given.iter().try_for_each(|name| options.check(name)).map(|()| options)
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
            ("quote", quote @ (b"" | b"\"")) => self.has_quotes = !quote.is_empty(),
            ("quote", _) => return Err(refuse("'\"', or '' for none")),
            ("footer_lines", _) => {
                let count = value.parse().ok().filter(|&count| count <= MAX_FOOTER_LINES);
                self.footer_lines =
                    Some(count.ok_or_else(|| refuse("a whole number up to 100000"))?)
            }
            ("keep_guards", _) => self.keeps_guards = switch()?,
            ("credit_sign", sign @ (b"+" | b"-")) => self.is_credit_positive = Some(sign == b"+"),
            ("credit_sign", _) => return Err(refuse("'+' or '-'")),
            ("round", _) => self.rounds = switch()?,
            ("sheet", _) => self.sheet = Some(value.into()),
            ("member", _) => self.member = Some(value.into()),
            ("hive_partitioning", _) => self.has_directory_columns = switch()?,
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
    fn check(&self, name: &str) -> Result<()> {
        let is_export = self.purpose == Purpose::Export;
        let why = match (name, self.format) {
            ("format", _) => return Ok(()),
            ("bad_rows" | "round", _) if self.purpose != Purpose::Load => {
                "it is only for COPY ... FROM"
            }
            (
                "skip_lines" | "quote" | "footer_lines" | "keep_guards" | "credit_sign" | "member"
                | "hive_partitioning",
                _,
            ) if is_export => "it is only for reading",
            ("round" | "hive_partitioning", _) => return Ok(()),
            (_, FileFormat::Typed(_)) => "it is not for Parquet, ORC or Avro",
            (
                "separator" | "header" | "skip_lines" | "null_text" | "decimal_comma"
                | "escape_formulas" | "quote" | "footer_lines" | "keep_guards",
                FileFormat::Json,
            ) => "it is not for JSON",
            ("sheet", format) if format != FileFormat::Workbook => "it is only for a workbook",
            (
                "separator" | "encoding" | "quote" | "byte_order_mark" | "escape_formulas",
                FileFormat::Workbook,
            ) => "it is not for a workbook",
            ("null_text" | "date_pattern" | "decimal_comma", FileFormat::Workbook) if is_export => {
                "a workbook's cells have types"
            }
            ("byte_order_mark" | "escape_formulas", _) if !is_export => {
                "it is only for COPY ... TO"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("leave out the option {name}: {why}")))
    }
}

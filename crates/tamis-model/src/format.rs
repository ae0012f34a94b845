//! How a table's rows are laid down in bytes.

use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::{ColumnType, Error, Result};

/// A table's file format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Parquet,
    Orc,
    Text(Delimited),
    /// Each record holds one row of delimited text.
    Sequence(Delimited),
}

/// Rows as Hive's `LazySimpleSerDe` spells them. Quotes mean nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delimited {
    /// By depth: between fields, between a collection's items, between a key and its value, and so
    /// on. An array or a struct uses up one, and a map two.
    pub separators: [u8; 8],
    pub escape: Option<u8>,
    pub null_text: String,
    /// Lines of each text file that are not rows.
    pub header_lines: usize,
    pub footer_lines: usize,
    pub last_column_takes_rest: bool,
}

/// Hadoop's codecs, for text and SequenceFile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Deflate,
    Gzip,
    Snappy,
    Zstd,
}

impl Format {
    /// As `STORED AS` has it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Text(_) => "TEXTFILE",
            Self::Sequence(_) => "SEQUENCEFILE",
        }
    }

    pub fn delimited(&self) -> Option<&Delimited> {
        match self {
            Self::Text(delimited) | Self::Sequence(delimited) => Some(delimited),
            Self::Parquet | Self::Orc => None,
        }
    }
}

impl Default for Delimited {
    fn default() -> Self {
        Self {
            separators: [1, 2, 3, 4, 5, 6, 7, 8],
            escape: None,
            null_text: "\\N".into(),
            header_lines: 0,
            footer_lines: 0,
            last_column_takes_rest: false,
        }
    }
}

impl Delimited {
    /// The separators that rows of these columns use.
    pub fn separators_for(&self, columns: &[Column]) -> Option<&[u8]> {
        fn levels(column_type: &ColumnType) -> usize {
            match column_type {
                ColumnType::Scalar(_) => 0,
                ColumnType::Array(item) => 1 + levels(item),
                ColumnType::Map(_, value) => 2 + levels(value),
                ColumnType::Struct(all) => 1 + all.iter().map(|m| levels(&m.1)).max().unwrap_or(0),
            }
        }
        let deepest = columns.iter().map(|column| levels(&column.column_type)).max();
        self.separators.get(..=deepest.unwrap_or(0))
    }

    /// Refuses a spelling in which rows of these columns would be ambiguous.
    pub(crate) fn validate(&self, columns: &[Column]) -> Result<()> {
        let used = self.separators_for(columns).ok_or_else(|| {
            Error::invalid("its types nest deeper than text's eight separators allow; use PARQUET")
        })?;
        let special: Vec<u8> = used.iter().copied().chain(self.escape).collect();
        for (position, byte) in special.iter().enumerate() {
            let why = if special[..position].contains(byte) {
                "it has another job in the row format"
            } else if b"\r\n".contains(byte) {
                "it ends a line"
            } else if self.escape.is_some() && b"rn".contains(byte) {
                "escaped, it means a line break"
            } else if position < used.len() && self.null_text.as_bytes().contains(byte) {
                "it is part of the text for NULL"
            } else {
                continue;
            };
            let shown = byte.escape_ascii();
            return Err(Error::invalid(format!("'{shown}' cannot separate or escape: {why}")));
        }
        if self.null_text.contains(['\r', '\n']) {
            Err(Error::invalid("the text for NULL cannot hold a line break"))
        } else {
            Ok(())
        }
    }
}

impl Codec {
    pub const ALL: [Self; 4] = [Self::Deflate, Self::Gzip, Self::Snappy, Self::Zstd];

    pub fn class(self) -> &'static str {
        match self {
            Self::Deflate => "org.apache.hadoop.io.compress.DefaultCodec",
            Self::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Self::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Self::Zstd => "org.apache.hadoop.io.compress.ZStandardCodec",
        }
    }

    /// What ends the name of a text file.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Deflate => ".deflate",
            Self::Gzip => ".gz",
            Self::Snappy => ".snappy",
            Self::Zstd => ".zst",
        }
    }

    /// By its Java class, with or without the package.
    pub fn named(class: &str) -> Result<Self> {
        let short = class.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        match short.strip_suffix("codec").unwrap_or(&short) {
            "default" | "deflate" => Ok(Self::Deflate),
            "gzip" => Ok(Self::Gzip),
            "snappy" => Ok(Self::Snappy),
            "zstandard" | "zstd" => Ok(Self::Zstd),
            _ => Err(Error::unsupported(format!(
                "the codec {class} is not supported; use DefaultCodec, GzipCodec, SnappyCodec or \
                 ZStandardCodec"
            ))),
        }
    }
}

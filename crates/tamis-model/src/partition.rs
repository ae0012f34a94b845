//! Partition values, and the directory names that Hive gives them.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::{Error, Result};

/// The directory name's value for NULL.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// The longest file name that common file systems take.
const MAX_NAME_BYTES: usize = 255;

/// One value for each partition column, as the text of its type. Empty for a table with none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionValues(pub Vec<Option<String>>);

impl PartitionValues {
    pub fn new<'a>(texts: impl IntoIterator<Item = Option<&'a str>>) -> Self {
        let named = |text: Option<&str>| text.filter(|text| Self::is_named(text)).map(String::from);
        Self(texts.into_iter().map(named).collect())
    }

    /// As in Hive, the empty string shares NULL's partition.
    pub fn is_named(text: &str) -> bool {
        !text.is_empty() && text != DEFAULT_PARTITION
    }

    /// The path below the table's directory, such as `dt=20240818/region=east`.
    /// Separators in values are escaped, so it cannot lead anywhere else.
    pub fn name(&self, columns: &[Column]) -> Result<String> {
        let levels = columns.iter().zip(&self.0).map(|(column, value)| {
            let value = value.as_deref().unwrap_or(DEFAULT_PARTITION);
            let level = format!("{}={}", escape(&column.name), escape(value));
            if level.len() > MAX_NAME_BYTES {
                let start: String = value.chars().take(40).collect();
                return Err(Error::invalid(format!(
                    "partition column {}: the value '{start}...' makes a directory name of over \
                     {MAX_NAME_BYTES} bytes; partition by something shorter",
                    column.name
                )));
            }
            Ok(level)
        });
        Ok(levels.collect::<Result<Vec<_>>>()?.join("/"))
    }
}

/// The column and the value that a directory such as `dt=2024%2F08` stands for.
pub fn parse_level(directory: &str) -> Option<(String, String)> {
    let (column, value) = directory.split_once('=')?;
    Some((unescape(column).to_lowercase(), unescape(value)))
}

/// As in Hive, `%XX` is a character and not a byte of UTF-8, and any other `%` is itself.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        let digits = piece.get(..2).filter(|two| two.bytes().all(|byte| byte.is_ascii_hexdigit()));
        match digits.and_then(|two| u8::from_str_radix(two, 16).ok()) {
            Some(code) => plain.extend([code.into()].into_iter().chain(piece[2..].chars())),
            None => plain.extend(["%", piece]),
        }
    }
    plain
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?[\\]^{".contains(c) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

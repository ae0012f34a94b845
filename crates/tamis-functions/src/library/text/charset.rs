//! `encode` and `decode`, with Java's meaning for the name of a charset.
//!
//! `encoding_rs` has the names' meaning on the web, where ISO-8859-1 and US-ASCII are windows-1252
//! and UTF-16 is little-endian. It serves the rest.

use std::borrow::Cow;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use encoding_rs::Encoding;
use tamis_model::ScalarType as T;

use crate::call::Call;
use crate::row::Takes::{Bytes, Text};

const BYTE_ORDER_MARK: u32 = 0xFEFF;
const CONTROLS: std::ops::Range<u8> = 0x80..0xA0;

/// A way to spell text in bytes.
#[derive(Clone, Copy)]
enum Charset {
    Ascii,
    /// A part of ISO 8859, as the Windows code page that differs only in having printable characters
    /// in place of its [`CONTROLS`].
    Iso(&'static Encoding),
    /// UTF-16 or UTF-32, by the bytes in a code unit. With no byte order, a mark may give one.
    Wide(usize, Option<ByteOrder>),
    Other(&'static Encoding),
}

/// Which byte of a code unit comes first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ByteOrder {
    BigEndian,
    LittleEndian,
}

impl ByteOrder {
    fn read(self, bytes: &[u8]) -> u32 {
        let append = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
        match self {
            Self::BigEndian => bytes.iter().fold(0, append),
            Self::LittleEndian => bytes.iter().rev().fold(0, append),
        }
    }

    fn write(self, unit: u32, width: usize, bytes: &mut Vec<u8>) {
        match self {
            Self::BigEndian => bytes.extend(&unit.to_be_bytes()[4 - width..]),
            Self::LittleEndian => bytes.extend(&unit.to_le_bytes()[..width]),
        }
    }
}

impl Charset {
    fn named(name: &str) -> Option<Self> {
        let bare = name.trim().replace(['-', '_'], "").to_lowercase();
        Some(match bare.as_str() {
            "usascii" | "ascii" | "ansix3.41968" => Self::Ascii,
            "iso88591" | "88591" => Self::Iso(encoding_rs::WINDOWS_1252),
            "utf16" | "unicode" => Self::Wide(2, None),
            "utf16be" => Self::Wide(2, Some(ByteOrder::BigEndian)),
            "utf16le" => Self::Wide(2, Some(ByteOrder::LittleEndian)),
            "utf32" => Self::Wide(4, None),
            "utf32be" => Self::Wide(4, Some(ByteOrder::BigEndian)),
            "utf32le" => Self::Wide(4, Some(ByteOrder::LittleEndian)),
            _ => {
                let encoding = Encoding::for_label_no_replacement(name.as_bytes())?;
                if encoding.output_encoding() != encoding {
                    // The web's other names for UTF-16 say nothing sure of its byte order.
                    return None;
                }
                let code_page = encoding.name().strip_prefix("windows-");
                if code_page.is_some_and(|number| !bare.ends_with(number)) {
                    Self::Iso(encoding)
                } else {
                    Self::Other(encoding)
                }
            }
        })
    }

    /// `None` if it lacks one of the characters.
    fn encode(self, text: &str) -> Option<Vec<u8>> {
        let exactly = |encoding: &'static Encoding, text: &str| {
            let (bytes, _, has_lacked) = encoding.encode(text);
            (!has_lacked).then(|| bytes.into_owned())
        };
        match self {
            Self::Ascii => text.is_ascii().then(|| text.into()),
            Self::Iso(code_page) => {
                let byte = |character: char| match u8::try_from(character) {
                    Ok(code) if code < CONTROLS.end => Some(code),
                    _ => exactly(code_page, character.encode_utf8(&mut [0; 4]))?
                        .pop()
                        .filter(|byte| !CONTROLS.contains(byte)),
                };
                text.chars().map(byte).collect()
            }
            Self::Wide(width, order) => {
                let mut bytes = Vec::new();
                let write =
                    |unit| order.unwrap_or(ByteOrder::BigEndian).write(unit, width, &mut bytes);
                if width == 2 {
                    let mark = (order.is_none() && !text.is_empty()).then_some(BYTE_ORDER_MARK);
                    mark.into_iter().chain(text.encode_utf16().map(u32::from)).for_each(write);
                } else {
                    text.chars().map(u32::from).for_each(write);
                }
                Some(bytes)
            }
            Self::Other(encoding) => exactly(encoding, text),
        }
    }

    /// Bytes that spell no character give U+FFFD.
    fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Ascii => {
                let character = |&byte: &u8| {
                    if byte.is_ascii() { byte.into() } else { char::REPLACEMENT_CHARACTER }
                };
                bytes.iter().map(character).collect()
            }
            Self::Iso(code_page) => {
                let (text, _) = code_page.decode_without_bom_handling(bytes);
                let character = |(printable, byte): (char, &u8)| {
                    if CONTROLS.contains(byte) { char::from(*byte) } else { printable }
                };
                text.chars().zip(bytes).map(character).collect()
            }
            Self::Wide(width, order) => decode_wide(bytes, width, order).into(),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes).0,
        }
    }
}

fn decode_wide(bytes: &[u8], width: usize, order: Option<ByteOrder>) -> String {
    let marked = |order: ByteOrder| {
        let (first, rest) = bytes.split_at_checked(width)?;
        (order.read(first) == BYTE_ORDER_MARK).then_some((order, rest))
    };
    let (order, bytes) = match order {
        Some(order) => (order, bytes),
        None => (marked(ByteOrder::LittleEndian).or_else(|| marked(ByteOrder::BigEndian)))
            .unwrap_or((ByteOrder::BigEndian, bytes)),
    };
    let units = bytes.chunks_exact(width).map(|unit| order.read(unit));
    let mut text = if width == 2 {
        String::from_utf16_lossy(&units.map(|unit| unit as u16).collect::<Vec<_>>())
    } else {
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    text.extend((!bytes.len().is_multiple_of(width)).then_some(char::REPLACEMENT_CHARACTER));
    text
}

/// The charset that the second argument names.
fn charset(call: &Call) -> Result<Charset> {
    let name = call.literal_text(1)?;
    Charset::named(&name).ok_or_else(|| {
        call.refusal(format!(
            "there is no encoding '{name}'; use one such as UTF-8, UTF-16, ISO-8859-1 or GBK"
        ))
    })
}

pub(super) fn encode(call: Call) -> Result<Expr> {
    let charset = charset(&call)?;
    call.rows(&[Text], T::Binary, move |a| charset.encode(a.text(0)).into())
}

pub(in crate::library) fn decode(call: Call) -> Result<Expr> {
    let charset = charset(&call)?;
    call.rows(&[Bytes, Text], T::String, move |a| charset.decode(a.bytes(0)).into())
}

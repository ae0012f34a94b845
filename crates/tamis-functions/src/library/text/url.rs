//! `parse_url`, which gives each part of a URL as it is written.
//!
//! A URL library would normalise it: encode its path, resolve `..`, and drop a default port.

use std::borrow::Cow;

use crate::row::Row;

/// The parts of `scheme://authority/path?query#fragment`.
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<Authority<'a>>,
    /// The path, and the query if there is one.
    file: &'a str,
    fragment: Option<&'a str>,
}

/// The parts of `user@host:port`.
struct Authority<'a> {
    whole: &'a str,
    user: Option<&'a str>,
    host: &'a str,
}

/// What lies before a mark, and what lies after it if it is there.
fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_matches(|c| c <= ' ');
        let (mut rest, fragment) = cut(text, '#');
        let mut scheme = None;
        if let Some((name, after)) =
            rest.split_once(':').filter(|(name, _)| !name.contains(['/', '?']))
        {
            let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            scheme = Some(is_name.then_some(name)?);
            rest = after;
        } else if text.contains(|c: char| c.is_whitespace() || "\"<>\\^`{|}".contains(c)) {
            // With no scheme, only its characters tell a URL from any other text.
            return None;
        }
        let mut authority = None;
        if let Some(after) = rest.strip_prefix("//") {
            let whole;
            (whole, rest) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
            if !whole.is_empty() {
                authority = Some(Authority::parse(whole)?);
            }
        }
        Some(Self { scheme, authority, file: rest, fragment })
    }
}

impl<'a> Authority<'a> {
    fn parse(whole: &'a str) -> Option<Self> {
        let (user, address) =
            whole.rsplit_once('@').map_or((None, whole), |(user, address)| (Some(user), address));
        // An IPv6 address is in brackets, and has colons of its own.
        let host_length = if address.starts_with('[') {
            address.find(']')? + 1
        } else {
            cut(address, ':').0.len()
        };
        let (host, port) = address.split_at(host_length);
        let is_port =
            port.is_empty() || port.strip_prefix(':')?.bytes().all(|byte| byte.is_ascii_digit());
        is_port.then_some(Self { whole, user, host })
    }
}

/// The arguments are a URL, the name of a part, and perhaps a key of its query.
pub(super) fn part(a: Row<'_>) -> Option<Cow<'_, str>> {
    let url = Url::parse(a.text(0))?;
    let (path, query) = cut(url.file, '?');
    let part = match a.text(1) {
        "QUERY" if a.count() == 3 => {
            query?.split('&').find_map(|pair| pair.strip_prefix(a.text(2))?.strip_prefix('='))?
        }
        _ if a.count() == 3 => return None,
        "PROTOCOL" => return Some(url.scheme?.to_lowercase().into()),
        "AUTHORITY" => url.authority?.whole,
        "USERINFO" => url.authority?.user?,
        "HOST" => url.authority?.host,
        "FILE" => url.file,
        "PATH" => path,
        "QUERY" => query?,
        "REF" => url.fragment?,
        _ => return None,
    };
    Some(part.into())
}

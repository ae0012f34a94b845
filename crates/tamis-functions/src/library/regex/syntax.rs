//! Translates Java's regular expressions into the syntax that `regex` and `fancy-regex` share.
//!
//! Much that looks alike in the two means something else: Java's `.` stops at a carriage return,
//! its `$` matches before a last line break, its `\d` and its case folding are ASCII, and `--` in a
//! class is no operator. So nothing is passed through. Flags are applied here, and each literal is
//! spelt so that it can be nothing else.

use std::collections::HashMap;

/// What is wrong with a pattern.
type Result<T> = std::result::Result<T, String>;

/// The characters that end a line, as they go inside a class.
const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const VERTICAL_SPACES: &str = r"\n\x{B}\x{C}\r\x{85}\x{2028}\x{2029}";
const HORIZONTAL_SPACES: &str =
    r"\x{20}\t\x{A0}\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}";
const NOT_INSIDE_CRLF: &str = r"(?!(?<=\r)\n)";
const NO_CHARACTER: &str = r"[^\x{0}-\x{10FFFF}]";
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];
const DEEPEST: usize = 50;

/// Whether a text ends with a line break, before which `$` matches too.
pub(super) fn ends_with_line_break(text: &str) -> bool {
    text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])
}

/// A translated pattern.
#[derive(Default)]
pub(super) struct Translation {
    pub pattern: String,
    /// Whether it needs a backtracking engine.
    pub backtracks: bool,
    /// Its capturing groups, without the whole match.
    pub group_count: usize,
    pub group_names: HashMap<String, usize>,
}

/// With `for_last_line_break`, the result is right for any text. Without, it is right for text that
/// does not [end with one](ends_with_line_break), and `$` needs no backtracking.
pub(super) fn translate(java: &str, for_last_line_break: bool) -> Result<Translation> {
    let unquoted = unquote(java);
    let mut translator = Translator {
        rest: &unquoted,
        flags: Flags::default(),
        for_last_line_break,
        translation: Translation::default(),
    };
    let pattern = translator.alternatives(0)?;
    if !translator.rest.is_empty() {
        return Err(r"a ) has no (; write \\) for the character".into());
    }
    Ok(Translation { pattern, ..translator.translation })
}

/// Replaces each `\Q...\E` with escapes of its characters.
fn unquote(mut rest: &str) -> String {
    let mut unquoted = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        unquoted.push_str(before);
        if let Some(after) = after.strip_prefix('Q') {
            let quoted;
            (quoted, rest) = after.split_once(r"\E").unwrap_or((after, ""));
            unquoted.extend(quoted.chars().map(|c| format!(r"\x{{{:X}}}", u32::from(c))));
        } else {
            let mut chars = after.chars();
            unquoted.push('\\');
            unquoted.extend(chars.next());
            rest = chars.as_str();
        }
    }
    unquoted + rest
}

/// What `(?idmsuxU)` turns on.
#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    unix_lines: bool,
    multiline: bool,
    dot_matches_all: bool,
    unicode_case: bool,
    comments: bool,
    unicode_classes: bool,
}

/// What an escape stands for, among those that may be in a class.
enum Escape {
    /// A code point, which may be half of a surrogate pair.
    Character(u32),
    /// A whole class, which may also go inside another.
    Class(String),
}

/// A recursive-descent parser whose methods return the translation of what they read.
struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    for_last_line_break: bool,
    translation: Translation,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn take(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// Takes what lies before `end`, and that too.
    fn take_until(&mut self, end: char) -> Result<&'a str> {
        let (taken, rest) = self.rest.split_once(end).ok_or(format!("a {end} is missing"))?;
        self.rest = rest;
        Ok(taken)
    }

    fn skip_comments(&mut self) {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\u{b}', '\u{c}', '\r']);
            if !self.take("#") {
                break;
            }
            self.rest = self.rest.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
        }
    }

    /// Notes that `pattern` needs a backtracking engine.
    fn backtracking(&mut self, pattern: String) -> String {
        self.translation.backtracks = true;
        pattern
    }

    /// Reads up to a closing parenthesis, or the end.
    fn alternatives(&mut self, depth: usize) -> Result<String> {
        let mut pattern = String::new();
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                return Ok(pattern);
            } else if self.take("|") {
                pattern.push('|');
            } else {
                let atom = self.atom(depth)?;
                pattern += &self.repeated(atom)?;
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Result<String> {
        Ok(match self.next().unwrap_or_default() {
            '(' => self.group(depth + 1)?,
            '[' => {
                let class = self.class(depth + 1)?;
                self.folded(class)
            }
            '\\' => self.escape_outside_class()?,
            '.' if self.flags.dot_matches_all => "(?s:.)".into(),
            '.' => format!("[^{}]", self.line_ends()),
            '^' if self.flags.multiline => {
                let inside = if self.flags.unix_lines { "" } else { NOT_INSIDE_CRLF };
                self.backtracking(format!(r"(?:(?<![^{}]){inside}(?!\z))", self.line_ends()))
            }
            '^' => r"\A".into(),
            '$' if self.flags.multiline => {
                let inside = if self.flags.unix_lines { "" } else { NOT_INSIDE_CRLF };
                self.backtracking(format!("(?:(?![^{}]){inside})", self.line_ends()))
            }
            '$' => self.end_of_last_line(),
            mark @ ('*' | '+' | '?' | '{') => {
                return Err(format!(
                    r"{mark} has nothing to repeat; write \\{mark} for the character"
                ));
            }
            character => self.literal(character.into()),
        })
    }

    fn line_ends(&self) -> &'static str {
        if self.flags.unix_lines { r"\n" } else { LINE_ENDS }
    }

    fn end_of_last_line(&mut self) -> String {
        if !self.for_last_line_break {
            r"\z".into()
        } else if self.flags.unix_lines {
            self.backtracking(r"(?=\n?\z)".into())
        } else {
            self.backtracking(format!(r"(?:{NOT_INSIDE_CRLF}(?=(?:\r\n|[{LINE_ENDS}])?\z))"))
        }
    }

    /// The atom, with the quantifier that follows it, if one does.
    fn repeated(&mut self, atom: String) -> Result<String> {
        self.skip_comments();
        let quantifier = if self.take("{") {
            let counts = self.take_until('}').unwrap_or_default();
            let (fewest, most) = counts.split_once(',').unwrap_or((counts, ""));
            let fewest: u32 =
                fewest.parse().map_err(|_| r"a { starts no count; write \\{ for the character")?;
            if !most.is_empty() && !most.parse().is_ok_and(|most: u32| most >= fewest) {
                return Err(format!("{{{counts}}} is no range of counts"));
            }
            format!("{{{counts}}}")
        } else if let Some(mark) = ["*", "+", "?"].into_iter().find(|mark| self.take(mark)) {
            mark.into()
        } else {
            return Ok(atom);
        };
        self.skip_comments();
        Ok(if self.take("?") {
            format!("(?:{atom}){quantifier}?")
        } else if self.take("+") {
            self.backtracking(format!("(?>(?:{atom}){quantifier})"))
        } else {
            format!("(?:{atom}){quantifier}")
        })
    }

    /// Reads what follows an opening parenthesis.
    fn group(&mut self, depth: usize) -> Result<String> {
        if depth > DEEPEST {
            return Err(format!("it is nested over {DEEPEST} deep"));
        }
        let outer_flags = self.flags;
        let special = ["?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|start| self.take(start));
        let start = if let Some(start) = special {
            self.translation.backtracks = true;
            start
        } else if self.take("?<") {
            let name = self.take_until('>')?;
            self.translation.group_count += 1;
            let number = self.translation.group_count;
            if self.translation.group_names.insert(name.into(), number).is_some() {
                return Err(format!("two groups are named {name}"));
            }
            ""
        } else if self.take("?") {
            if self.set_flags()? == ')' {
                // They hold until the group around them ends.
                return Ok(String::new());
            }
            "?:"
        } else {
            self.translation.group_count += 1;
            ""
        };
        let inside = self.alternatives(depth)?;
        if !self.take(")") {
            return Err(r"a ( has no ); write \\( for the character".into());
        }
        self.flags = outer_flags;
        Ok(format!("({start}{inside})"))
    }

    /// Reads flags such as `i-s`, and returns the colon or parenthesis that ends them.
    fn set_flags(&mut self) -> Result<char> {
        let mut is_on = true;
        loop {
            match self.next() {
                Some(end @ (':' | ')')) => return Ok(end),
                Some('-') => is_on = false,
                Some('i') => self.flags.ignores_case = is_on,
                Some('d') => self.flags.unix_lines = is_on,
                Some('m') => self.flags.multiline = is_on,
                Some('s') => self.flags.dot_matches_all = is_on,
                Some('u') => self.flags.unicode_case = is_on,
                Some('x') => self.flags.comments = is_on,
                Some('U') => (self.flags.unicode_classes, self.flags.unicode_case) = (is_on, is_on),
                _ => return Err("(? starts no group of Java's; a named one is (?<name>...)".into()),
            }
        }
    }

    /// Reads what follows an opening bracket.
    fn class(&mut self, depth: usize) -> Result<String> {
        if depth > DEEPEST {
            return Err(format!("it is nested over {DEEPEST} deep"));
        }
        let negation = if self.take("^") { "^" } else { "" };
        // The operands of `&&`.
        let mut unions = Vec::new();
        let mut union = String::new();
        loop {
            self.skip_comments();
            // A bracket that comes first is a character.
            if !(union.is_empty() && unions.is_empty()) && self.take("]") {
                break;
            } else if self.take("[") {
                union += &self.class(depth + 1)?;
            } else if self.take("&&") {
                unions.push(std::mem::take(&mut union));
            } else {
                union += &self.class_item()?;
            }
        }
        unions.push(union);
        unions.retain(|union| !union.is_empty());
        if unions.is_empty() {
            return Err("a class has nothing on either side of its &&".into());
        }
        Ok(format!("[{negation}{}]", unions.join("&&")))
    }

    /// A character, a range or an escape, as it goes inside a class.
    fn class_item(&mut self) -> Result<String> {
        let first = match self.class_character()? {
            Escape::Character(first) => first,
            Escape::Class(class) => return Ok(class),
        };
        self.skip_comments();
        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.take("-") {
            return Ok(self.range(first, first));
        }
        self.skip_comments();
        match self.class_character()? {
            Escape::Character(last) if last >= first => Ok(self.range(first, last)),
            _ => Err(r"a range in a class does not ascend; write \\- for a hyphen".into()),
        }
    }

    fn class_character(&mut self) -> Result<Escape> {
        match self.next() {
            Some('\\') => self.escape(),
            Some(character) => Ok(Escape::Character(character.into())),
            None => Err(r"a [ has no ]; write \\[ for the character".into()),
        }
    }

    /// A range as it goes inside a class, with the other case of its ASCII letters if that is
    /// ignored. No text holds a surrogate, so those are left out.
    fn range(&self, first: u32, last: u32) -> String {
        let within = |low: u32, high: u32| first.max(low)..=last.min(high);
        let mut ranges = vec![within(0, 0xD7FF), within(0xE000, 0x10_FFFF)];
        if self.flags.ignores_case {
            let letters = [within('a'.into(), 'z'.into()), within('A'.into(), 'Z'.into())];
            let letters = letters.into_iter().filter(|range| !range.is_empty());
            ranges.extend(letters.map(|range| range.start() ^ 0x20..=range.end() ^ 0x20));
        }
        let spelt = ranges.iter().filter(|range| !range.is_empty());
        let spelt: String = spelt
            .map(|range| format!(r"\x{{{:X}}}-\x{{{:X}}}", range.start(), range.end()))
            .collect();
        if spelt.is_empty() { NO_CHARACTER.into() } else { spelt }
    }

    fn literal(&self, code: u32) -> String {
        if self.flags.ignores_case || char::from_u32(code).is_none() {
            self.folded(format!("[{}]", self.range(code, code)))
        } else {
            format!(r"\x{{{code:X}}}")
        }
    }

    /// Makes a class ignore case beyond ASCII, if the flags say so.
    fn folded(&self, class: String) -> String {
        if self.flags.ignores_case && self.flags.unicode_case {
            format!("(?i:{class})")
        } else {
            class
        }
    }

    /// Reads what follows a backslash.
    fn escape_outside_class(&mut self) -> Result<String> {
        let before = self.rest;
        Ok(match self.next() {
            Some('A') => r"\A".into(),
            Some('z') => r"\z".into(),
            Some('Z') => self.end_of_last_line(),
            Some('b') => r"\b".into(),
            Some('B') => r"\B".into(),
            Some('R') => format!(r"(?:\r\n|[{VERTICAL_SPACES}])"),
            Some('k') if self.take("<") => {
                let name = self.take_until('>')?;
                let group = self.translation.group_names.get(name);
                self.back_reference(*group.ok_or(format!("no group before it is named {name}"))?)
            }
            Some('1'..='9') => {
                self.rest = before;
                let group = take_group_number(&mut self.rest, self.translation.group_count);
                self.back_reference(group.unwrap_or_default())
            }
            _ => {
                self.rest = before;
                match self.escape()? {
                    Escape::Character(code) => self.literal(code),
                    Escape::Class(class) => class,
                }
            }
        })
    }

    fn back_reference(&mut self, group: usize) -> String {
        let flag = if self.flags.ignores_case { "i" } else { "" };
        self.backtracking(format!(r"(?{flag}:\{group})"))
    }

    /// Reads what follows a backslash, and means the same inside a class as outside.
    fn escape(&mut self) -> Result<Escape> {
        let letter =
            self.next().ok_or(r"it ends with a backslash; write \\\\ for the character")?;
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        let class = |items: &str| Ok(Escape::Class(format!("[{negation}{items}]")));
        let is_unicode = self.flags.unicode_classes;
        let code = match letter {
            'd' | 'D' => return class(if is_unicode { r"\d" } else { "0-9" }),
            'w' | 'W' => return class(if is_unicode { r"\w" } else { "0-9A-Za-z_" }),
            's' | 'S' => return class(if is_unicode { r"\s" } else { "[:space:]" }),
            'h' | 'H' => return class(HORIZONTAL_SPACES),
            'v' | 'V' => return class(VERTICAL_SPACES),
            'p' | 'P' => return class(&self.property()?),
            't' => Some(0x9),
            'n' => Some(0xA),
            'f' => Some(0xC),
            'r' => Some(0xD),
            'a' => Some(0x7),
            'e' => Some(0x1B),
            'c' => self.next().map(|control| u32::from(control) ^ 0x40),
            '0' => {
                let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                (1..=most).rev().find_map(|length| self.take_digits(length, 8))
            }
            'x' if self.take("{") => u32::from_str_radix(self.take_until('}')?, 16).ok(),
            'x' => self.take_digits(2, 16),
            'u' => self.utf16(),
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!(r"\{letter} is not supported there; write it another way"));
            }
            _ => Some(letter.into()),
        };
        let code = code.filter(|code| *code <= char::MAX.into());
        code.map(Escape::Character)
            .ok_or(format!(r"\{letter} is not followed by a character's code"))
    }

    fn take_digits(&mut self, length: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        let number =
            digits.chars().try_fold(0, |number, c| Some(number * radix + c.to_digit(radix)?))?;
        self.rest = rest;
        Some(number)
    }

    /// Reads the digits of `\uD83D`, and of a `\uDE00` after it that completes a surrogate pair.
    fn utf16(&mut self) -> Option<u32> {
        let first = self.take_digits(4, 16)?;
        let after_first = self.rest;
        if (0xD800..0xDC00).contains(&first)
            && self.take(r"\u")
            && let Some(second @ 0xDC00..0xE000) = self.take_digits(4, 16)
        {
            return Some(0x1_0000 + ((first - 0xD800) << 10) + (second - 0xDC00));
        }
        self.rest = after_first;
        Some(first)
    }

    /// Reads the name after `\p`, and returns what goes inside a class for it.
    fn property(&mut self) -> Result<String> {
        let name = if self.take("{") {
            self.take_until('}')?.into()
        } else {
            String::from_iter(self.next())
        };
        if ["In", "blk=", "block="].iter().any(|prefix| name.starts_with(prefix)) {
            return Err(format!(
                r"blocks such as {name} are not supported; write a range, or a script such as \\p{{IsHan}}"
            ));
        } else if !name.chars().all(|c| c.is_ascii_alphanumeric() || "_= ".contains(c)) {
            return Err(format!("there is no property '{name}'"));
        }
        let is_posix = POSIX_CLASSES.contains(&name.as_str()) && !self.flags.unicode_classes;
        let name = name.strip_prefix("Is").unwrap_or(&name);
        Ok(match name {
            "Lower" | "Upper" if is_posix && self.flags.ignores_case => "[:alpha:]".into(),
            _ if is_posix => format!("[:{}:]", name.to_lowercase()),
            "Ll" | "Lu" | "Lt" if self.flags.ignores_case => r"\p{LC}".into(),
            "Lower" | "Upper" | "Lowercase" | "Uppercase" if self.flags.ignores_case => {
                r"\p{Cased}".into()
            }
            "Alnum" => r"\p{Alphabetic}\d".into(),
            // The surrogates, which no text holds.
            "Cs" => NO_CHARACTER.into(),
            _ => format!(r"\p{{{name}}}"),
        })
    }
}

/// Takes the number of a group off the text. Its first digit always counts, and each further one
/// does while there is such a group.
pub(super) fn take_group_number(text: &mut &str, group_count: usize) -> Option<usize> {
    let digit = |text: &str| Some(text.chars().next()?.to_digit(10)? as usize);
    let mut group = digit(text)?;
    *text = &text[1..];
    while let Some(longer) = digit(text).map(|digit| 10 * group + digit) {
        if longer > group_count {
            break;
        }
        group = longer;
        *text = &text[1..];
    }
    Some(group)
}

//! The small pieces that our own statements are read from.

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;
use tamis_model::Error;

use crate::tokens::{MAX_NESTING, syntax_error};

pub(crate) type Parsed<T> = Result<T, Refusal>;

/// An error of ours or of sqlparser's, so that `?` works on both.
pub(crate) struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.0
    }
}

impl From<ParserError> for Refusal {
    fn from(error: ParserError) -> Self {
        Self(match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                syntax_error(message)
            }
            ParserError::RecursionLimitExceeded => {
                Error::invalid(format!("the statement is nested over {MAX_NESTING} deep; split it"))
            }
        })
    }
}

pub(crate) fn unsupported(what: &str) -> Refusal {
    Refusal(Error::unsupported(format!("{what} is not supported")))
}

pub(crate) trait Words: Sized {
    /// Takes the next token if it is this word, which need not be one of sqlparser's keywords.
    fn word(&mut self, word: &str) -> bool;
    fn expect_word(&mut self, word: &str) -> Parsed<()>;
    /// Fails, naming it, if one of these words is next.
    fn refuse_any(&mut self, words: &[&str], prefix: &str) -> Parsed<()>;
    fn expect_end(&mut self) -> Parsed<()>;
    fn name(&mut self) -> Parsed<String>;
    fn table_name(&mut self) -> Parsed<String>;
    fn string(&mut self) -> Parsed<String>;
    /// `('key' = 'value', ...)`
    fn properties(&mut self) -> Parsed<Vec<(String, String)>>;
    /// `(item, item, ...)`
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>>;
}

impl Words for Parser<'_> {
    fn word(&mut self, word: &str) -> bool {
        let found = matches!(&self.peek_token_ref().token,
            Token::Word(next) if next.quote_style.is_none() && next.value.eq_ignore_ascii_case(word));
        if found {
            self.advance_token();
        }
        found
    }

    fn expect_word(&mut self, word: &str) -> Parsed<()> {
        match self.word(word) {
            true => Ok(()),
            false => Ok(self.expected(&word.to_uppercase(), self.peek_token())?),
        }
    }

    fn refuse_any(&mut self, words: &[&str], prefix: &str) -> Parsed<()> {
        match words.iter().find(|word| self.word(word)) {
            Some(word) => Err(unsupported(&format!("{prefix}{}", word.to_uppercase()))),
            None => Ok(()),
        }
    }

    fn expect_end(&mut self) -> Parsed<()> {
        match self.peek_token() {
            end if end == Token::EOF => Ok(()),
            extra => Ok(self.expected("the end of the statement", extra)?),
        }
    }

    fn name(&mut self) -> Parsed<String> {
        let next = self.next_token();
        match &next.token {
            Token::Word(word) => Ok(word.value.to_lowercase()),
            _ => Ok(self.expected("a name", next)?),
        }
    }

    fn table_name(&mut self) -> Parsed<String> {
        let first = self.name()?;
        // Hive prints `db.t` inside one pair of backticks.
        if let Some((database, name)) = first.split_once('.').filter(|(own, _)| !own.is_empty()) {
            tamis_model::check_database(database)?;
            return Ok(name.into());
        } else if !self.consume_token(&Token::Period) {
            return Ok(first);
        }
        tamis_model::check_database(&first)?;
        self.name()
    }

    fn string(&mut self) -> Parsed<String> {
        let next = self.next_token();
        match &next.token {
            Token::SingleQuotedString(text) => Ok(text.clone()),
            _ => Ok(self.expected("a string in quotes", next)?),
        }
    }

    fn properties(&mut self) -> Parsed<Vec<(String, String)>> {
        // Hive prints the clause even when it is empty.
        if self.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let key = parser.string()?;
            parser.expect_token(&Token::Eq)?;
            Ok((key, parser.string()?))
        })
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }
}

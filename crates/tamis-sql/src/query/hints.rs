//! Reads hints, and marks the relations that they name.
//!
//! An alias means something only in its own SELECT. So each named relation gets a second, unique
//! alias inside its own: `t1` becomes `` (SELECT * FROM ... `#hint0 t1`) t1 ``. Every
//! optimizer rule sees through an alias and keeps it, so the marker is still there in the optimized plan.

use sqlparser::ast::{Ident, Select, TableFactor, TableWithJoins};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::Result;
use tamis_model::markers::HintMarker;

use super::{build, is_lateral_view};
use crate::dialect::TamisDialect;
use crate::parser_ext::{ParseResult, ParserExt};

/// An optimizer hint that Tamis follows.
#[derive(Clone, Debug)]
pub enum Hint {
    /// A hint with several consumers gives one of these for each.
    DynamicFilter {
        producer: HintedRelation,
        consumer: HintedRelation,
    },
    MapJoin(HintedRelation),
}

/// A table or subquery that a hint names.
#[derive(Clone, Debug)]
pub struct HintedRelation {
    pub alias: String,
    /// `None` if the SELECT has no such alias.
    pub marker: Option<HintMarker>,
}

impl HintedRelation {
    pub fn is_among(&self, markers: &[HintMarker]) -> bool {
        self.marker.as_ref().is_some_and(|marker| markers.contains(marker))
    }

    /// The reason to decline its hint, if it names nothing.
    pub fn unknown(&self) -> Option<String> {
        self.marker.is_none().then(|| format!("its SELECT has no table or alias {}", self.alias))
    }
}

/// Collects hints, and matches their names to the relations of each SELECT.
#[derive(Default)]
pub(super) struct HintResolver {
    relations: Vec<HintedRelation>,
    /// For each enclosing SELECT, the relations that its hints name.
    scopes: Vec<Vec<usize>>,
    filters: Vec<(usize, usize)>,
    map_joins: Vec<usize>,
    notices: Vec<String>,
}

impl HintResolver {
    /// An alias that a SELECT's own FROM lacks is looked for in its subqueries, as they are met.
    pub fn enter(&mut self, select: &mut Select) -> Result<()> {
        self.scopes.push(Vec::new());
        for hint in std::mem::take(&mut select.optimizer_hints) {
            if self.read(&hint.text).is_err() {
                let text = hint.text.trim();
                self.notices.push(format!("the hint '{text}' cannot be read, and has no effect"));
            }
        }
        select.from.iter_mut().try_for_each(|tables| self.mark_all(tables))
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    pub fn finish(self) -> (Vec<Hint>, Vec<String>) {
        let relation = |position: usize| self.relations[position].clone();
        let filters = self.filters.iter().map(|&(producer, consumer)| Hint::DynamicFilter {
            producer: relation(producer),
            consumer: relation(consumer),
        });
        let map_joins = self.map_joins.iter().map(|&position| Hint::MapJoin(relation(position)));
        (filters.chain(map_joins).collect(), self.notices)
    }

    fn read(&mut self, text: &str) -> ParseResult<()> {
        let mut parser = Parser::new(&TamisDialect).try_with_sql(text)?;
        while parser.peek_token() != Token::EOF {
            match parser.name()?.as_str() {
                "dynamicfilter" => {
                    let named = parser.list(|parser| Ok(self.relation(parser.name()?)))?;
                    if named.len() < 2 {
                        self.notices
                            .push("the hint dynamicfilter needs a producer and a consumer".into());
                    }
                    self.filters.extend(named[1..].iter().map(|&consumer| (named[0], consumer)));
                }
                "mapjoin" => {
                    let named = parser.list(|parser| Ok(self.relation(parser.name()?)))?;
                    self.map_joins.extend(named);
                }
                other => {
                    self.notices
                        .push(format!("the hint {other} is not supported, and has no effect"));
                    skip_arguments(&mut parser);
                }
            }
            let _ = parser.consume_token(&Token::Comma);
        }
        Ok(())
    }

    fn relation(&mut self, alias: String) -> usize {
        let in_scope = self.scopes.last().into_iter().flatten();
        if let Some(known) =
            in_scope.copied().find(|&position| self.relations[position].alias == alias)
        {
            return known;
        }
        let position = self.relations.len();
        self.relations.push(HintedRelation { alias, marker: None });
        self.scopes.last_mut().into_iter().for_each(|scope| scope.push(position));
        position
    }

    fn mark_all(&mut self, tables: &mut TableWithJoins) -> Result<()> {
        self.mark(&mut tables.relation)?;
        tables
            .joins
            .iter_mut()
            .filter(|join| !is_lateral_view(join))
            .try_for_each(|join| self.mark(&mut join.relation))
    }

    fn mark(&mut self, table: &mut TableFactor) -> Result<()> {
        let (written_alias, name) = match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.mark_all(table_with_joins);
            }
            TableFactor::Table { name, alias, .. } => {
                (alias, name.0.last().and_then(|part| part.as_ident()).cloned())
            }
            TableFactor::Derived { lateral: false, alias, .. }
            | TableFactor::NestedJoin { alias, .. } => (alias, None),
            _ => return Ok(()),
        };
        let Some(Ident { value: name, .. }) =
            written_alias.as_ref().map(|alias| alias.name.clone()).or(name)
        else {
            return Ok(());
        };
        let name = name.to_lowercase();
        let mut marker = None;
        for &position in self.scopes.iter().flatten() {
            let relation = &mut self.relations[position];
            if relation.marker.is_none() && relation.alias == name {
                relation.marker =
                    Some(*marker.get_or_insert_with(|| HintMarker(super::unique_number())));
            }
        }
        let Some(marker) = marker else {
            return Ok(());
        };

        let alias = written_alias
            .replace(build::alias(&marker.to_alias(&name)))
            .or_else(|| Some(build::alias(&name)));
        let marked = std::mem::replace(table, build::one_row()?);
        *table = build::derived(build::select_all(marked, |_| {})?, alias);
        Ok(())
    }
}

fn skip_arguments(parser: &mut Parser) {
    let mut depth = usize::from(parser.consume_token(&Token::LParen));
    while depth > 0 {
        match parser.next_token().token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return,
            _ => {}
        }
    }
}

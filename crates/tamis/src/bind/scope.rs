//! What the names in an expression can mean.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use sqlparser::ast::{self, Ident, NamedWindowDefinition, TableAlias, With};
use tamis_functions::TypedExpr;
use tamis_model::markers::{HintMarker, is_marker};
use tamis_model::{Error, ErrorLocation, suggestion};

use crate::error::{EngineError, Result};
use crate::logical::{Alias, Attribute, NewColumns, Operator, Plan, unique_number};

/// Names ignore case.
pub(super) fn folded(name: &Ident) -> String {
    name.value.to_lowercase()
}

/// The name that an alias gives, and how a plan records it.
pub(super) fn read_alias(alias: &TableAlias) -> (String, Alias) {
    let written = folded(&alias.name);
    match HintMarker::from_alias(&written) {
        Some((marker, name)) => (name.into(), Alias::Hinted(marker)),
        None => (written.clone(), Alias::Name(written)),
    }
}

/// Rows, and the names of those of their columns that a query can see.
#[derive(Clone)]
pub(crate) struct Relation {
    pub plan: Plan,
    pub(super) columns: Vec<NamedColumn>,
}

/// A column as a query knows it.
#[derive(Clone)]
pub(super) struct NamedColumn {
    /// The database of its table, unless that has an alias.
    pub database: Option<String>,
    pub table: Option<String>,
    pub name: String,
    pub attribute: Attribute,
    /// True of each side's USING key, since the bare name is the key that they are merged into.
    pub needs_qualifier: bool,
    /// Whether it has its name from a struct's member.
    pub is_member: bool,
    /// Whether `*` leaves it out, as it does `INPUT__FILE__NAME`.
    pub is_virtual: bool,
    /// What naming it gives, if the user may not read it, or if a view has lost it.
    pub refusal: Option<Arc<Error>>,
    /// Whether a view has lost it. Its name is then no secret.
    pub is_lost: bool,
    /// Inside a view, whether it had members when the view was made.
    pub was_nested: Option<bool>,
}

impl NamedColumn {
    pub fn new(name: &str, attribute: Attribute) -> Self {
        Self {
            database: None,
            table: None,
            name: name.into(),
            attribute,
            needs_qualifier: false,
            is_member: false,
            is_virtual: false,
            refusal: None,
            is_lost: false,
            was_nested: None,
        }
    }

    /// For a column that the query has named. The refusal says where.
    pub fn check_readable(&self) -> Result<()> {
        self.refusal
            .as_deref()
            .map_or(Ok(()), |refusal| Err(refusal.clone().about(&self.name).into()))
    }

    /// For one that it takes in otherwise, as `*` does.
    pub fn check_implied(&self) -> Result<()> {
        self.refusal.as_deref().map_or(Ok(()), |refusal| Err(refusal.clone().into()))
    }

    /// Whether `name.x` means a part of it, and not a column of a table that has the same name.
    fn has_members(&self) -> bool {
        self.was_nested.unwrap_or_else(|| self.attribute.data_type.is_nested())
    }

    /// Whether `qualifiers` is nothing, its table, or its database and table.
    pub fn is_under(&self, qualifiers: &[String]) -> bool {
        let is = |known: &Option<String>, written| known.as_ref() == Some(written);
        match qualifiers {
            [] => !self.needs_qualifier,
            [table] => is(&self.table, table),
            [database, table] => is(&self.database, database) && is(&self.table, table),
            _ => false,
        }
    }

    pub fn full_name(&self) -> String {
        match &self.table {
            Some(table) if !is_marker(table) => format!("{table}.{}", self.name),
            _ => self.name.clone(),
        }
    }
}

impl Relation {
    /// All of a plan's columns, under their own names.
    pub(super) fn of(plan: Plan) -> Self {
        let named = |column: &Attribute| NamedColumn::new(column.name(), column.clone());
        Self { columns: plan.columns.iter().map(named).collect(), plan }
    }

    /// The column that is written `table.name`.
    pub fn column(&self, table: &str, name: &str) -> Result<Attribute> {
        let parts = [table.to_string(), name.to_string()];
        let scope = Scope::new(&self.columns, Enclosing::default());
        let found = scope.local_column(&parts)?.filter(|(_, used)| *used == parts.len());
        Ok(found.ok_or_else(|| scope.unknown(&parts))?.0.attribute.clone())
    }

    /// As [`Self::column`], for a value that stays in its row, and so need not be one that the user may read.
    pub fn carried_column(&self, table: &str, name: &str) -> Result<Attribute> {
        let found = self
            .columns
            .iter()
            .find(|column| column.name == name && column.table.as_deref() == Some(table));
        found.map_or_else(|| self.column(table, name), |column| Ok(column.attribute.clone()))
    }

    /// The same rows, where a query can name only the columns of the tables that pass the test.
    pub fn showing(&self, is_shown: impl Fn(Option<&str>) -> bool) -> Self {
        let shown = self.columns.iter().filter(|column| is_shown(column.table.as_deref()));
        Self { plan: self.plan.clone(), columns: shown.cloned().collect() }
    }

    /// The same names, for a plan that has a column for each of this one's, in order.
    pub fn with_plan(&self, plan: Plan) -> Self {
        let moved = |column: &NamedColumn| {
            let Some(position) = self.plan.columns.iter().position(|old| *old == column.attribute)
            else {
                return column.refusal.is_some().then(|| column.clone());
            };
            Some(NamedColumn { attribute: plan.columns[position].clone(), ..column.clone() })
        };
        Self { columns: self.columns.iter().filter_map(moved).collect(), plan }
    }

    pub(super) fn attributes(&self) -> Vec<Attribute> {
        self.columns.iter().map(|column| column.attribute.clone()).collect()
    }

    pub(super) fn qualified(mut self, database: Option<&str>, table: &str) -> Self {
        self.columns.retain(|column| !column.needs_qualifier);
        for column in &mut self.columns {
            column.database = database.map(Into::into);
            column.table = Some(table.into());
        }
        self
    }

    /// Gives each name a column of its own. `SELECT id AS a, id AS b` has one for both, but a
    /// grouping set above it may keep `a` and leave out `b`.
    pub(super) fn without_shared_columns(mut self) -> Self {
        let mut copies = NewColumns::default();
        let mut seen = HashSet::new();
        for column in self.columns.iter_mut().filter(|column| !column.needs_qualifier) {
            if !seen.insert(column.attribute.column.clone()) {
                column.attribute = copies.add(&column.name, column.attribute.typed());
            }
        }
        Self { plan: copies.over(self.plan), ..self }
    }

    /// `relation AS alias [(column, ...)]`. A second column called `id` becomes `id:1`.
    pub(super) fn aliased(self, alias: &TableAlias) -> Result<Self> {
        let (name, label) = read_alias(alias);
        let mut aliased = self.qualified(None, &name);
        let given = alias.columns.len();
        let needed = aliased.columns.len();
        if alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()) {
            return Err(Error::unsupported("an alias can only list names").about(&name).into());
        } else if given > 0 && given != needed {
            let message = format!("{name} has {needed} columns, but its alias names {given}");
            return Err(Error::invalid(message).about(&name).into());
        }
        // They are new columns only so that plans show their new names.
        let mut renamed = NewColumns::default();
        for (column, written) in aliased.columns.iter_mut().zip(&alias.columns) {
            column.check_implied()?;
            column.name = folded(&written.name);
            let value = column.attribute.expr();
            column.attribute = column.attribute.renamed(&name, &column.name);
            renamed.define(column.attribute.clone(), value);
        }
        let mut repeats = HashMap::new();
        for column in &mut aliased.columns {
            let count =
                repeats.entry(column.name.clone()).and_modify(|count| *count += 1).or_insert(0);
            if *count > 0 {
                column.name = format!("{}:{count}", column.name);
            }
        }
        Ok(Self { plan: renamed.over(aliased.plan).below(Operator::Alias(label)), ..aliased })
    }
}

/// What a query can see of those around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Enclosing<'a> {
    /// The nearest WITH clause, and how many of its queries are visible.
    pub ctes: Option<(&'a Ctes<'a>, usize)>,
    /// That of the expression that the query is in.
    pub scope: Option<&'a Scope<'a>>,
}

/// The queries of one WITH clause.
pub(super) struct Ctes<'a> {
    pub queries: &'a [ast::Cte],
    pub is_recursive: bool,
    /// How often each has been bound.
    pub uses: Vec<Cell<usize>>,
    /// Set while the later rounds of a recursive query are bound: what its name means in them.
    pub work_table: Option<Relation>,
    pub around: Enclosing<'a>,
}

impl<'a> Ctes<'a> {
    pub fn new(with: Option<&'a With>, around: Enclosing<'a>) -> Result<Self> {
        let queries = with.map_or(&[][..], |with| &with.cte_tables);
        let mut names = HashSet::new();
        for name in queries.iter().map(|cte| folded(&cte.alias.name)) {
            if !names.insert(name.clone()) {
                let message = format!("WITH defines {name} twice; rename one");
                return Err(Error::invalid(message).about(&name).into());
            }
        }
        let is_recursive = with.is_some_and(|with| with.recursive);
        let uses = vec![Cell::new(0); queries.len()];
        Ok(Self { queries, is_recursive, uses, work_table: None, around })
    }

    /// What the query after the clause sees.
    pub fn enclosing(&'a self) -> Enclosing<'a> {
        self.before(self.queries.len())
    }

    /// What the query at `position` sees.
    pub fn before(&'a self, position: usize) -> Enclosing<'a> {
        Enclosing { ctes: Some((self, position)), scope: self.around.scope }
    }
}

/// One of a SELECT's own columns, which its later clauses may name.
#[derive(Clone)]
pub(super) struct SelectColumn {
    pub name: String,
    pub value: TypedExpr,
    /// See [`NamedColumn::is_member`].
    pub is_member: bool,
}

impl From<&NamedColumn> for SelectColumn {
    fn from(column: &NamedColumn) -> Self {
        Self {
            name: column.name.clone(),
            value: column.attribute.typed(),
            is_member: column.is_member,
        }
    }
}

/// The names that an expression can use.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub columns: &'a [NamedColumn],
    /// Those of the lambdas that the expression is inside, innermost first. They hide every other name.
    pub lambda_parameters: &'a [NamedColumn],
    /// The SELECT's columns that hide an input column of the same name, and those that do not.
    pub preferred_aliases: &'a [SelectColumn],
    pub aliases: &'a [SelectColumn],
    pub windows: &'a [NamedWindowDefinition],
    pub enclosing: Enclosing<'a>,
    /// The same in all the clauses of one SELECT.
    pub number: u64,
}

impl<'a> Scope<'a> {
    pub fn new(columns: &'a [NamedColumn], enclosing: Enclosing<'a>) -> Self {
        let number = unique_number();
        Self {
            columns,
            lambda_parameters: &[],
            preferred_aliases: &[],
            aliases: &[],
            windows: &[],
            enclosing,
            number,
        }
    }

    /// For a subquery in an expression of this scope.
    pub fn around_subquery(&'a self) -> Enclosing<'a> {
        Enclosing { ctes: self.enclosing.ctes, scope: Some(self) }
    }

    fn and_enclosing(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.enclosing.scope)
    }

    /// The column that `expr` is, in this scope or one around it.
    pub fn attribute(&self, expr: &Expr) -> Option<&'a Attribute> {
        let wanted = expr.try_as_col()?;
        let columns = self
            .and_enclosing()
            .flat_map(|scope| scope.columns.iter().chain(scope.lambda_parameters));
        columns.map(|column| &column.attribute).find(|attribute| attribute.column == *wanted)
    }

    /// What `a.b.c` begins with, and how many of its parts that took. The rest are members.
    pub fn resolve(&self, parts: &[String]) -> Result<(TypedExpr, usize)> {
        let column = |(column, used): (&NamedColumn, usize)| (column.attribute.typed(), used);
        let parameter = |scope: &Scope<'a>| {
            scope
                .lambda_parameters
                .iter()
                .find(|parameter| parameter.name == parts[0])
                .map(|parameter| (parameter.attribute.typed(), 1))
        };
        if let Some(found) = parameter(self) {
            return Ok(found);
        }
        let local = self.local_column(parts);
        let is_qualified = matches!(local, Ok(Some((_, 2..))));
        if let Some(value) = alias(self.preferred_aliases, parts)?.filter(|_| !is_qualified) {
            return Ok((value, 1));
        } else if let Some(found) = local? {
            return Ok(column(found));
        } else if let Some(value) = alias(self.aliases, parts)? {
            return Ok((value, 1));
        }
        for scope in self.and_enclosing().skip(1) {
            if let Some(found) = parameter(scope) {
                return Ok(found);
            } else if let Some(found) = scope.local_column(parts)? {
                return Ok(column(found));
            }
        }
        Err(self.unknown(parts))
    }

    /// The longest start of `parts` that names a column of this scope alone.
    pub fn local_column(&self, parts: &[String]) -> Result<Option<(&'a NamedColumn, usize)>> {
        for used in (1..=parts.len().min(3)).rev() {
            let qualifiers = &parts[..used - 1];
            let name = &parts[used - 1];
            let can_be_meant = |column: &&NamedColumn| {
                column.name == *name
                    && column.is_under(qualifiers)
                    && (used == parts.len() || column.has_members())
            };
            let mut found = self.columns.iter().filter(can_be_meant);
            let Some(first) = found.next() else {
                continue;
            };
            if found.any(|other| other.attribute != first.attribute) {
                return Err(ambiguous(&parts[..used]));
            }
            first.check_readable()?;
            return Ok(Some((first, used)));
        }
        Ok(None)
    }

    pub fn unknown(&self, parts: &[String]) -> EngineError {
        let name = parts.last().map_or("", String::as_str);
        let visible = || {
            self.columns
                .iter()
                .filter(|column| !is_marker(&column.name) && column.refusal.is_none())
        };
        let near = suggestion(name, visible().map(|column| &column.name));
        let known: Vec<_> = visible().take(20).map(NamedColumn::full_name).collect();
        let has_namesake = visible().any(|column| column.name == name);
        let help = if known.is_empty() || (!near.is_empty() && !has_namesake) {
            near
        } else {
            format!("; the columns here are {}", known.join(", "))
        };
        let message = format!("column {} does not exist{help}", parts.join("."));
        Error::invalid(message)
            .coded(tamis_model::sql_state::UNDEFINED_COLUMN)
            .at(ErrorLocation::Named(parts.to_vec()))
            .into()
    }
}

fn alias(aliases: &[SelectColumn], parts: &[String]) -> Result<Option<TypedExpr>> {
    let can_be_meant = |column: &&SelectColumn| {
        column.name == parts[0] && (parts.len() == 1 || column.value.data_type.is_nested())
    };
    let mut found = aliases.iter().filter(can_be_meant);
    match found.next() {
        Some(first) if found.any(|other| other.value.expr != first.value.expr) => {
            Err(ambiguous(&parts[..1]))
        }
        first => Ok(first.map(|column| column.value.clone())),
    }
}

fn ambiguous(parts: &[String]) -> EngineError {
    let remedy = match parts {
        [_] => "put its table's alias before it",
        _ => "give the tables, or their columns, names of their own",
    };
    let message = format!("column {} is ambiguous; {remedy}", parts.join("."));
    Error::invalid(message)
        .coded(tamis_model::sql_state::AMBIGUOUS_COLUMN)
        .at(ErrorLocation::Named(parts.to_vec()))
        .into()
}

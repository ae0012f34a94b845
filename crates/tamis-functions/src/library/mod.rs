//! Every function that SQL can call. `SHOW FUNCTIONS` and `docs/functions.md` are made from here.
//!
//! Where Hive and MaxCompute both have a function, it follows Hive unless its arguments say
//! otherwise.

mod aggregates;
mod choices;
mod collections;
mod dates;
mod generators;
mod json;
mod math;
mod operators;
mod regex;
mod text;
mod windows;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable};
use tamis_model::{Error, suggestion};

pub use self::aggregates::own_aggregate;
pub(crate) use self::choices::unify_case;
pub use self::dates::{universal, zone};
pub(crate) use self::generators::Generated;
pub use self::windows::own_window_function;
use crate::call::{Call, Clauses, Environment, Origin};

const GROUPS: [(&str, &[Function]); 10] = [
    ("Aggregates", aggregates::ALL),
    ("Windows", windows::ALL),
    ("Choices, casts and context", choices::ALL),
    ("Numbers", math::ALL),
    ("Text", text::ALL),
    ("Regular expressions", regex::ALL),
    ("Dates and times", dates::ALL),
    ("JSON", json::ALL),
    ("Arrays, maps and structs", collections::ALL),
    ("Generators", generators::ALL),
];

pub struct Function {
    /// Its names, and then its arguments, from which their count is read: those in brackets may
    /// be left out, and `...` allows more.
    pub usage: &'static str,
    pub about: &'static str,
    pub(crate) plan: Plan,
}

type Planner = fn(Call) -> Result<Expr>;

#[derive(Clone, Copy)]
pub(crate) enum Plan {
    Scalar(Planner),
    Aggregate(Planner),
    Window(Planner),
    Generator(fn(Call) -> Result<Generated>),
}

const fn scalar(usage: &'static str, about: &'static str, plan: Planner) -> Function {
    Function { usage, about, plan: Plan::Scalar(plan) }
}

impl Function {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        GROUPS.iter().flat_map(|(_, functions)| *functions)
    }

    pub(crate) fn find(name: &str) -> Option<&'static Self> {
        Self::all().chain(operators::ALL).find(|function| {
            function.usage.contains(name) && function.names().any(|known| known == name)
        })
    }

    pub fn named(name: &str) -> tamis_model::Result<&'static Self> {
        Self::find(name).ok_or_else(|| {
            let help = match suggestion(name, Self::all().flat_map(Self::names)) {
                near if near.is_empty() => "; SHOW FUNCTIONS lists those that do".into(),
                near => near,
            };
            Error::invalid(format!("function {name} does not exist{help}")).about(name)
        })
    }

    /// False for an aggregate, a window function and a generator.
    pub fn is_scalar(&self) -> bool {
        matches!(self.plan, Plan::Scalar(_))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.usage.split('(').next().unwrap_or_default().split(", ")
    }

    fn takes(&self, count: usize) -> bool {
        let (_, listed) = self.usage.split_once('(').unwrap_or_default();
        let among =
            |text: &str| text.split(',').filter(|part| part.contains(char::is_alphabetic)).count();
        let required = among(listed.split('[').next().unwrap_or_default());
        count >= required && (listed.contains("...") || count <= among(listed))
    }

    pub(crate) fn call<'a>(
        &self,
        arguments: Vec<Expr>,
        clauses: Clauses,
        schema: &'a DFSchema,
        environment: &'a Environment,
    ) -> Result<Call<'a>> {
        let name = self.names().next().unwrap_or_default();
        let count = arguments.len();
        let known = |argument: &Expr| {
            let literal = argument.as_literal().cloned();
            literal.ok_or_else(|| argument.get_type(schema).unwrap_or(DataType::Null))
        };
        let known = arguments.iter().map(known).collect();
        let zone = environment.zone;
        let origin = Arc::new(Origin { function: name, arguments: known, zone });
        let call = Call { name, arguments, schema, environment, clauses, origin };
        if self.takes(count) {
            Ok(call)
        } else {
            Err(call.refusal(format!("it was given {count} arguments; write {}", self.usage)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `TAMIS_REWRITE` set, this writes the list instead.
    #[test]
    fn the_manual_lists_every_function_once() -> std::io::Result<()> {
        let mut names: Vec<_> = Function::all().flat_map(Function::names).collect();
        names.sort_unstable();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);

        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
        let page = std::fs::read_to_string(path)?;
        let mut made = page.split("\n## ").next().unwrap_or_default().to_string();
        for (title, functions) in GROUPS {
            made += &format!("\n## {title}\n\n| Function | Gives |\n|---|---|\n");
            for Function { usage, about, .. } in functions {
                made += &format!("| `{usage}` | {} |\n", about.replace('|', "\\|"));
            }
        }
        if std::env::var_os("TAMIS_REWRITE").is_some() {
            return std::fs::write(path, made);
        }
        assert!(page == made, "docs/functions.md is out of date; run this with TAMIS_REWRITE=1");
        Ok(())
    }
}

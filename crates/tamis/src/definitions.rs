//! The functions and variables that a session has defined for itself.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_catalog::{FunctionEntry, TableEntry, Version};
use tamis_functions::{HostFunction, TypedExpr};
use tamis_sql::{FunctionBody, FunctionDefinition, Parameter, Query};

use crate::settings::{Clock, Settings};

/// A function that is not built in.
#[derive(Clone, Debug)]
pub(crate) enum UserFunction {
    /// With the database in which the tables and functions that it names are looked for.
    Declared(Arc<FunctionDefinition>, String),
    /// One that the program which hosts the session has supplied.
    Host(HostFunction),
}

impl UserFunction {
    pub fn stored(entry: &FunctionEntry) -> tamis_model::Result<Self> {
        Ok(Self::Declared(
            Arc::new(tamis_sql::parse_function(&entry.statement)?),
            entry.database.clone(),
        ))
    }

    /// Whether it names a Java class, and so cannot be called.
    pub fn is_class(&self) -> bool {
        matches!(self, Self::Declared(definition, _) if matches!(definition.body, FunctionBody::Class(_)))
    }
}

/// Variables and parameters, by name.
pub(crate) type Variables = Arc<HashMap<String, Variable>>;

/// What a script's variable, or a parameter of a view, stands for.
#[derive(Clone, Debug)]
pub(crate) enum Variable {
    /// A literal.
    Scalar(TypedExpr),
    Table(Arc<TableVariable>),
}

/// `@name := query`. It is bound wherever it is used, so that keys and predicates reach its tables. It keeps all
/// that it takes to give the rows that it would have given when it was assigned.
#[derive(Debug)]
pub(crate) struct TableVariable {
    pub query: Query,
    pub settings: Settings,
    pub stored_functions: Arc<[FunctionEntry]>,
    pub clock: Clock,
    pub parameters: Arc<[Parameter]>,
    pub variables: Variables,
    pub functions: Arc<HashMap<String, UserFunction>>,
    /// The tables and views that it read, as they were then.
    pub reads: Vec<TableEntry>,
    pub version: Version,
    /// Stands for what an open transaction had written.
    pub staged_id: u64,
}

/// The type that each placeholder was found to need, by its number from 1.
pub(crate) type InferredTypes =
    parking_lot::Mutex<std::collections::BTreeMap<usize, arrow::datatypes::DataType>>;

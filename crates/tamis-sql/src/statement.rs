//! Statements, as parsed. Names are in lower case, and have not been looked up.

use std::collections::BTreeMap;

use sqlparser::ast::Expr;
use tamis_model::{Column, ColumnType};

use crate::Query;

#[derive(Debug)]
pub enum Statement {
    Query(Query),
    Insert(Insert),
    /// The statement inside is a query or an insert.
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    CreateTable(Box<CreateTable>),
    /// `ALTER TABLE t CLUSTERED BY ...`, or with `None`, `NOT CLUSTERED`.
    Recluster {
        table: String,
        clustering: Option<Clustering>,
    },
    DropTable {
        table: String,
        if_exists: bool,
    },
    Describe {
        table: String,
    },
    ShowTables {
        pattern: Option<String>,
    },
    ShowPartitions {
        table: String,
    },
    Set {
        key: String,
        value: String,
    },
    /// `SET key`, or with `None`, a bare `SET`.
    ShowSettings {
        key: Option<String>,
    },
}

#[derive(Debug)]
pub struct Insert {
    pub table: String,
    pub overwrite: bool,
    /// The PARTITION clause. A column with no value is dynamic.
    pub partition: Vec<(String, Option<Expr>)>,
    /// Empty if the statement lists none.
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Debug, Default)]
pub struct CreateTable {
    pub table: String,
    pub if_not_exists: bool,
    pub like: Option<String>,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    pub partitioned_by: Vec<PartitionColumn>,
    pub clustering: Option<Clustering>,
    pub properties: BTreeMap<String, String>,
    pub query: Option<Query>,
}

#[derive(Debug)]
pub struct PartitionColumn {
    pub name: String,
    /// Left out when the column is one of the column list's, or of the query's.
    pub column_type: Option<ColumnType>,
    pub comment: Option<String>,
}

#[derive(Debug)]
pub struct Clustering {
    pub columns: Vec<String>,
    /// Each column, and whether it descends.
    pub sorted_by: Vec<(String, bool)>,
    pub buckets: u32,
}

//! Statements, as parsed. Names are in lower case, and have not been looked up.

use std::collections::BTreeMap;

use sqlparser::ast::{BinaryOperator, Expr};
use tamis_model::{Column, ColumnType, Format};

use crate::Query;

#[derive(Debug)]
pub enum Statement {
    Query(Query),
    Insert(Insert),
    Load(Load),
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
    Partitions {
        table: String,
        change: PartitionChange,
    },
    /// `MSCK`. Without `REPAIR`, it only reports.
    Repair {
        table: String,
        only_report: bool,
        add: bool,
        drop: bool,
    },
    DropTable {
        table: String,
        if_exists: bool,
    },
    /// `in_full` is for FORMATTED and EXTENDED.
    Describe {
        table: String,
        partition: Vec<PartitionTest>,
        in_full: bool,
    },
    ShowCreateTable {
        table: String,
    },
    ShowBuckets {
        table: String,
        partition: Vec<PartitionTest>,
    },
    ShowTables {
        pattern: Option<String>,
    },
    ShowPartitions {
        table: String,
        partition: Vec<PartitionTest>,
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

/// A column with no value is dynamic.
pub type PartitionClause = Vec<(String, Option<Expr>)>;

/// One comparison in a clause that chooses among partitions.
#[derive(Debug)]
pub struct PartitionTest {
    pub column: String,
    pub op: BinaryOperator,
    pub value: Expr,
}

#[derive(Debug)]
pub enum PartitionChange {
    /// Each may have a location.
    Add {
        partitions: Vec<(PartitionClause, Option<String>)>,
        if_not_exists: bool,
    },
    Drop {
        choices: Vec<Vec<PartitionTest>>,
        if_exists: bool,
    },
    Rename {
        from: PartitionClause,
        to: PartitionClause,
    },
}

#[derive(Debug)]
pub struct Load {
    pub path: String,
    pub is_local: bool,
    pub overwrite: bool,
    pub table: String,
    pub partition: PartitionClause,
}

#[derive(Debug)]
pub struct Insert {
    pub table: String,
    pub overwrite: bool,
    pub partition: PartitionClause,
    /// Empty if the statement lists none.
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Debug, Default)]
pub struct CreateTable {
    pub table: String,
    pub if_not_exists: bool,
    pub is_external: bool,
    pub like: Option<String>,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    pub partitioned_by: Vec<PartitionColumn>,
    pub clustering: Option<Clustering>,
    pub format: Format,
    /// Whether it says `USING`, and so is bucketed by Spark's hash.
    pub is_sparks: bool,
    pub location: Option<String>,
    /// Those that the format has not used up.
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
    /// False if `sorted_by` is only the cluster key, for want of a SORTED BY.
    pub is_order_given: bool,
    pub buckets: u32,
}

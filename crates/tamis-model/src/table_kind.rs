//! Whose a table's files are, and where.

use serde::{Deserialize, Serialize};

use crate::name::TableName;
use crate::uri::Uri;
use crate::{ColumnId, ColumnType};

/// What sort of table it is, which decides what Tamis may do to its files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    /// Tamis writes its files, and removes them. They are in the warehouse, or under a URI in a
    /// remote store.
    Managed { remote_location: Option<Uri> },
    /// As `Managed`, but only the session whose lease is `owner` sees it, and it ends with that.
    Temporary { owner: String },
    /// Its files are in this absolute directory, which other engines read and write too. It has an owner
    /// if it is temporary.
    External { location: Uri, owner: Option<String> },
    /// An Iceberg table, which Tamis only reads. This is its directory, or one of its metadata files.
    Iceberg { location: Uri },
    /// It has no files, and stands for a query.
    View(View),
}

/// The query of a view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// As it was written, with its variables filled in.
    pub query: String,
    /// The database that was in use then.
    pub database: String,
    /// What the query then called each of the view's columns.
    pub outputs: Vec<String>,
    pub inputs: Vec<ViewInput>,
    /// Each name starts with `@`.
    pub parameters: Vec<(String, ColumnType)>,
    /// The lease of the session that it ends with, if it is temporary.
    pub owner: Option<String>,
}

/// A table, a view, a file, a generator or a struct that a view reads, as it was when the view was made. `*` goes on meaning these
/// columns, in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewInput {
    pub name: TableName,
    /// What tells it from other inputs of that name, such as its `AS OF`. Usually it is empty.
    pub qualifier: String,
    /// The ids of its columns mean nothing in another table of that name. `None` if another system numbers them.
    pub table_id: Option<i64>,
    pub columns: Vec<(ColumnId, String)>,
    /// The names of those that were structs, arrays or maps. Only for those is `a.b` a member of `a`.
    pub nested: Vec<String>,
}

impl TableKind {
    /// Whether its files are the warehouse's alone.
    pub fn owns_files(&self) -> bool {
        matches!(self, Self::Managed { .. } | Self::Temporary { .. })
    }

    /// Whether other engines find its files, or their URLs, in the warehouse's directories.
    pub fn has_hive_layout(&self) -> bool {
        matches!(self, Self::Managed { .. })
    }

    /// The lease of the session that it ends with, if it is temporary.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Temporary { owner } | Self::External { owner: Some(owner), .. } => Some(owner),
            Self::View(view) => view.owner.as_deref(),
            _ => None,
        }
    }

    /// Its LOCATION, if its files are outside the warehouse.
    pub fn location(&self) -> Option<&Uri> {
        self.external_location().or(self.remote_location()).or(self.iceberg_location())
    }

    /// The directory of an external table.
    pub fn external_location(&self) -> Option<&Uri> {
        match self {
            Self::External { location, .. } => Some(location),
            _ => None,
        }
    }

    pub fn iceberg_location(&self) -> Option<&Uri> {
        match self {
            Self::Iceberg { location } => Some(location),
            _ => None,
        }
    }

    /// Where a managed table's new files are uploaded to, if they are.
    pub fn remote_location(&self) -> Option<&Uri> {
        match self {
            Self::Managed { remote_location } => remote_location.as_ref(),
            _ => None,
        }
    }

    pub fn as_view(&self) -> Option<&View> {
        match self {
            Self::View(view) => Some(view),
            _ => None,
        }
    }
}

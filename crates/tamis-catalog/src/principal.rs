//! Users and roles, with what they have been granted.

use std::collections::BTreeSet;

use tamis_model::{ColumnId, PrincipalId, Privilege, Uri};

use crate::entries::{TableId, Version};

/// A user or a role. The two share one space of names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub name: String,
    pub id: PrincipalId,
    /// Commits up to this one were not its own, whatever name they have.
    pub created_after: Version,
    /// What a user's password is checked by. A role has none.
    pub verifier: Option<String>,
    /// Some may have been dropped.
    pub roles: BTreeSet<PrincipalId>,
    pub grants: BTreeSet<Grant>,
}

/// One privilege on one thing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub on: Securable,
    pub privilege: Privilege,
}

/// What a privilege is on. A table and a column are known by id, so their grants follow them through a rename or an
/// UNDROP, and do not pass to another of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Securable {
    /// Its grants go when it is dropped.
    Database(String),
    Table(TableId),
    Column(TableId, ColumnId),
    /// An absolute directory, or a prefix in a remote store.
    Location(Uri),
}

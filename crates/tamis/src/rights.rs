//! What a user may do: their own grants and their roles', and everything to the tables that they own.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use tamis_catalog::{CommitEntry, Grant, Principal, Securable, TableEntry, Version};
use tamis_model::{Column, Error, ErrorKind, PrincipalId, Privilege, Result, Uri, split_catalog};

/// The role that has every right. It is built in, and not in the catalog.
pub(crate) const ADMIN_ROLE: &str = "admin";
pub(crate) const ADMIN_ROLE_ID: PrincipalId = 0;

/// Whose rights a statement or a view has, and what they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rights {
    /// `None` for the administrator.
    pub user: Option<PrincipalId>,
    /// `None` if there is no limit.
    granted: Option<Arc<Granted>>,
    /// Inside a view of an attached catalog, that catalog. They then hold for nothing outside it.
    confined_to: Option<Arc<str>>,
}

/// All that one user has been granted.
#[derive(Debug)]
struct Granted {
    user_name: String,
    created_after: Version,
    grants: BTreeSet<Grant>,
}

/// The principal with this id, and every role that it has, directly or through others.
pub(crate) fn with_roles(id: PrincipalId, all: &[Arc<Principal>]) -> BTreeSet<PrincipalId> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![id]);
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(
                all.iter()
                    .filter(|principal| principal.id == id)
                    .flat_map(|principal| &principal.roles),
            );
        }
    }
    found
}

fn is_in_catalog(on: &Securable, catalog: &str) -> bool {
    matches!(on, Securable::Database(name) if split_catalog(name).is_some_and(|(owner, _)| owner == catalog))
}

impl Rights {
    /// `None` if the user has been dropped.
    pub fn of_user(id: PrincipalId, all: &[Arc<Principal>]) -> Option<Self> {
        let user = all.iter().find(|principal| principal.id == id)?;
        let (user_name, created_after) = (user.name.clone(), user.created_after);
        let held = with_roles(id, all);
        let grants = all
            .iter()
            .filter(|principal| held.contains(&principal.id))
            .flat_map(|principal| principal.grants.iter().cloned());
        let granted = (!held.contains(&ADMIN_ROLE_ID))
            .then(|| Arc::new(Granted { user_name, created_after, grants: grants.collect() }));
        Some(Self { user: Some(id), granted, confined_to: None })
    }

    /// Whoever can change an attached catalog can give its views any text, and has no rights here.
    pub fn confined_to(&self, catalog: &str) -> Self {
        Self { confined_to: Some(catalog.into()), ..self.clone() }
    }

    pub fn is_administrator(&self) -> bool {
        self.granted.is_none() && self.confined_to.is_none()
    }

    fn has(&self, privilege: Privilege, on: Securable) -> bool {
        self.confined_to.as_ref().is_none_or(|catalog| is_in_catalog(&on, catalog))
            && self
                .granted
                .as_ref()
                .is_none_or(|granted| granted.grants.contains(&Grant { on, privilege }))
    }

    pub fn has_on_database(&self, privilege: Privilege, database: &str) -> bool {
        self.is_administrator() || self.has(privilege, Securable::Database(database.into()))
    }

    pub fn owns(&self, entry: &TableEntry) -> bool {
        entry.table.owned_by == self.user && self.confined_to.is_none()
    }

    /// On the whole table, and not just some columns.
    pub fn has_on_table(&self, privilege: Privilege, entry: &TableEntry) -> bool {
        self.has(privilege, Securable::Table(entry.id))
            || self.owns(entry)
            || self.has_on_database(privilege, &entry.table.name.database)
    }

    pub fn may_read_column(&self, entry: &TableEntry, column: &Column) -> bool {
        self.has_on_table(Privilege::Select, entry)
            || self.has(Privilege::Select, Securable::Column(entry.id, column.id))
    }

    /// Whether it may see all of the table's definition, which takes some privilege on the whole of it.
    pub fn sees_definition(&self, entry: &TableEntry) -> bool {
        Privilege::ALL
            .into_iter()
            .any(|privilege| privilege != Privilege::Create && self.has_on_table(privilege, entry))
    }

    /// The columns whose names and types it may see.
    pub fn visible_columns<'a>(
        &'a self,
        entry: &'a TableEntry,
    ) -> impl Iterator<Item = &'a Column> {
        let sees_all = self.sees_definition(entry);
        entry
            .table
            .all_columns()
            .filter(move |column| sees_all || self.may_read_column(entry, column))
    }

    /// Whether it has a privilege on any database of an attached catalog.
    pub fn sees_catalog(&self, catalog: &str) -> bool {
        let is_within = |grant: &Grant| is_in_catalog(&grant.on, catalog);
        self.granted.as_ref().is_none_or(|granted| granted.grants.iter().any(is_within))
    }

    /// Whether it may see a commit's statement, which may hold values of other tables.
    pub fn sees_statement(&self, commit: &CommitEntry) -> bool {
        self.granted.as_ref().is_none_or(|granted| {
            commit.user.as_ref() == Some(&granted.user_name)
                && commit.version > granted.created_after
        })
    }

    /// Whether the table is listed for it.
    pub fn sees(&self, entry: &TableEntry) -> bool {
        self.is_administrator() || self.visible_columns(entry).next().is_some()
    }

    /// The directories on which it has a privilege. `None` if there is no limit.
    pub fn locations(&self, privilege: Privilege) -> Option<Vec<Uri>> {
        if self.confined_to.is_some() {
            return Some(Vec::new());
        }
        let location = |grant: &Grant| match &grant.on {
            Securable::Location(uri) if grant.privilege == privilege => Some(uri.clone()),
            _ => None,
        };
        Some(self.granted.as_ref()?.grants.iter().filter_map(location).collect())
    }

    /// "permission denied: user ... `lack`".
    pub fn refusal(&self, lack: impl Display) -> Error {
        let user = self.granted.as_ref().map_or("", |granted| &granted.user_name);
        let message = match &self.confined_to {
            None => format!("user {user} {lack}"),
            Some(catalog) => format!(
                "a view of catalog {catalog} may read only the tables of that catalog which its reader may, and it {lack}"
            ),
        };
        Error::new(ErrorKind::Forbidden, format!("permission denied: {message}"))
    }

    /// The refusal for want of a privilege, which is written as GRANT has it.
    pub fn lacks(&self, privilege: impl Display) -> Error {
        let remedy =
            if self.confined_to.is_some() { "" } else { "; an administrator can GRANT it" };
        self.refusal(format_args!("lacks {privilege}{remedy}"))
    }

    pub fn check_table(&self, privilege: Privilege, entry: &TableEntry) -> Result<()> {
        let name = &entry.table.name;
        let lack = || self.lacks(format_args!("{privilege} ON TABLE {name}")).about(&name.table);
        self.has_on_table(privilege, entry).then_some(()).ok_or_else(lack)
    }

    pub fn check_database(&self, privilege: Privilege, database: &str) -> Result<()> {
        let lack = || self.lacks(format_args!("{privilege} ON DATABASE {database}"));
        self.has_on_database(privilege, database).then_some(()).ok_or_else(lack)
    }

    /// The refusal does not name the column, which the user may not know of.
    pub fn check_column(&self, entry: &TableEntry, column: &Column) -> Result<()> {
        let lack = || {
            self.lacks(format_args!("SELECT on a column of {} that this reads", entry.table.name))
        };
        self.may_read_column(entry, column).then_some(()).ok_or_else(lack)
    }

    /// `action` completes "may not ...".
    pub fn check_administrator(&self, action: impl Display) -> Result<()> {
        self.is_administrator().then_some(()).ok_or_else(|| {
            self.refusal(format_args!("may not {action}; only an administrator may"))
        })
    }
}

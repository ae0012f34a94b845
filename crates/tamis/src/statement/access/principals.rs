//! CREATE, ALTER and DROP of users and roles; GRANT and REVOKE.

use std::collections::BTreeSet;
use std::sync::Arc;

use tamis_catalog::{Change, Grant, Principal, Securable};
use tamis_model::{PrincipalId, Privilege, sql_state};
use tamis_sql::{AccessCommand, GrantTarget, Granted, Grantee, PrincipalKind};

use crate::context::QueryContext;
use crate::error::{EngineError, ErrorKind, Result};
use crate::password::PasswordVerifier;
use crate::rights::{ADMIN_ROLE, ADMIN_ROLE_ID, with_roles};
use crate::roots::without_links;

const MAX_NAME_BYTES: usize = 128;
const MAX_PASSWORD_BYTES: usize = 1024;

pub(super) fn kind_of(principal: &Principal) -> PrincipalKind {
    if principal.verifier.is_some() { PrincipalKind::User } else { PrincipalKind::Role }
}

pub(super) fn find<'a>(
    all: &'a [Arc<Principal>],
    kind: Option<PrincipalKind>,
    name: &str,
) -> Result<&'a Principal> {
    let found = all.iter().find(|principal| {
        principal.name == name && kind.is_none_or(|kind| kind == kind_of(principal))
    });
    found.map(AsRef::as_ref).ok_or_else(|| {
        let message = match kind {
            _ if name == ADMIN_ROLE => format!(
                "the role {name} is built in, has every right, and can only be granted and revoked"
            ),
            Some(PrincipalKind::User) => {
                format!("user {name} does not exist; SHOW USERS lists those that do")
            }
            Some(PrincipalKind::Role) => {
                format!("role {name} does not exist; SHOW ROLES lists those that do")
            }
            None => format!("{name} is no user or role; SHOW USERS and SHOW ROLES list them"),
        };
        EngineError::new(ErrorKind::NotFound, message).coded(sql_state::UNDEFINED_OBJECT)
    })
}

/// A client may have made the verifier itself, as `psql` does, so that the password never leaves it.
fn verifier(password: &str) -> Result<String> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains('\0') {
        return Err(EngineError::invalid(format!(
            "a password has 1 to {MAX_PASSWORD_BYTES} bytes, none of them zero"
        )));
    }
    let made = PasswordVerifier::from_text(password);
    Ok(made
        .unwrap_or_else(|| PasswordVerifier::new(password, &rand::random::<[u8; 16]>()))
        .to_text())
}

fn replace(old: &Principal, new: Option<Principal>) -> Change {
    Change::SetPrincipal { name: old.name.clone(), old: Some(old.clone()), new }
}

pub(crate) fn run(context: &QueryContext, command: AccessCommand) -> Result<()> {
    let all = context.transaction.principals()?;
    let changes = match command {
        AccessCommand::Create { name, password, if_not_exists } => {
            let is_plain = |c: char| c.is_alphanumeric() || "_.@-".contains(c);
            if name == ADMIN_ROLE || find(&all, None, &name).is_ok() {
                let taken = EngineError::invalid(format!(
                    "{name} is a user or a role already; choose another name, or say IF NOT EXISTS"
                ));
                return if if_not_exists {
                    Ok(())
                } else {
                    Err(taken.coded(sql_state::DUPLICATE_OBJECT))
                };
            } else if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
                return Err(EngineError::invalid(format!(
                    "the name of a user or a role is 1 to {MAX_NAME_BYTES} bytes of letters, digits and _ . @ -"
                )));
            }
            let new = Principal {
                name: name.clone(),
                id: rand::random_range(ADMIN_ROLE_ID + 1..=u64::MAX),
                created_after: context.transaction.version(),
                verifier: password.as_deref().map(verifier).transpose()?,
                roles: BTreeSet::new(),
                grants: BTreeSet::new(),
            };
            vec![Change::SetPrincipal { name, old: None, new: Some(new) }]
        }
        AccessCommand::SetPassword { name, password } => {
            let old = find(&all, Some(PrincipalKind::User), &name)?;
            vec![replace(
                old,
                Some(Principal { verifier: Some(verifier(&password)?), ..old.clone() }),
            )]
        }
        AccessCommand::Drop { kind, name, if_exists } => match find(&all, Some(kind), &name) {
            Err(_) if if_exists && name != ADMIN_ROLE => return Ok(()),
            old => vec![replace(old?, None)],
        },
        AccessCommand::Grant { granted, grantees, is_revoked } => {
            grant(context, &all, &granted, &grantees, is_revoked)?
        }
    };
    if changes.is_empty() { Ok(()) } else { context.commit(changes) }
}

fn grant(
    context: &QueryContext,
    all: &[Arc<Principal>],
    granted: &Granted,
    grantees: &[Grantee],
    is_revoked: bool,
) -> Result<Vec<Change>> {
    let role = |name: &String| {
        if name == ADMIN_ROLE {
            Ok(ADMIN_ROLE_ID)
        } else {
            Ok(find(all, Some(PrincipalKind::Role), name)?.id)
        }
    };
    let (roles, grants): (Vec<PrincipalId>, _) = match granted {
        Granted::Roles(names) => (names.iter().map(role).collect::<Result<_>>()?, Vec::new()),
        Granted::Privileges(privileges, on) => (Vec::new(), grants_of(context, privileges, on)?),
    };
    let mut olds = grantees
        .iter()
        .map(|grantee| find(all, grantee.kind, &grantee.name))
        .collect::<Result<Vec<_>>>()?;
    olds.sort_by_key(|old| old.id);
    olds.dedup();
    let mut changes = Vec::new();
    for old in olds {
        let mut new = old.clone();
        if is_revoked {
            new.roles.retain(|held| !roles.contains(held));
            new.grants.retain(|held| !grants.iter().any(|revoked| covers(revoked, held)));
            if new == *old {
                context.recorder.warn(format!("nothing was revoked, since {0} was not granted that itself; SHOW GRANTS FOR {0} lists what it has, and from where", old.name));
            }
        } else if roles.iter().any(|role| with_roles(*role, all).contains(&old.id)) {
            return Err(EngineError::invalid(format!(
                "role {} would be a member of itself",
                old.name
            )));
        } else {
            new.roles.extend(&roles);
            new.grants.extend(grants.iter().cloned());
        }
        changes.extend((new != *old).then(|| replace(old, Some(new))));
    }
    Ok(changes)
}

/// Whether revoking one grant takes another too. That of a table takes those of its columns.
fn covers(revoked: &Grant, held: &Grant) -> bool {
    let is_part =
        matches!(held.on, Securable::Column(table, _) if revoked.on == Securable::Table(table));
    revoked.privilege == held.privilege && (revoked.on == held.on || is_part)
}

fn grants_of(
    context: &QueryContext,
    privileges: &[(Privilege, Vec<String>)],
    target: &GrantTarget,
) -> Result<Vec<Grant>> {
    let names = &context.names;
    let (whole, entry) = match target {
        GrantTarget::Database(written) => {
            let name = names.database_named(Some(written));
            // An attached catalog is not asked, so that a right can be revoked while it is down.
            match tamis_model::split_catalog(&name) {
                Some((catalog, _)) => drop(names.attached(catalog)?),
                None => drop(names.database(&name)?),
            }
            (Securable::Database(name), None)
        }
        GrantTarget::Table(name) if names.qualify(name).catalog().is_some() => {
            return Err(EngineError::unsupported(format!(
                "a table of an attached catalog has no grants of its own; grant ON DATABASE {}, or on a view of the table",
                names.qualify(name).database
            )));
        }
        GrantTarget::Location(written) => {
            let real = without_links(&names.roots.parse(written)?);
            (
                Securable::Location(real.ok_or_else(|| {
                    EngineError::invalid(format!("write '{written}' with no .."))
                })?),
                None,
            )
        }
        GrantTarget::Table(name) => {
            let entry = names.relation(&names.qualify(name))?;
            if entry.table.kind.owner().is_some() {
                return Err(EngineError::invalid(format!(
                    "{} is temporary, so no other session sees it",
                    entry.table.name
                )));
            }
            (Securable::Table(entry.id), Some(entry))
        }
    };
    let mut grants = Vec::new();
    for &(privilege, ref columns) in privileges {
        if !target.takes(privilege) {
            return Err(EngineError::invalid(format!(
                "{privilege} cannot be granted on that; a database takes every privilege, a table all but CREATE, and a location SELECT and INSERT"
            )));
        }
        for name in columns {
            let entry = entry.as_ref().filter(|_| privilege == Privilege::Select);
            let entry = entry.ok_or_else(|| {
                EngineError::unsupported("only SELECT ON TABLE can be limited to columns")
            })?;
            if entry.table.kind.iceberg_location().is_some() {
                return Err(EngineError::unsupported(format!(
                    "another writer numbers the columns of {}, so a grant could pass to another; grant a view of those columns",
                    entry.table.name
                )));
            }
            grants.push(Grant {
                on: Securable::Column(entry.id, entry.table.column(name)?.1.id),
                privilege,
            });
        }
        grants.extend(columns.is_empty().then(|| Grant { on: whole.clone(), privilege }));
    }
    Ok(grants)
}

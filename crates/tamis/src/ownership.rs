//! Which warehouse owns a table's location in a remote store.
//!
//! A copy or a backup of a warehouse names the same remote files as the original. If it removed those
//! that it has replaced, it would destroy the original's table. So a location has a marker that names
//! one warehouse, down to the directory or the database that it is in, and only that one writes or removes files there.
//! With no marker, nothing is removed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tamis_catalog::{Catalog, Moved, STORE, Transaction};
use tamis_model::{Error, ErrorKind, Result, Table, Uri};
use tamis_storage::store;

use crate::metrics::Warnings;

/// Other engines pass over a name that starts with an underscore.
const MARKER: &str = "_tamis_owner";
const MAX_MARKER_BYTES: u64 = 64 << 10;

/// What a marker holds, as JSON.
#[derive(Serialize, Deserialize)]
struct Owner {
    /// A copy has the same `warehouse`, and another `instance`.
    warehouse: String,
    instance: String,
    /// Where the warehouse was, for messages.
    path: String,
}

impl Owner {
    fn this(catalog: &dyn Catalog, transaction: &Transaction) -> Result<Self> {
        let name = catalog.name();
        let path = if name.contains("://") {
            name.into()
        } else {
            Uri::from_stored(name).absolute()?.to_string()
        };
        Ok(Self {
            warehouse: transaction.warehouse_entry()?.id,
            instance: catalog.instance()?,
            path,
        })
    }

    fn of(location: &Uri) -> Result<Option<Self>> {
        let marker = location.join(MARKER);
        let mut file = match store::of(&marker).head(&marker) {
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        file.bytes = file.bytes.min(MAX_MARKER_BYTES);
        serde_json::from_slice(&store::read_whole(&file)?).map_err(|cause| {
            Error::wrap(ErrorKind::Corrupt, format_args!("cannot read {marker}"), cause)
                .with_remedy(format!(
                    "run CLAIM LOCATION '{location}' in the warehouse that is to own it"
                ))
        })
    }

    fn mark(&self, location: &Uri) -> Result<()> {
        store::of(location)
            .write_whole(&location.join(MARKER), serde_json::json!(self).to_string().as_bytes())
    }

    /// Why `self` may not change a location that `owner` has, if it may not.
    fn objection(&self, owner: &Self, location: &Uri) -> Option<String> {
        let path = &owner.path;
        let whose = match (self.warehouse == owner.warehouse, self.instance == owner.instance) {
            (true, true) => return None,
            (true, false) => format!("the warehouse at {path}, and this one is a copy of that"),
            (false, _) => format!("another warehouse, at {path}"),
        };
        Some(format!(
            "{location} is owned by {whose}; if that one is no longer in use, run CLAIM LOCATION '{location}'"
        ))
    }
}

/// Refuses to write a table in a location that another warehouse owns. Says whether any does.
pub(crate) fn check_writable(
    catalog: &dyn Catalog,
    transaction: &Transaction,
    table: &Table,
) -> Result<bool> {
    let Some(location) = table.kind.remote_location() else {
        return Ok(true);
    };
    if location.starts_with(&catalog.warehouse().join(STORE)) {
        return Err(Error::invalid(format!(
            "{location} is the warehouse's own; give table {} another LOCATION, or none",
            table.name
        )));
    }
    let Some(owner) = Owner::of(location)? else {
        return Ok(false);
    };
    match Owner::this(catalog, transaction)?.objection(&owner, location) {
        Some(objection) => {
            Err(Error::new(ErrorKind::Forbidden, format!("table {}: {objection}", table.name)))
        }
        None => Ok(true),
    }
}

/// For a new table. A location with no owner is claimed, unless the catalog has named files there before:
/// then it was used before there were markers, and this may be a copy.
pub(crate) fn claim_if_new(
    catalog: &dyn Catalog,
    transaction: &Transaction,
    table: &Table,
) -> Result<()> {
    match table.kind.remote_location() {
        Some(location)
            if !check_writable(catalog, transaction, table)?
                && !is_in_use(catalog, transaction, location)? =>
        {
            claim(catalog, transaction, location)
        }
        _ => Ok(()),
    }
}

pub(crate) fn claim(
    catalog: &dyn Catalog,
    transaction: &Transaction,
    location: &Uri,
) -> Result<()> {
    Owner::this(catalog, transaction)?.mark(location)
}

/// Takes over the locations of the warehouse that has been moved here.
pub(crate) fn inherit(
    catalog: &dyn Catalog,
    transaction: &Transaction,
    original: Moved,
) -> Result<()> {
    let mut locations =
        BTreeSet::from_iter(by_location(catalog.unreferenced_remote_files()?)?.into_keys());
    locations.extend(
        transaction
            .retained_tables(None)?
            .iter()
            .filter_map(|retained| retained.table.kind.remote_location().cloned()),
    );
    for location in locations {
        if Owner::of(&location)?.is_some_and(|owner| {
            owner.warehouse == original.id && owner.instance == original.instance
        }) {
            claim(catalog, transaction, &location)?;
        }
    }
    Ok(())
}

/// Whether any version of any table may have files there, or any retired file is there.
fn is_in_use(catalog: &dyn Catalog, transaction: &Transaction, location: &Uri) -> Result<bool> {
    let tables = transaction.retained_tables(None)?;
    let mut locations = tables.iter().filter_map(|retained| retained.table.kind.remote_location());
    Ok(locations.any(|other| other.starts_with(location) || location.starts_with(other))
        || catalog.has_retired_files(location)?)
}

/// Removes the files in tables' locations that no version of any table has, if this warehouse owns their location.
/// With `scope`, only those below one of these locations. It follows a commit, and says in `report` what it has done.
pub(crate) fn remove_unreferenced(
    catalog: &dyn Catalog,
    scope: Option<&[Uri]>,
    dry_run: bool,
    report: &Warnings,
) -> Result<()> {
    if scope.is_some_and(<[Uri]>::is_empty) {
        return Ok(());
    }
    let mut files = catalog.unreferenced_remote_files()?;
    files.retain(|file| scope.is_none_or(|roots| roots.iter().any(|root| file.starts_with(root))));
    if files.is_empty() {
        return Ok(());
    }
    let this = Owner::this(catalog, &Transaction::begin(catalog)?)?;
    for (location, (owner, files)) in by_location(files)? {
        let count = files.len();
        let objection = match owner {
            Some(owner) => this.objection(&owner, &location),
            None => Some(format!(
                "{location} has no owner, so a copy of this warehouse may still have them; if none is in use, run CLAIM LOCATION '{location}'"
            )),
        };
        if let Some(objection) = objection {
            report.add(format!(
                "left {count} of the files on S3, which no table has any more: {objection}"
            ));
            continue;
        } else if !dry_run {
            store::remove(&files)?;
            catalog.forget_remote_files(&files)?;
            if !is_in_use(catalog, &Transaction::begin(catalog)?, &location)? {
                store::remove(&[location.join(MARKER)])?;
            }
        }
        let verb = if dry_run { "would remove" } else { "removed" };
        report
            .add(format!("{verb} {count} of the files in {location}, which no table has any more"));
    }
    Ok(())
}

/// Locations, each with its owner and some of its files.
type FilesByLocation = BTreeMap<Uri, (Option<Owner>, Vec<Uri>)>;

/// Only partitions' directories lie between a file and its table's location, though that may look like
/// one of them too. So it is the highest of those directories that has a marker.
fn by_location(files: Vec<Uri>) -> Result<FilesByLocation> {
    let mut locations = FilesByLocation::new();
    for file in files {
        let up = |directory: &Uri| {
            directory.file_name().contains('=').then(|| directory.parent()).flatten()
        };
        let candidates: Vec<_> = std::iter::successors(file.parent(), up).collect();
        let mut chosen = candidates.last();
        for candidate in candidates.iter().rev() {
            if !locations.contains_key(candidate) {
                locations.insert(candidate.clone(), (Owner::of(candidate)?, Vec::new()));
            }
            if locations[candidate].0.is_some() {
                chosen = Some(candidate);
                break;
            }
        }
        chosen
            .and_then(|location| locations.get_mut(location))
            .into_iter()
            .for_each(|(_, files)| files.push(file.clone()));
    }
    locations.retain(|_, (_, files)| !files.is_empty());
    Ok(locations)
}

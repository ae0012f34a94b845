//! Makes a warehouse in a new place: an empty one, one that is moved there, or one that is restored from a backup.
//!
//! Files are copied first, and the catalog appears whole, last. So what is cut short can be run again, and goes on from the
//! files that it has.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tamis_model::{Error, ErrorKind, Result, Uri};

use super::backup;
use super::file_copies;
use super::place::Place;
use super::relational::backend::{Backend, Warehouse};
use super::relational::catalog::RelationalCatalog;
use super::relational::connection::Connection;
use super::relational::copy::{self, Purpose};
use super::relational::error::CatalogError;
use super::relational::value::values;
use super::relational::{links, tables};
use super::sqlite::{self, SqliteBackend, catalog_path};
use crate::file_store::{FileCopy, FileStore};
use crate::spill_directory::SpillDirectory;
use crate::warehouse_files::{SHARED_MARKER, STORE, instance, owner_marker, step};

/// Where a new warehouse is to be.
pub struct Destination {
    place: Place,
    name: String,
    /// The directory of its files.
    data: Uri,
    store: Arc<dyn FileStore>,
}

/// The warehouse that was moved, as the markers in its tables' locations name it.
pub struct Moved {
    pub id: String,
    pub instance: String,
    /// The directory that it has left.
    pub data: Uri,
}

impl Destination {
    /// Only a catalog in PostgreSQL takes `data`, and needs it.
    pub fn new(warehouse: &Path, data: Option<&str>, store: Arc<dyn FileStore>) -> Result<Self> {
        let place = Place::parse(warehouse)?;
        let name = place.name()?;
        let data = match (&place, data) {
            (Place::Directory(_), None) => Path::new(&name).into(),
            (Place::Postgres(_), Some(data)) => Uri::parse(data)?.absolute()?,
            (Place::Directory(_), Some(_)) => {
                return Err(Error::invalid(format!(
                    "{name} is a directory, which keeps its own files; --data goes with a postgresql:// URL"
                )));
            }
            (Place::Postgres(_), None) => {
                return Err(Error::invalid(format!(
                    "{name} needs a place for its files; give --data s3://bucket/prefix, or a directory that every machine mounts"
                )));
            }
        };
        Ok(Self { place, name, data, store })
    }

    fn error(&self, error: CatalogError) -> Error {
        error.in_catalog(&self.name)
    }

    fn taken(&self) -> Error {
        Error::invalid(format!("there is a warehouse at {} already", self.name))
            .with_remedy("choose another directory, database or ?schema=")
    }

    fn not_empty(&self) -> Error {
        Error::invalid(format!("{} is not empty", self.data))
            .with_remedy("a new warehouse needs a directory of its own")
    }

    /// `fill` is also given the new catalog's instance.
    fn install(
        &self,
        fill: &dyn Fn(&dyn Connection, &str) -> Result<(), CatalogError>,
    ) -> Result<(), CatalogError> {
        match &self.place {
            Place::Directory(path) => {
                sqlite::install(path, &|catalog| fill(catalog, &instance(path)?))?
                    .then_some(())
                    .ok_or_else(|| self.taken().into())
            }
            Place::Postgres(schema) => schema.install(&self.data, &|catalog, instance| {
                fill(catalog, instance)?;
                self.store.write(&owner_marker(&self.data, instance), b"")?;
                Ok(self
                    .store
                    .write(&self.data.join(SHARED_MARKER), format!("{}\n", self.name).as_bytes())?)
            }),
        }
    }

    /// The name of the file that marks the directory as one that is being filled from `source`.
    fn marker(&self, source: &str) -> String {
        format!("copying-{:08x}", crc32fast::hash(format!("{source} {}", self.name).as_bytes()))
    }

    fn occupy(&self, source: &str) -> Result<()> {
        let is_ours = file_copies::occupy(&*self.store, &self.data, &self.marker(source))?;
        is_ours.then_some(()).ok_or_else(|| self.not_empty())
    }

    /// Copies the files that `from` names and that it lacks. Gives those that it has and does not need.
    fn copy_files(
        &self,
        source: &Warehouse,
        from: &dyn Connection,
    ) -> Result<Vec<Uri>, CatalogError> {
        Ok(file_copies::update(source, copy::files().all(from)?, &self.data, None, &|| Ok(()))?
            .spare)
    }

    /// `from` is in a read transaction. A warehouse that is moved gives its `instance`.
    fn fill(
        &self,
        source: &Warehouse,
        from: &dyn Connection,
        original: Option<&str>,
    ) -> Result<(), CatalogError> {
        let spare = self.copy_files(source, from)?;
        self.store.abort_uploads(&self.data.join(STORE), &|_| true)?;
        self.install(&|to, copy| {
            let purpose = original
                .map_or(Purpose::Backup { holds_remote_files: false }, |original| {
                    Purpose::Successor { original, copy }
                });
            copy::rows(from, to, purpose, self.data.as_local().is_some())
        })?;
        // Only now is it certain that no other run had made a warehouse of them.
        Ok(self.store.remove(&spare)?)
    }

    /// Gives warnings.
    fn finish(&self) -> Result<Vec<String>> {
        let backend = self.place.open(&self.store)?;
        let markers = self
            .store
            .list(&self.data.join(STORE))?
            .into_iter()
            .filter(|file| file.file_name().starts_with("copying-"));
        self.store.remove(&Vec::from_iter(markers))?;
        let mut warnings = Vec::new();
        backend
            .connect()
            .and_then(|catalog| links::refresh(&*backend, &*catalog, &mut warnings))
            .map_err(|error| self.error(error))?;
        Ok(warnings)
    }
}

/// Makes an empty warehouse.
pub fn create(to: &Destination) -> Result<()> {
    if to.place.find(&to.store)?.is_some() {
        return Err(to.taken());
    } else if let Place::Directory(_) = to.place {
        return to.place.open(&to.store)?.create().map_err(|error| to.error(error));
    } else if !to.store.list(&to.data)?.is_empty() {
        return Err(to.not_empty());
    }
    // So the first rows are those that SQLite's migrations make.
    let spills = SpillDirectory::new()?;
    let empty = SqliteBackend::new(spills.path(), Arc::clone(&to.store));
    let install = || {
        empty.create()?;
        let from = empty.connect()?;
        to.install(&|catalog, _| {
            copy::rows(&*from, catalog, Purpose::Backup { holds_remote_files: false }, false)
        })
    };
    install().map_err(|error| to.error(error))
}

/// For `map_err`: gives a remedy to the error of a file that is not there.
fn if_missing(remedy: &str) -> impl Fn(Error) -> Error {
    move |error| if error.kind == ErrorKind::NotFound { error.with_remedy(remedy) } else { error }
}

fn existing(place: &Place, store: &Arc<dyn FileStore>) -> Result<Arc<dyn Backend>> {
    let name = place.name()?;
    place
        .find(store)?
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no warehouse at {name}")))
}

/// Moves a warehouse, with its history and its users. Statements go on while most files are copied. Then the original is
/// closed for good, and the rest follow. Its files are left for the user to delete. Gives warnings too.
pub fn move_to(from: &Path, to: &Destination) -> Result<(Moved, Vec<String>)> {
    let place = Place::parse(from)?;
    let backend = existing(&place, &to.store)?;
    let source = backend.warehouse();
    let failed = |error| source.error(error);
    let lock = backend
        .lock("move.lock")
        .map_err(failed)
        .map_err(|error| error.within("cannot move the warehouse"))?;
    let connection = &*backend.connect().map_err(failed)?;
    let moved = Moved {
        id: tables::warehouse().one(connection).map_err(failed)?.entry.id,
        instance: backend.instance().map_err(failed)?,
        data: source.data.absolute()?,
    };
    let successor = tables::successor().optional(connection).map_err(failed)?;
    match (&successor, to.place.find(&to.store)?) {
        (Some(other), _) if *other != to.name => {
            return Err(Error::invalid(format!(
                "{} has been moved to {other} already",
                source.name
            )));
        }
        (Some(_), Some(found))
            if found
                .connect()
                .and_then(|other| tables::warehouse().one(&*other))
                .map_err(|error| to.error(error))?
                .entry
                .id
                == moved.id =>
        {
            return Ok((moved, to.finish()?));
        }
        (_, Some(_)) => return Err(to.taken()),
        (_, None) => {}
    }
    if to.data.starts_with(&source.data.absolute()?) {
        return Err(Error::invalid(format!(
            "{} is inside the warehouse that is to be moved",
            to.data
        ))
        .with_remedy("choose a directory outside it"));
    }
    backend.check_writable().map_err(failed)?;
    to.occupy(&place.name()?)?;
    if successor.is_none() {
        let catalog = RelationalCatalog { backend: Arc::clone(&backend), back_up: backup::run };
        catalog.with_snapshot(|from| to.copy_files(source, from)).map_err(if_missing(
            "CHECK TABLE names the table; mend it with REPAIR TABLE, or drop it with PURGE",
        ))?;
        step("close the warehouse", source.data.path())?;
        let close = || {
            tables::Opening::send(connection).receive(connection)?;
            connection.insert("successor", values![to.name])
        };
        connection.write(close).map_err(failed)?;
    }
    lock.check()?;
    connection.read(|| to.fill(source, connection, Some(&moved.instance))).map_err(|error| {
        let state = format!(
            "the warehouse is closed until this is run again, or until `tamis move --undo '{}'`",
            source.name
        );
        error.in_catalog(&format!("{} or {}", source.catalog, to.name)).within(state)
    })?;
    Ok((moved, to.finish()?))
}

/// Opens a warehouse that a move has closed, as it was then.
pub fn undo_move(warehouse: &Path, store: Arc<dyn FileStore>) -> Result<()> {
    let backend = existing(&Place::parse(warehouse)?, &store)?;
    let undo = || {
        let (_lock, connection) = (backend.lock("move.lock")?, backend.connect()?);
        tables::successor().optional(&*connection)?.ok_or_else(|| {
            Error::invalid(format!("{} has not been moved", backend.warehouse().name))
        })?;
        connection.execute_now("DELETE FROM successor", Vec::new())
    };
    undo().map_err(|error| backend.warehouse().error(error))
}

/// Makes a warehouse from a backup, which stays as it is. Gives warnings.
pub fn restore(backup: &str, to: &Destination) -> Result<Vec<String>> {
    let backup = Uri::parse(backup)?.absolute()?;
    let catalog = match backup.as_local() {
        Some(directory) => catalog_path(directory).into(),
        None => backup::catalogs_in(&*to.store, &backup)?
            .pop()
            .unwrap_or(backup.join(STORE).join("catalog.sqlite")),
    };
    let Some(bytes) = to.store.size(&catalog)? else {
        return Err(Error::new(ErrorKind::NotFound, format!("{backup} is no backup"))
            .with_remedy("give the place that BACKUP TO wrote"));
    };
    if to.place.find(&to.store)?.is_some() {
        let is_unfinished =
            to.store.size(&to.data.join(STORE).join(&to.marker(&backup.to_string())))?.is_some();
        return if is_unfinished { to.finish() } else { Err(to.taken()) };
    }
    to.occupy(&backup.to_string())?;
    let spills = SpillDirectory::new()?;
    let directory = backup.as_local().unwrap_or(spills.path());
    if backup.as_local().is_none() {
        fs::create_dir(directory.join(STORE)).map_err(Error::io("create", directory))?;
        to.store.copy(&[FileCopy {
            from: catalog.clone(),
            bytes,
            to: catalog_path(directory).into(),
        }])?;
    }
    let backend = Arc::new(SqliteBackend::new(directory, Arc::clone(&to.store)));
    let source = Warehouse {
        name: backup.to_string(),
        catalog: catalog.to_string(),
        data: backup.clone(),
        store: Arc::clone(&to.store),
    };
    RelationalCatalog { backend, back_up: backup::run }
        .with_snapshot(|from| {
            to.fill(&source, from, None)
                .map_err(|error| error.in_catalog(&format!("{catalog} or {}", to.name)).into())
        })
        .map_err(if_missing("if a later backup has just replaced this one, run this again"))?;
    to.finish()
}

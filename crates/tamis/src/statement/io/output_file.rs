//! Files that Tamis writes outside its warehouse.
//!
//! The catalog notes the size and time of each. A file that does not match a note is somebody
//! else's, or has been edited since, and is never replaced or removed.

use std::fs::File;
use std::path::{Path, PathBuf};

use tamis_catalog::{Change, Export, ExportedFile};
use tamis_model::{DEFAULT_DATABASE, Error, TableName, Uri};
use tamis_storage::store::{self, Access};
use tempfile::TempDir;

use crate::context::QueryContext;
use crate::error::{EngineError, Result};

/// Whether a path, with no links left in it, is among the warehouse's own files or in its Hive layout.
pub(crate) fn belongs_to_warehouse(context: &QueryContext, path: &Path) -> Result<bool> {
    let warehouse =
        context.transaction.warehouse().as_local().and_then(|path| path.canonicalize().ok());
    let first = warehouse
        .and_then(|root| path.strip_prefix(root).ok())
        .and_then(|relative| relative.iter().next()?.to_str());
    let Some(first) = first else {
        return Ok(false);
    };
    let is_database = context
        .transaction
        .databases(None)?
        .iter()
        .any(|database| first.strip_suffix(".db") == Some(&database.name));
    let table = context
        .transaction
        .table(&TableName { database: DEFAULT_DATABASE.into(), table: first.into() }, None)?;
    Ok(first == tamis_catalog::STORE || is_database || table.is_some())
}

/// Refuses a path that is, or would be made, among the warehouse's own files, or that is
/// outside the roots.
pub(crate) fn check_outside(context: &QueryContext, path: &Path) -> Result<()> {
    context.names.paths(tamis_model::Privilege::Insert).admit(&path.into())?;
    let path = std::path::absolute(path).map_err(Error::io("find", path))?;
    let real = |ancestor: &Path| {
        Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
    };
    match path.ancestors().find_map(real) {
        Some(real) if belongs_to_warehouse(context, &real)? => Err(EngineError::invalid(format!(
            "{} is the warehouse's own; write somewhere else",
            path.display()
        ))),
        _ => Ok(()),
    }
}

/// An exported file that is being written. It takes its name only when it is whole.
pub(crate) struct OutputFile {
    directory: PathBuf,
    name: String,
    draft: TempDir,
    /// What exports have put in the directory.
    noted: Vec<ExportedFile>,
}

fn current_state(path: &Path, name: &str) -> Option<ExportedFile> {
    let uri = Uri::from(path);
    let file = store::of(&uri).head(&uri).ok().filter(|_| !path.is_symlink())?;
    Some(ExportedFile { name: name.into(), bytes: file.bytes, modified: file.modified? })
}

impl OutputFile {
    /// Fails at once if the file could not be put there.
    pub fn new(context: &QueryContext, path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(Error::io("find", path))?;
        let (Some(parent), Some(name)) =
            (path.parent(), path.file_name().and_then(|name| name.to_str()))
        else {
            return Err(EngineError::invalid(format!(
                "{} is not the name of a file",
                path.display()
            )));
        };
        check_outside(context, parent)?;
        std::fs::create_dir_all(parent).map_err(Error::io("create", parent))?;
        let directory = parent.canonicalize().map_err(Error::io("open", parent))?;
        check_outside(context, &directory.join(name))?;
        let draft = tempfile::Builder::new()
            .prefix(".tamis")
            .tempdir_in(&directory)
            .map_err(Error::io("write in", &directory))?;
        let noted = context.transaction.exported_files(&directory.to_string_lossy())?;
        let output = Self { directory, name: name.into(), draft, noted };
        output.check_free().map(|()| output)
    }

    /// Where to write it. Nothing is there yet.
    pub fn draft(&self) -> Uri {
        self.draft.path().join("draft").into()
    }

    /// It is removed, with all in it, when the export ends.
    pub fn draft_directory(&self) -> &Path {
        self.draft.path()
    }

    /// Makes the draft, for a writer of plain bytes.
    pub fn create_draft(&self) -> Result<File> {
        let draft = self.draft();
        Ok(store::create_on_disk(&draft, Access::Writable)?)
    }

    pub fn is_ours(&self, name: &str) -> bool {
        current_state(&self.directory.join(name), name).is_some_and(|now| self.noted.contains(&now))
    }

    fn check_free(&self) -> Result<()> {
        let path = self.directory.join(&self.name);
        if path.symlink_metadata().is_err() || self.is_ours(&self.name) {
            return Ok(());
        }
        Err(EngineError::invalid(format!(
            "{} exists, and is not as an export from this warehouse left it; remove it, or choose another path",
            path.display()
        )))
    }

    /// Records the file in the catalog and then names it, so that a crash never leaves an export
    /// that is not recorded.
    pub fn publish(&self, context: &QueryContext) -> Result<()> {
        let draft = self.draft();
        let path = self.directory.join(&self.name);
        let new = current_state(draft.path(), &self.name)
            .ok_or_else(|| EngineError::internal("an export has no file"))?;
        self.check_free()?;
        let is_gone = |noted_file: &&ExportedFile| {
            current_state(&self.directory.join(&noted_file.name), &noted_file.name).as_ref()
                != Some(noted_file)
        };
        let gone: Vec<_> = self.noted.iter().filter(is_gone).cloned().collect();
        context.commit_apart(Change::Export(Export {
            directory: self.directory.to_string_lossy().into(),
            new,
            gone,
        }))?;
        Ok(std::fs::rename(draft.path(), &path)
            .map_err(Error::io(&format!("move {draft} to"), &path))?)
    }
}

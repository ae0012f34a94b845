//! A lease as a claim, and a directory of its own.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tamis_model::{Error, Result, Uri};

use super::backend::{Backend, Claim, locked};
use super::moves;
use crate::catalog::{FileName, Lease};
use crate::draft::Draft;
use crate::spill_directory::SpillDirectory;
use crate::warehouse_files::{lease_directory, sync_directory};

/// The lease of a transaction, or of a session's temporary tables.
#[derive(Debug)]
pub struct HeldLease {
    pub claim: Box<dyn Claim>,
    backend: Arc<dyn Backend>,
    files_named: AtomicUsize,
    /// The files that may have been made under it, and that no commit names. While there are none, its end lists no store.
    uncommitted: Mutex<HashSet<Uri>>,
    /// The directories that have been noted.
    uploads: Mutex<HashSet<Uri>>,
    spills: Mutex<Option<SpillDirectory>>,
    /// The process that took it. A forked child has a copy, which is not its to end.
    process: u32,
}

impl HeldLease {
    pub fn new(backend: Arc<dyn Backend>, claim: Box<dyn Claim>) -> Self {
        Self {
            claim,
            backend,
            files_named: 0.into(),
            uncommitted: Mutex::default(),
            uploads: Mutex::default(),
            spills: Mutex::default(),
            process: std::process::id(),
        }
    }

    /// On a disk, it exists once something has been written under the lease.
    fn directory(&self) -> Uri {
        self.backend.warehouse().data.join(&lease_directory(self.name()))
    }

    /// Makes the names of its files outlast a power cut.
    pub fn sync(&self) -> Result<()> {
        let directory = self.directory();
        let made = directory.as_local().filter(|path| path.exists());
        made.map_or(Ok(()), |path| path.ancestors().take(3).try_for_each(sync_directory))
    }

    pub fn note_committed(&self, draft: &Draft) {
        let mut uncommitted = locked(&self.uncommitted);
        for edits in draft.tables.values().filter(|edits| !edits.is_dropped) {
            let files = edits.new_files.values().map(|file| &file.new.file.uri);
            for uri in files.chain(edits.runs.values().flatten().map(|run| &run.uri)) {
                uncommitted.remove(uri);
            }
        }
    }
}

impl Lease for HeldLease {
    fn name(&self) -> &str {
        self.claim.name()
    }

    fn unused_name(&self, extension: &str) -> String {
        format!("{}{extension}", self.files_named.fetch_add(1, Relaxed))
    }

    fn files_directory(&self) -> Result<FileName> {
        let full = self.directory();
        if self.backend.is_shared() {
            self.backend.check_writable().map_err(|error| self.backend.warehouse().error(error))?;
        }
        if let Some(path) = full.as_local().filter(|path| !path.exists()) {
            self.claim
                .prepare_for_files()
                .map_err(|error| self.backend.warehouse().error(error))?;
            fs::create_dir_all(path).map_err(Error::io("create", path))?;
        }
        Ok(FileName { full, stored: Uri::from_stored(&lease_directory(self.name())) })
    }

    fn note_file(&self, stored: &Uri) {
        locked(&self.uncommitted).insert(stored.clone());
    }

    fn forget_file(&self, stored: &Uri) {
        locked(&self.uncommitted).remove(stored);
    }

    fn scratch_directory(&self) -> PathBuf {
        self.claim.scratch_directory()
    }

    fn spill_directory(&self) -> Result<PathBuf> {
        if !self.backend.is_shared() {
            return Ok(self.files_directory()?.full.path().into());
        }
        Ok(match &mut *locked(&self.spills) {
            Some(made) => made.path().into(),
            none => none.insert(SpillDirectory::new()?).path().into(),
        })
    }

    fn note_uploads(&self, directory: &Uri) -> Result<()> {
        let mut noted = locked(&self.uploads);
        if !noted.contains(directory) {
            self.claim
                .note_uploads(directory)
                .map_err(|error| self.backend.warehouse().error(error))?;
            noted.insert(directory.clone());
        }
        Ok(())
    }

    fn note_staged(&self, files: &[Uri]) -> Result<()> {
        moves::note_staged(&*self.backend, self.name(), files)
            .map_err(|error| self.backend.warehouse().error(error))
    }

    fn check_held(&self) -> Result<()> {
        self.claim.check_held().map_err(|error| self.backend.warehouse().error(error))
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return std::mem::forget(locked(&self.spills).take());
        }
        let uploads = Vec::from_iter(locked(&self.uploads).drain());
        let has_leftovers = !locked(&self.uncommitted).is_empty();
        // On failure the lease is left behind, dead, and a later write clears it.
        let _ = self.claim.end(has_leftovers.then_some(&uploads));
    }
}

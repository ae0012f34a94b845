//! Where operators spill: under the statement's lease, so that those of a killed process go with the rest of what it left.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use datafusion::execution::disk_manager::{DiskManager, DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::{SpillFile, TempFileFactory};
use parking_lot::Mutex;
use tamis_catalog::Lease;
use tamis_storage::SpillBuffer;

use crate::error::{DataFusionResult, EngineError};

/// Where our own operators put rows aside.
#[derive(Debug)]
pub(crate) struct SpillSpace {
    pub directory: PathBuf,
    /// The bytes of memory that are free for rows that wait.
    pub free_memory: Arc<AtomicUsize>,
    /// Of the whole statement.
    pub spilled_bytes: Arc<AtomicU64>,
}

impl SpillSpace {
    /// A new file, which goes when the last of its batches does.
    pub fn file(&self) -> Arc<SpillBuffer> {
        SpillBuffer::sharing(
            Arc::default(),
            Arc::clone(&self.spilled_bytes),
            self.directory.clone(),
        )
    }

    /// As [`Self::file`], but it holds batches in memory while there is any.
    pub fn buffer(&self) -> Arc<SpillBuffer> {
        SpillBuffer::sharing(
            Arc::clone(&self.free_memory),
            Arc::clone(&self.spilled_bytes),
            self.directory.clone(),
        )
    }
}

/// Makes DataFusion's spill files.
struct SpillFiles {
    /// Made at the first spill, since it creates its directory at once.
    files: Mutex<Option<Arc<DiskManager>>>,
    /// With none, they go to the system's temporary directory.
    lease: Option<Arc<dyn Lease>>,
}

pub(crate) fn spill_under(lease: Option<Arc<dyn Lease>>) -> DiskManagerBuilder {
    let spill = SpillFiles { files: Mutex::default(), lease };
    DiskManager::builder().with_temp_file_factory(Arc::new(spill))
}

impl TempFileFactory for SpillFiles {
    fn create_temp_file(&self, description: &str) -> DataFusionResult<Arc<dyn SpillFile>> {
        let mut files = self.files.lock();

        if let Some(files) = &*files {
            return files.create_tmp_file(description);
        }
        let mode = match &self.lease {
            None => DiskManagerMode::OsTmpDirectory,
            Some(lease) => {
                let directory = lease.spill_directory().map_err(EngineError::from)?;
                DiskManagerMode::Directories(vec![directory])
            }
        };
        // The disk is the only limit.
        let manager = DiskManager::builder().with_mode(mode).with_max_temp_directory_size(u64::MAX);
        files.insert(Arc::new(manager.build()?)).create_tmp_file(description)
    }
}

//! Where DataFusion's operators spill: under the statement's lease, so that the files are on the
//! warehouse's disk, and those of a killed process go with the rest of what it left.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManager, DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::{SpillFile, TempFileFactory};
use parking_lot::Mutex;
use tamis_catalog::Lease;

use crate::error::{DataFusionResult, EngineError};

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
                let directory = lease.files_directory().map_err(EngineError::from)?;
                DiskManagerMode::Directories(vec![directory.path().into()])
            }
        };
        // The disk is the only limit.
        let manager = DiskManager::builder().with_mode(mode).with_max_temp_directory_size(u64::MAX);
        files.insert(Arc::new(manager.build()?)).create_tmp_file(description)
    }
}

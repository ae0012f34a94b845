//! Where DataFusion's operators spill: under the statement's lease, so that the files are on the
//! warehouse's disk, and those of a killed process go with the rest of what it left.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManager, DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::{SpillFile, TempFileFactory};
use parking_lot::Mutex;
use tamis_catalog::Snapshot;

use crate::error::{DataFusionResult, EngineError};

struct Spill {
    /// Made at the first spill, since it creates its directory at once.
    files: Mutex<Option<Arc<DiskManager>>>,
    snapshot: Arc<Snapshot>,
}

pub(crate) fn spill_under(snapshot: &Arc<Snapshot>) -> DiskManagerBuilder {
    let spill = Spill { files: Mutex::default(), snapshot: Arc::clone(snapshot) };
    DiskManager::builder().with_temp_file_factory(Arc::new(spill))
}

impl TempFileFactory for Spill {
    fn create_temp_file(&self, description: &str) -> DataFusionResult<Arc<dyn SpillFile>> {
        let mut files = self.files.lock();
        let snapshot = &self.snapshot;
        if let Some(files) = &*files {
            return files.create_tmp_file(description);
        }
        let mode = match snapshot.spill_directory() {
            None => DiskManagerMode::OsTmpDirectory,
            Some(_) => {
                let directory = snapshot.new_files_directory().map_err(EngineError::from)?;
                DiskManagerMode::Directories(vec![snapshot.warehouse().join(directory.path())])
            }
        };
        // The disk is the only limit.
        let manager = DiskManager::builder().with_mode(mode).with_max_temp_directory_size(u64::MAX);
        files.insert(Arc::new(manager.build()?)).create_tmp_file(description)
    }
}

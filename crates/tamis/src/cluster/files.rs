//! Has workers make files under a statement's lease: a table's, or an index's.
//!
//! In a remote store they get their final names. On a disk they are made in a directory of their own, and moved out of it.
//! Once that has been removed, a worker that was given up for lost can add no file.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use tamis_catalog::{FileName, Lease, NewFile};
use tamis_model::Uri;
use tamis_model::partition::PartitionValues;
use tokio_util::sync::CancellationToken;

use super::index::{IndexExec, runs_in};
use super::proto::Exec;
use super::remote::RemoteExec;
use super::worker_set::WorkerSet;
use super::write::{WriteExec, WriteRequest, files_in};
use crate::error::{EngineError, Result};
use crate::exec::{FilePlace, IndexJob, ScanExec, TableWriter, WrittenRun, leaf};

/// A smaller rewrite gives a partition that has no buckets one file, and not one from each worker. COMPACT would never merge those.
const SMALL_REWRITE_BYTES: u64 = 1 << 30;

fn scanned_bytes(plan: &Exec) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|operator| {
        bytes += operator
            .downcast_ref::<ScanExec>()
            .iter()
            .flat_map(|scan| scan.files())
            .map(|file| file.bytes())
            .sum::<u64>();
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

/// The place where workers are making files.
struct Workplace<'a> {
    lease: &'a dyn Lease,
    place: FilePlace,
    /// Stands, among the lease's files, for those of any try that fails.
    unnamed: Uri,
    workers: &'a WorkerSet,
    retries_before: u64,
}

impl<'a> Workplace<'a> {
    /// `location` is a table's own, if the files go there.
    fn new(lease: &'a dyn Lease, location: Option<&Uri>, workers: &'a WorkerSet) -> Result<Self> {
        let own_name = lease.unused_name(".workers");
        let unnamed = Uri::from_stored(&own_name);
        lease.note_file(&unnamed);
        let place = match location {
            Some(root) => FilePlace::Location { root: root.clone(), lease: lease.name().into() },
            None => {
                let FileName { mut full, stored } = lease.files_directory()?;
                if full.as_local().is_some() {
                    full = full.join(&own_name).absolute()?;
                    std::fs::create_dir(full.path()).map_err(full.io_error("create"))?;
                }
                FilePlace::Directory { full, stored }
            }
        };
        Ok(Self { lease, place, unnamed, workers, retries_before: workers.recorder.log().retries })
    }

    /// Keeps a file that a worker has named, and gives its name for the commit.
    fn keep(&self, file: &Uri, extension: &str) -> Result<Uri> {
        let stored = match &self.place {
            FilePlace::Directory { full, .. } if full.as_local().is_some() => {
                let name = self.lease.name_file(extension)?;
                std::fs::rename(full.path().join(file.file_name()), name.full.path())
                    .map_err(name.full.io_error("create"))?;
                name.stored
            }
            FilePlace::Directory { stored, .. } => stored.join(file.file_name()),
            FilePlace::Location { .. } => file.clone(),
        };
        self.lease.note_file(&stored);
        Ok(stored)
    }

    /// Says that every file of the tries that succeeded has been kept.
    fn close(self) {
        if self.place.root().as_local().is_none()
            && self.workers.recorder.log().retries == self.retries_before
        {
            self.lease.forget_file(&self.unnamed);
        }
    }
}

/// Has the workers write the rows that they would have given.
pub(crate) async fn write(
    rows: &RemoteExec,
    writer: &TableWriter,
    lease: &dyn Lease,
    is_rewrite: bool,
) -> Result<Vec<(PartitionValues, NewFile)>> {
    let (to, workers) = (&writer.to, &rows.workers);
    let location = to.table.kind.remote_location();
    if let Some(root) = location {
        let partition = to
            .partition
            .as_ref()
            .map(|values| values.name(&to.table.partition_columns))
            .transpose()?;
        lease.note_uploads(&root.join(&partition.unwrap_or_default()))?;
    }
    let workplace = Workplace::new(lease, location, workers)?;
    let request = WriteRequest { to: to.clone(), place: workplace.place.clone() };
    let plan = Arc::new(WriteExec::plan(
        Arc::clone(&rows.source),
        request,
        workers.resources.threads,
        is_rewrite && scanned_bytes(&rows.source)? < SMALL_REWRITE_BYTES,
    )?);
    let mut files = Vec::new();
    for receipts in rows.run_instead(plan, &writer.task).await? {
        files.extend(files_in(&receipts.get()?, writer)?);
    }
    for (_, new) in &mut files {
        new.file.uri = workplace.keep(&new.file.uri, to.extension())?;
    }
    workplace.close();
    Ok(files)
}

/// Has the workers run a job. Gives the run's name for the commit too.
pub(crate) async fn build_index(
    mut job: IndexJob,
    workers: &Arc<WorkerSet>,
    lease: &dyn Lease,
    (task, cancel): (&Arc<TaskContext>, &CancellationToken),
) -> Result<(WrittenRun, Uri)> {
    let workplace = Workplace::new(lease, None, workers)?;
    let run_all = async |jobs: Vec<IndexJob>| {
        let plan = Arc::new(IndexExec::new(jobs, workplace.place.root().clone(), cancel.clone()));
        let mut runs = Vec::new();
        for receipts in RemoteExec::new(plan, workers).run(task).await? {
            runs.extend(runs_in(&receipts.get()?)?);
        }
        Ok::<_, EngineError>(runs)
    };
    job.merged
        .iter_mut()
        .try_for_each(|run| run.meta.uri.absolute().map(|uri| run.meta.uri = uri))?;
    let shares = workers.members().len().min(job.files.len());
    let mut warnings = Vec::new();
    if shares > 1 {
        let files =
            std::mem::take(&mut job.files).into_iter().map(|file| (file.1.meta().bytes, file));
        for mut part in run_all(
            leaf::balance(files, shares)
                .into_iter()
                .map(|share| job.with_files(share, Vec::new()))
                .collect(),
        )
        .await?
        {
            warnings.append(&mut part.warnings);
            job.merged.push(part.run);
        }
    }
    let mut whole = run_all(vec![job])
        .await?
        .pop()
        .ok_or_else(|| EngineError::internal("a worker made no run"))?;
    whole.warnings.append(&mut warnings);
    let stored = workplace.keep(&whole.run.meta.uri, ".index")?;
    // The parts are left for the lease to remove.
    if shares <= 1 {
        workplace.close();
    }
    Ok((whole, stored))
}

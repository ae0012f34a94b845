//! A statement from its start to its last row.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use cpu_time::ProcessTime;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Session;
use crate::cancel::cancelled;
use crate::error::{Error, Failure, Outcome, Result};
use crate::job_log::{JobLog, Recorder};
use crate::plan::Context;
use crate::statement::Answer;

pub(super) struct Job {
    pub recorder: Arc<Recorder>,
    /// Holds the snapshot, and so keeps its files in place until the last row has been read.
    pub context: Option<Arc<Context>>,
    started: Instant,
    cpu: Option<ProcessTime>,
}

impl Job {
    pub fn begin(sql: &str) -> Self {
        let recorder = Arc::new(Recorder::default());
        recorder.log().sql = sql.into();
        Self { recorder, context: None, started: Instant::now(), cpu: ProcessTime::try_now().ok() }
    }

    pub fn end(self, error: Option<&Error>) -> JobLog {
        let cpu = self.cpu.and_then(|start| start.try_elapsed().ok()).unwrap_or_default();
        JobLog {
            wall_ms: self.started.elapsed().as_millis() as u64,
            cpu_ms: cpu.as_millis() as u64,
            error: error.map(Error::to_string),
            ..self.recorder.finish()
        }
    }
}

/// A statement's result, a batch at a time. Dropping it stops the statement.
pub struct Rows<'a> {
    session: &'a mut Session,
    schema: Option<SchemaRef>,
    job: Option<Job>,
    /// The task that pulls batches from the plan, and where it puts them.
    pump: Option<(JoinHandle<()>, mpsc::Receiver<Outcome<RecordBatch>>)>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(session: &'a mut Session, job: Job, answer: Option<Answer>) -> Self {
        let schema = answer.as_ref().map(|answer| Arc::clone(&answer.schema));
        let pump = answer.map(|Answer { mut batches, .. }| {
            let (sender, receiver) = mpsc::channel(2);
            // A write's answer is there already, and must not be lost once it has committed.
            let has_committed = !job.recorder.log().writes.is_empty();
            let cancel = Arc::clone(&job.recorder.cancel);
            let pump = session.runtime.spawn(async move {
                while let Some(batch) = tokio::select! {
                    biased;
                    () = cancel.asked(), if !has_committed => Some(Err(cancelled().into())),
                    batch = batches.next() => batch,
                } {
                    let is_empty = batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0);
                    if !is_empty && sender.send(batch).await.is_err() {
                        break;
                    }
                }
            });
            (pump, receiver)
        });
        Self { session, schema, job: Some(job), pump }
    }

    /// The result's columns. `None` for a statement that has no result, such as INSERT.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.schema.clone()
    }

    /// Stops the pump and logs the job. Gives the error that ended the statement, if one did.
    fn finish(&mut self, failure: Option<Failure>) -> Option<Error> {
        let panic = self.pump.take().and_then(|(pump, _receiver)| {
            pump.abort();
            self.session.runtime.block_on(pump).err().filter(|stopped| stopped.is_panic())
        });
        let error = failure.or(panic.map(Failure::from)).map(Failure::public);
        if let Some(job) = self.job.take() {
            self.session.end(job, error.as_ref());
        }
        error
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.pump.as_mut().and_then(|(_, batches)| batches.blocking_recv()) {
            Some(Ok(batch)) => {
                let mut log = self.job.as_ref()?.recorder.log();
                // EXPLAIN ANALYZE of an INSERT has both. The rows written matter more.
                log.rows += if log.writes.is_empty() { batch.num_rows() as u64 } else { 0 };
                Some(Ok(batch))
            }
            ended => self.finish(ended.and_then(Result::err)).map(Err),
        }
    }
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        self.finish(None);
    }
}

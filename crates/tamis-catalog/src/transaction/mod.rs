//! A snapshot, the changes that have been made over it, and the one commit that may follow.
//!
//! A change is applied twice. The first time is over the transaction's own snapshot, so that its later
//! statements see it. The second is at the commit, over the latest version, where it first checks that
//! what it relies on still holds. A statement that commits by itself needs only the second.

mod apply;
mod copy;
mod past;
mod read;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use rpds::VectorSync;
use tamis_model::{Error, Result, Uri};

use self::apply::Applier;
use crate::catalog::{Catalog, CommitRequest, Lease, Snapshot};
use crate::change::{Change, ReadSet};
use crate::draft::Draft;
use crate::entries::{TableEntry, TableId, Version};
use crate::moves::FileMover;

/// The warehouse as one snapshot and some changes leave it.
///
/// It is a value: [`Self::stage`] gives another, and this one goes on reading as it did. So a
/// savepoint is an earlier value, and to roll back is to drop the later.
#[derive(Clone)]
pub struct Transaction {
    warehouse: Arc<Uri>,
    /// `None` if the warehouse does not exist, which reads as empty.
    snapshot: Option<Arc<dyn Snapshot>>,
    /// The lease whose temporary tables it sees. They hide others of the same name.
    session: Option<Arc<dyn Lease>>,
    draft: Draft,
    /// The changes that made the draft, each list with its statement's time.
    staged: VectorSync<(Vec<Change>, i64)>,
    staged_id: u64,
    /// Shared with the values that it came from. What was read before a rollback to a savepoint is
    /// still known to the client.
    reads: Arc<Mutex<Vec<TableRead>>>,
}

/// The partitions of one table on which something has depended.
type TableRead = (TableId, Arc<dyn ReadSet>);

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Transaction").field("snapshot", &self.snapshot).finish_non_exhaustive()
    }
}

impl Transaction {
    /// Takes a snapshot of the latest commit.
    pub fn begin(catalog: &dyn Catalog) -> Result<Self> {
        Self::begin_for(catalog, "")
    }

    /// The same, given the text of the statement that is to read it.
    pub fn begin_for(catalog: &dyn Catalog, statement: &str) -> Result<Self> {
        Ok(Self::over(catalog.warehouse().clone().into(), catalog.snapshot(statement)?))
    }

    fn over(warehouse: Arc<Uri>, snapshot: Option<Arc<dyn Snapshot>>) -> Self {
        Self {
            warehouse,
            snapshot,
            session: None,
            draft: Draft::default(),
            staged: VectorSync::default(),
            staged_id: 0,
            reads: Arc::default(),
        }
    }

    /// The same, seeing the temporary tables of this lease.
    pub fn in_session(self, session: Option<Arc<dyn Lease>>) -> Self {
        Self { session, ..self }
    }

    /// The directory at which relative URIs start.
    pub fn warehouse(&self) -> &Uri {
        &self.warehouse
    }

    /// `None` if the warehouse does not exist.
    pub fn lease(&self) -> Option<Arc<dyn Lease>> {
        self.snapshot.as_ref().map(|snapshot| snapshot.lease())
    }

    /// That of its snapshot. An empty warehouse has version 0.
    pub fn version(&self) -> Version {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.version())
    }

    /// See [`Snapshot::shared_time`].
    pub fn shared_time(&self) -> Option<i64> {
        self.snapshot.as_ref()?.shared_time()
    }

    fn existing(&self) -> Result<&Arc<dyn Snapshot>> {
        self.snapshot
            .as_ref()
            .ok_or_else(|| Error::invalid(format!("there is no warehouse at {}", self.warehouse)))
    }

    /// Asks the snapshot. A warehouse that does not exist has nothing.
    fn stored<T: Default>(&self, read: impl FnOnce(&dyn Snapshot) -> Result<T>) -> Result<T> {
        self.snapshot.as_deref().map_or_else(|| Ok(T::default()), read)
    }

    /// Notes that its work depends on some of a table's partitions. If it also changes that table, it
    /// conflicts with any commit since its snapshot that changed one of them. The past cannot change.
    pub fn note_read(&self, table: &TableEntry, partitions: Arc<dyn ReadSet>) {
        if table.as_of.is_none() {
            self.reads.lock().unwrap_or_else(PoisonError::into_inner).push((table.id, partitions));
        }
    }

    /// This transaction with more changes, which nobody else sees before the commit. `time` is their
    /// statement's, in seconds since 1970.
    pub fn stage(&self, changes: Vec<Change>, time: i64) -> Result<Self> {
        let mut applier = Applier::staging(self.clone());
        applier.apply(&changes, time)?;
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            staged: self.staged.push_back((changes, time)),
            staged_id: NEXT_ID.fetch_add(1, Relaxed),
            ..applier.transaction
        })
    }

    /// Two transactions of one process have the same only if they have the same staged changes.
    pub fn staged_id(&self) -> u64 {
        self.staged_id
    }

    /// Whether any change has been staged.
    pub fn has_changes(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Applies the staged changes and then `last`, all or none, and gives the new version.
    ///
    /// It is a [conflict](tamis_model::ErrorKind::Conflict) if a commit since the snapshot changed what
    /// a change relies on, or what was [read](Self::note_read). [`Self::clean_up`] should follow.
    pub fn commit(&self, last: &[Change], time: i64, request: &CommitRequest) -> Result<Version> {
        let snapshot = self.existing()?;
        self.session.iter().try_for_each(|lease| lease.check_held())?;
        let reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner).clone();
        snapshot.commit(request, &|latest| {
            let latest = Self::over(Arc::clone(&self.warehouse), Some(latest));
            let mut applier = Applier::committing(latest, snapshot.version());
            for (changes, time) in &self.staged {
                applier.apply(changes, *time)?;
            }
            applier.apply(last, time)?;
            applier.check_reads(&**snapshot, &reads)?;
            Ok(applier.transaction.draft)
        })
    }

    /// See [`Snapshot::release`]. It ends every value of this transaction.
    pub fn release(&self) -> Result<()> {
        self.stored(|snapshot| snapshot.release())
    }

    /// See [`Snapshot::clean_up`].
    pub fn clean_up(&self, removes_files: bool) -> Vec<String> {
        self.snapshot.iter().flat_map(|snapshot| snapshot.clean_up(removes_files)).collect()
    }

    /// See [`Snapshot::move_files`].
    pub fn move_files(&self, mover: &dyn FileMover) -> Vec<String> {
        self.snapshot.iter().flat_map(|snapshot| snapshot.move_files(mover)).collect()
    }
}

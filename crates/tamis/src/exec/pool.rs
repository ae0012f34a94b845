//! The memory that DataFusion's operators share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::DataFusionError;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;
use tamis_storage::BATCH_ROWS;

use crate::error::{DataFusionResult, EngineError};
use crate::library_text::MemoryUser;
use crate::resources::Resources;

/// Sets what operators look up while they run.
pub(crate) fn configure(config: &mut SessionConfig, resources: Resources) {
    config.set_extension(Arc::new(resources));
    let execution = &mut config.options_mut().execution;
    execution.target_partitions = resources.threads;
    // Each sorter sets this much aside. The default would exhaust a small limit by itself.
    let reservation = &mut execution.sort_spill_reservation_bytes;
    *reservation = (*reservation).min(resources.sort_memory() / 8);
    *config = std::mem::take(config).with_batch_size(BATCH_ROWS);
}

/// A fair pool in which what cannot spill does not wait for what can.
///
/// In DataFusion's, one sort may fill the pool, and the next then fails for want of the small
/// reserve that it needs in order to spill. Here that reserve is granted, and the first sort
/// spills when it next asks for more.
///
/// Likewise a sort's last step merges as many spilled runs as it can get memory for, and holds
/// that until its last row. So each merge is sure of an equal share, and is refused more, which
/// only costs it another pass. A merge join says that it cannot spill, but does when it is refused,
/// so it is refused while others still have room.
///
/// A nested-loop join would spill too, but then loses and repeats rows. So it is refused with an
/// error that it does not know, which ends the statement.
#[derive(Debug)]
pub(crate) struct OperatorPool {
    fair: FairSpillPool,
    size: usize,
    /// The bytes that merges hold, and those of everything else that cannot spill.
    merging: AtomicUsize,
    unspillable: AtomicUsize,
    merges: AtomicUsize,
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    MemoryUser::of(consumer) == MemoryUser::SortMerge
}

impl OperatorPool {
    fn held_by(&self, unspillable: &MemoryConsumer) -> &AtomicUsize {
        if is_merge(unspillable) { &self.merging } else { &self.unspillable }
    }

    /// `base`, made into an environment for operators that share `size` bytes.
    pub fn runtime(size: usize, base: RuntimeEnvBuilder) -> DataFusionResult<Arc<RuntimeEnv>> {
        let pool = Self {
            fair: FairSpillPool::new(size),
            size,
            merging: 0.into(),
            unspillable: 0.into(),
            merges: 0.into(),
        };
        base.with_memory_pool(Arc::new(pool)).build_arc()
    }
}

impl MemoryPool for OperatorPool {
    fn name(&self) -> &str {
        "tamis"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_add(is_merge(consumer).into(), Relaxed);
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_sub(is_merge(consumer).into(), Relaxed);
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if !reservation.consumer().can_spill() {
            self.held_by(reservation.consumer()).fetch_add(bytes, Relaxed);
        }
        self.fair.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if !reservation.consumer().can_spill() {
            self.held_by(reservation.consumer()).fetch_sub(bytes, Relaxed);
        }
        self.fair.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> DataFusionResult<()> {
        let consumer = reservation.consumer();
        if consumer.can_spill() && reservation.size() == 0 && bytes <= self.size {
            // It holds nothing that it could spill, so a refusal would fail the query.
            self.fair.grow(reservation, bytes);
            return Ok(());
        } else if consumer.can_spill() {
            return self.fair.try_grow(reservation, bytes);
        }
        let share = self.size / self.merges.load(Relaxed).max(1);
        let user = MemoryUser::of(consumer);
        let most = match user {
            MemoryUser::SortMerge if reservation.size().saturating_add(bytes) <= share => {
                usize::MAX
            }
            MemoryUser::SortMerge => self.size / 4,
            _ if bytes == 0 => usize::MAX,
            MemoryUser::MergeJoin => self.size / 2,
            _ => self.size,
        };
        let within = |held: usize| held.checked_add(bytes).filter(|&total| total <= most);
        self.held_by(consumer).fetch_update(Relaxed, Relaxed, within).map_err(|_| {
            let refusal = format!("{} cannot spill, and has outgrown {self}", consumer.name());
            if user == MemoryUser::NestedLoopJoin {
                EngineError::out_of_memory(&refusal).into()
            } else {
                DataFusionError::ResourcesExhausted(refusal)
            }
        })?;
        self.fair.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.size)
    }
}

impl fmt::Display for OperatorPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} MiB that operators share", self.size >> 20)
    }
}

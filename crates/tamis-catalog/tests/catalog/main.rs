//! Runs the conformance suite on each back end.

mod conformance;
mod disk;

use std::path::Path;
use std::sync::Arc;

use tamis_catalog::{Catalog, Destination};

use self::conformance::Outcome;
use self::disk::Disk;

/// Makes a test of each case, in a module named for the back end. `$open` takes a new, empty
/// directory, and gives a catalog whose warehouse is there.
macro_rules! conforms {
    ($backend:ident, $open:expr) => {
        conforms!($backend, $open;

            a_snapshot_does_not_see_later_commits,
            a_commit_applies_all_its_changes_or_none,
            appends_never_conflict,
            a_write_conflicts_over_the_partitions_that_it_read,
            a_file_is_replaced_only_once,
            a_write_conflicts_with_a_new_definition,
            a_name_is_taken_once,
            reads_in_batches_keep_their_order,
            a_range_of_partitions_misses_none,
            a_replaced_file_stays_while_a_snapshot_has_it,
            a_file_that_was_never_committed_goes,
            a_temporary_table_belongs_to_its_session,
            an_index_knows_which_files_it_covers,
            appends_add_to_a_summary_and_an_overwrite_starts_it_again,
            history_goes_once_its_retention_has_passed,
            staged_changes_are_seen_by_their_transaction_alone,
            a_dropped_partition_is_a_conflict_even_with_no_history,
            old_files_cannot_come_back_once_they_are_purged
        );
    };
    ($backend:ident, $open:expr; $($case:ident),*) => {
        mod $backend {
            $(#[test]
            fn $case() -> crate::conformance::Outcome {
                let directory = tempfile::tempdir()?;
                crate::conformance::$case(&*$open(&directory.path().join("warehouse"))?)
            })*
        }
    };
}

fn in_sqlite(directory: &Path) -> Outcome<Arc<dyn Catalog>> {
    Ok(tamis_catalog::open(directory, Arc::new(Disk))?)
}

fn in_postgres(directory: &Path) -> Outcome<Arc<dyn Catalog>> {
    let url = tamis_testing::new_catalog_url();
    tamis_catalog::create(&Destination::new(Path::new(&url), directory.to_str(), Arc::new(Disk))?)?;
    Ok(tamis_catalog::open(Path::new(&url), Arc::new(Disk))?)
}

conforms!(sqlite, crate::in_sqlite);
conforms!(postgres, crate::in_postgres);
conforms!(unmade, crate::in_sqlite; a_missing_warehouse_reads_as_empty);

//! Where a write's new files go, and what they are called there.

use serde::{Deserialize, Serialize};
use tamis_catalog::FileName;
use tamis_model::partition::PartitionValues;
use tamis_model::{Result, Table, Uri};

/// A place that takes a write's files as they are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum FilePlace {
    /// One directory, as it is reached and as the catalog names it.
    Directory { full: Uri, stored: Uri },
    /// The partitions' directories in a table's own location. Each name has that of the lease.
    Location { root: Uri, lease: String },
}

impl FilePlace {
    /// Every file is at or below it.
    pub fn root(&self) -> &Uri {
        match self {
            Self::Directory { full: root, .. } | Self::Location { root, .. } => root,
        }
    }

    /// `own_name` is that of no other file of the lease, and has the extension.
    pub fn name(
        &self,
        table: &Table,
        (partition, bucket): &(PartitionValues, Option<u32>),
        own_name: &str,
    ) -> Result<FileName> {
        Ok(match self {
            Self::Directory { full, stored } => {
                FileName { full: full.join(own_name), stored: stored.join(own_name) }
            }
            Self::Location { root, lease } => {
                let full = root
                    .join(&partition.name(&table.partition_columns)?)
                    .join(&format!("{:06}_0_{lease}-{own_name}", bucket.unwrap_or(0)));
                FileName { stored: full.clone(), full }
            }
        })
    }
}

//! Files on S3 that no table has. They wait for a VACUUM, since a copy of the warehouse shares them.
//!
//! A writer notes what it will upload before it starts. So what a dead one left is known without
//! listing the location, and nothing there that another warehouse wrote is ever removed.

use std::fs::File;
use std::io::Write;

use tamis_model::{Error, Result, fail_point};

use crate::database::{self, sync_directory};
use crate::{Snapshot, gc};

impl Snapshot {
    pub fn note_uploads<'a>(&self, urls: impl Iterator<Item = &'a str>) -> Result<()> {
        let directory = self.warehouse().join(self.new_files_directory()?.path());
        let note = directory.join(gc::UPLOADS);
        let lines = urls.flat_map(|url| [url, "\n"]);
        let write = || {
            fail_point::step("note uploads")?;
            let mut file = File::create_new(&note)?;
            file.write_all(lines.collect::<String>().as_bytes()).and_then(|()| file.sync_all())
        };
        write().map_err(Error::io("write", &note))?;
        directory.ancestors().take(2).try_for_each(sync_directory)
    }

    /// The URLs that start with `prefix`, and that no other statement can see. This ends the snapshot.
    pub fn unseen_on_s3(&self, prefix: &str) -> Result<Vec<String>> {
        self.read(|connection| {
            let lease = &self.writable()?.lease;
            database::end_reading(connection)?;
            gc::run(self.warehouse(), connection, lease)?;
            let mut urls = gc::retired(connection, "s3:*")?;
            let oldest_read = lease.scan_leases(self.warehouse())?.oldest_read;
            urls.retain(|(url, at)| *at <= oldest_read && url.starts_with(prefix));
            Ok(urls.into_iter().map(|(url, _)| url).collect())
        })
    }

    /// Once they have been removed.
    pub fn forget_on_s3(&self, urls: &[String]) -> Result<()> {
        self.read(|connection| gc::forget(connection, urls))
    }
}

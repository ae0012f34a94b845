//! The Hive-style directories that other engines read.
//!
//! They hold hard links to the current files, and nothing else of ours: DuckDB reads hidden names too.
//! For a table in a remote store, each holds a list of URLs instead. Tamis itself reads nothing from
//! them, and they do not change atomically.
//!
//! People put files of their own there, often under Hive's names. So a name is removed only if it is
//! shown to be a link to a stored file that the catalog gave that name, or a copy of one.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tamis_model::{BucketHash, DataFile, Error, Result, TableName, Uri};

use crate::warehouse_files::{STORE, names_in, remove_file, step, sync_directory};

const FILE_LIST: &str = "tamis_files.txt";

/// A name for a new file that is not taken. `ordinal` numbers one that is in no bucket.
///
/// A bucket's files are its copies 0, 1, 2 and so on, or those from `first_copy` on. Spark finds the bucket at the end of the name, and
/// Hive at its start.
pub fn free_name(
    file: &DataFile,
    ordinal: u32,
    first_copy: u64,
    is_taken: impl Fn(&str) -> Result<bool>,
) -> Result<String> {
    let uses_spark_hash =
        file.written_layout.buckets.as_ref().is_some_and(|spec| spec.hash == BucketHash::Spark);
    let extension = file.uri.file_name().rfind('.').map_or("", |dot| &file.uri.file_name()[dot..]);
    let number = file.bucket.unwrap_or(ordinal);
    let name = |copy: u64| match first_copy + copy {
        copy if uses_spark_hash => format!("part-{copy:05}-tamis_{number:05}{extension}"),
        0 => format!("{number:06}_0{extension}"),
        copy => format!("{number:06}_0_copy_{copy}{extension}"),
    };
    // Doubles until a copy is free, and then bisects for the end of those that are taken.
    let mut taken = 0;
    let mut free = 0;
    while is_taken(&name(free))? {
        taken = free;
        free = (2 * free).max(1);
    }
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        if is_taken(&name(middle))? { taken = middle } else { free = middle }
    }
    Ok(name(free))
}

pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|first| Some(first) == identity(b))
}

fn has_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    if fs::metadata(a)?.len() != fs::metadata(b)?.len() {
        return Ok(false);
    }
    let mut a = BufReader::new(File::open(a)?);
    let mut b = BufReader::new(File::open(b)?);
    loop {
        let ours = a.fill_buf()?;
        let theirs = b.fill_buf()?;
        let count = ours.len().min(theirs.len());
        if count == 0 || ours[..count] != theirs[..count] {
            return Ok(ours == theirs);
        }
        a.consume(count);
        b.consume(count);
    }
}

/// One partition's directory.
pub(crate) struct PartitionDirectory<'a> {
    warehouse: &'a Path,
    relative: PathBuf,
    path: PathBuf,
}

impl<'a> PartitionDirectory<'a> {
    pub fn new(warehouse: &'a Path, table: &TableName, partition: &str) -> Self {
        let relative = table.directory().join(partition);
        Self { warehouse, path: warehouse.join(&relative), relative }
    }

    /// Whether a name here shows a stored file. A copy of a warehouse may have files in place of links.
    pub fn shows(&self, name: &str, stored: &Uri) -> bool {
        let shown = self.path.join(name);
        let stored = self.warehouse.join(stored.path());
        is_same_file(&stored, &shown) || has_same_bytes(&stored, &shown).unwrap_or(false)
    }

    /// Removes a name, if it shows this stored file.
    pub fn unlink(&self, name: &str, stored: &Uri) -> Result<()> {
        if self.shows(name, stored) {
            let shown = self.path.join(name);
            step("unlink from the layout", &shown)?;
            remove_file(&shown)?;
        }
        Ok(())
    }

    /// Gives a stored file a name here, unless it has it. Says whether the name was free of other files.
    pub fn link(&self, name: &str, stored: &Uri) -> Result<bool> {
        let shown = self.path.join(name);
        let original = self.warehouse.join(stored.path());
        // A file that is missing is CHECK TABLE's to report.
        if !original.exists() || self.shows(name, stored) {
            return Ok(true);
        } else if shown.symlink_metadata().is_ok() {
            return Ok(false);
        }
        self.create()?;
        step("link into the layout", &shown)?;
        fs::hard_link(&original, &shown).map(|()| true).map_err(Error::io("link", &shown))
    }

    fn create(&self) -> Result<()> {
        if self.path.is_dir() {
            return Ok(());
        }
        fs::create_dir_all(&self.path).map_err(Error::io("create", &self.path))?;
        self.relative
            .ancestors()
            .skip(1)
            .try_for_each(|parent| sync_directory(&self.warehouse.join(parent)))
    }

    /// `files` are all the partition's, with their names.
    pub fn list_remote_files(&self, files: &[(String, Uri)]) -> Result<()> {
        let list = self.path.join(FILE_LIST);
        let urls = remote_lines(files);
        if urls.is_empty() {
            return if is_file_list(&list) { remove_file(&list) } else { Ok(()) };
        }
        self.create()?;
        let draft = self.warehouse.join(STORE).join(FILE_LIST);
        let written = fs::write(&draft, urls).and_then(|()| File::open(&draft)?.sync_all());
        written.and_then(|()| fs::rename(&draft, &list)).map_err(Error::io("write", &list))
    }

    /// Makes what was done to it durable, and removes it if it is empty. Gives how many links, or other
    /// people's files, it has.
    pub fn finish(&self) -> Result<usize> {
        if !self.path.is_dir() {
            return Ok(0);
        }
        sync_directory(&self.path)?;
        let names = names_in(&self.path)?;
        if names.is_empty() {
            // Each of these fails, rightly, while it has something in it.
            for level in self.relative.ancestors().filter(|level| *level != Path::new("")) {
                let _ = fs::remove_dir(self.warehouse.join(level));
            }
        }
        Ok(names.iter().filter(|name| *name != FILE_LIST && !is_passed_over(name)).count())
    }

    /// Each path that would give another engine wrong rows. `files` are all the partition's.
    pub fn faults(&self, files: &[(String, Uri)]) -> Result<Vec<(PathBuf, HiveLayoutFault)>> {
        let mut unclaimed = std::collections::BTreeSet::from_iter(names_in(&self.path)?);
        let mut faults = Vec::new();
        for (name, stored) in files.iter().filter(|(_, stored)| stored.as_local().is_some()) {
            if !self.warehouse.join(stored.path()).exists() || self.shows(name, stored) {
                unclaimed.remove(name);
            } else if !unclaimed.contains(name) {
                faults.push((self.path.join(name), HiveLayoutFault::Outdated));
            }
        }
        let list = self.path.join(FILE_LIST);
        let urls = remote_lines(files);
        if !urls.is_empty() || is_file_list(&list) {
            unclaimed.remove(FILE_LIST);
            if fs::read_to_string(&list).unwrap_or_default() != urls {
                faults.push((list, HiveLayoutFault::Outdated));
            }
        }
        unclaimed.retain(|name| !is_passed_over(name));
        faults.extend(
            unclaimed.into_iter().map(|name| (self.path.join(name), HiveLayoutFault::Foreign)),
        );
        Ok(faults)
    }
}

/// Whether a file has URLs and nothing else, as the lists that Tamis writes do.
fn is_file_list(path: &Path) -> bool {
    let is_url = |line: &str| Uri::from_stored(line).as_local().is_none();
    fs::read_to_string(path).is_ok_and(|text| !text.is_empty() && text.lines().all(is_url))
}

/// Whether a name is one such as `_SUCCESS` or `.DS_Store`, which no engine takes for data.
fn is_passed_over(name: &str) -> bool {
    name.starts_with(['_', '.']) && !name.ends_with(".parquet")
}

/// A line for each file in a remote store.
fn remote_lines(files: &[(String, Uri)]) -> String {
    files
        .iter()
        .filter(|(_, uri)| uri.as_local().is_none())
        .map(|(_, uri)| format!("{uri}\n"))
        .collect()
}

/// What is wrong with one path in the Hive layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HiveLayoutFault {
    /// It is missing, or is a list that names the wrong files.
    Outdated,
    /// It is none of the table's files, so somebody else must have put it there.
    Foreign,
}

impl HiveLayoutFault {
    /// What it means for the user, and what to do.
    pub fn describe(self, path: &Path, table: &TableName) -> String {
        let path = path.display();
        match self {
            Self::Outdated => {
                format!("{path} is not as the table has it; run MSCK REPAIR TABLE {table}")
            }
            Self::Foreign => format!(
                "{path} is no part of table {table}, but other engines read it, in place of any file that the table has by that name; move it away, or add its rows with \
                 LOAD DATA INPATH '{path}' INTO TABLE {table}, naming its partition if it has one"
            ),
        }
    }
}

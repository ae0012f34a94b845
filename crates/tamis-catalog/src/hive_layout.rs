//! The Hive-style directories that other engines read.
//!
//! They hold hard links to the current files, and nothing else: DuckDB reads hidden names too. For
//! a table in a remote store, each holds a list of URLs instead. Tamis itself reads nothing from
//! them, and they do not change atomically.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tamis_model::{BucketHash, Codec, DataFile, Error, Result, TableName, Uri};

use crate::warehouse_files::{STORE, names_in, remove_file, step, sync_directory};

const FILE_LIST: &str = "tamis_files.txt";

/// The name of a bucket's `copy`-th file, counting from 0. Spark finds the bucket at the end of
/// the name, and Hive at its start.
fn stem(uses_spark_hash: bool, number: u32, copy: u32) -> String {
    match copy {
        _ if uses_spark_hash => format!("part-{copy:05}-tamis_{number:05}"),
        0 => format!("{number:06}_0"),
        _ => format!("{number:06}_0_copy_{copy}"),
    }
}

/// The names that a file may take, best first. `ordinal` numbers one that is in no bucket.
pub(crate) fn names(file: &DataFile, ordinal: u32) -> impl Iterator<Item = String> {
    let uses_spark_hash =
        file.layout.buckets.as_ref().is_some_and(|spec| spec.hash == BucketHash::Spark);
    let extension = file.uri.file_name().rfind('.').map_or("", |dot| &file.uri.file_name()[dot..]);
    (0..).map(move |copy| stem(uses_spark_hash, file.bucket.unwrap_or(ordinal), copy) + extension)
}

/// Only files named as we name them are ever removed.
fn is_ours(name: &str) -> bool {
    let mut extensions = Codec::ALL.map(Codec::extension).into_iter().chain([".parquet"]);
    let suffix = extensions.find_map(|extension| name.strip_suffix(extension)).unwrap_or(name);
    let numbers: Vec<u32> = suffix.split(['_', '-']).filter_map(|part| part.parse().ok()).collect();
    suffix
        == match numbers[..] {
            [copy, number] if suffix.starts_with("part") => stem(true, number, copy),
            [number, _] => stem(false, number, 0),
            [number, _, copy] => stem(false, number, copy),
            _ => FILE_LIST.into(),
        }
}

/// What one partition's directory should hold.
pub(crate) struct PartitionDirectory<'a> {
    warehouse: &'a Path,
    relative: PathBuf,
    /// From a name to a path in the store.
    links: HashMap<String, PathBuf>,
    /// A line for each file in a remote store.
    urls: String,
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|first| Some(first) == identity(b))
}

fn has_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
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

impl<'a> PartitionDirectory<'a> {
    /// `files` has the name and the stored URI of each of the partition's files, in order of name.
    pub fn new(
        warehouse: &'a Path,
        table: &TableName,
        partition: &str,
        files: Vec<(String, Uri)>,
    ) -> Self {
        let mut links = HashMap::new();
        let mut urls = String::new();
        for (name, uri) in files {
            match uri.as_local() {
                Some(path) => _ = links.insert(name, warehouse.join(path)),
                None => urls += &format!("{uri}\n"),
            }
        }
        Self { warehouse, relative: table.directory().join(partition), links, urls }
    }

    /// Brings the directory on disk into line.
    pub fn make(self) -> Result<()> {
        let Self { warehouse, relative, mut links, urls } = self;
        let directory = warehouse.join(&relative);
        let is_empty = links.is_empty() && urls.is_empty();
        for name in names_in(&directory)?.into_iter().filter(|name| is_ours(name)) {
            let shown = directory.join(&name);
            if links.get(&name).is_some_and(|stored| is_same_file(stored, &shown)) {
                links.remove(&name);
            } else if name != FILE_LIST || urls.is_empty() {
                step("unlink from the view", &shown)?;
                remove_file(&shown)?;
            }
        }
        if is_empty {
            // Each of these fails, rightly, while it has something in it.
            for level in relative.ancestors().filter(|level| *level != Path::new("")) {
                let _ = fs::remove_dir(warehouse.join(level));
            }
            return Ok(());
        }
        fs::create_dir_all(&directory).map_err(Error::io("create", &directory))?;
        for (name, stored) in links {
            let shown = directory.join(name);
            step("link into the view", &shown)?;
            // If a later commit has already replaced this file, its own refresh is waiting its turn.
            match fs::hard_link(&stored, &shown) {
                Err(_) if !stored.exists() => {}
                linked => linked.map_err(Error::io("link", &shown))?,
            }
        }
        if !urls.is_empty() {
            let draft = warehouse.join(STORE).join(FILE_LIST);
            let list = directory.join(FILE_LIST);
            let written = fs::write(&draft, urls).and_then(|()| File::open(&draft)?.sync_all());
            written.and_then(|()| fs::rename(&draft, &list)).map_err(Error::io("write", &list))?;
        }
        sync_directory(&directory)
    }

    /// Each path that would give another engine wrong rows.
    pub fn faults(self) -> Result<Vec<(PathBuf, HiveLayoutFault)>> {
        let directory = self.warehouse.join(&self.relative);
        let mut faults = Vec::new();
        for name in names_in(&directory)? {
            if !self.links.contains_key(&name) && (name != FILE_LIST || self.urls.is_empty()) {
                let fault = if is_ours(&name) {
                    HiveLayoutFault::Outdated
                } else {
                    HiveLayoutFault::Foreign
                };
                faults.push((directory.join(name), fault));
            }
        }
        for (name, stored) in &self.links {
            // A copy of a warehouse may have files in place of links.
            let shown = directory.join(name);
            let is_right =
                is_same_file(stored, &shown) || has_same_bytes(stored, &shown).unwrap_or(false);
            faults.extend(
                (!is_right && stored.exists()).then_some((shown, HiveLayoutFault::Outdated)),
            );
        }
        let list = directory.join(FILE_LIST);
        if !self.urls.is_empty() && fs::read_to_string(&list).ok() != Some(self.urls) {
            faults.push((list, HiveLayoutFault::Outdated));
        }
        faults.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(faults)
    }
}

/// What is wrong with one path in the Hive layout.
#[derive(Clone, Copy, Debug)]
pub enum HiveLayoutFault {
    /// It is missing, has other bytes, or is no longer the table's.
    Outdated,
    /// Somebody else put it there.
    Foreign,
}

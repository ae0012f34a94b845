//! What statements have learned of managed files and index runs. Those never change, and no name is used
//! twice, so an entry is never stale.

use std::sync::Arc;

use tamis_model::Uri;
use tamis_storage::FileReader;
use tamis_storage::index::Run;

use crate::resources::Resources;

/// A guess at what any entry takes.
const LEAST_BYTES: u64 = 16 << 10;

/// One bounded cache of footers, page tables, and runs' offsets, encodings and hot keys. `None` if nothing is kept.
#[derive(Debug)]
pub(crate) struct FileCache(Option<moka::sync::Cache<Uri, Cached>>);

/// One file's entry, which fills as the file is read.
#[derive(Clone, Debug)]
enum Cached {
    Data(Arc<FileReader>),
    Run(Arc<Run>),
}

impl FileCache {
    /// It takes about a sixteenth of the memory.
    pub fn new(resources: Resources, is_enabled: bool) -> Self {
        let estimated_bytes = |_: &Uri, cached: &Cached| {
            let bytes = match cached {
                Cached::Data(reader) => reader.meta().bytes / 100,
                Cached::Run(run) => run.cache_bytes(),
            };
            u32::try_from(bytes + LEAST_BYTES).unwrap_or(u32::MAX)
        };
        let cache = || moka::sync::Cache::builder().max_capacity(resources.memory as u64 / 16);
        Self(is_enabled.then(|| cache().weigher(estimated_bytes).build()))
    }

    /// The cached reader of the same file, or else one like `reader`, which is cached from now on.
    pub fn share_reader(&self, reader: Arc<FileReader>) -> Arc<FileReader> {
        let Some(cache) = self.0.as_ref().filter(|_| reader.meta().checksums.is_some()) else {
            return reader;
        };
        let uri = &reader.meta().uri;
        if let Some(Cached::Data(cached)) = cache.get(uri)
            && cached.is_like(&reader)
        {
            return cached;
        }
        let Some(cached) = reader.with_cached_footer().map(Arc::new) else {
            return reader;
        };
        cache.insert(uri.clone(), Cached::Data(Arc::clone(&cached)));
        cached
    }

    /// As [`Self::share_reader`].
    pub fn share_run(&self, run: Run) -> Arc<Run> {
        let has_room = |cache: &&moka::sync::Cache<_, _>| {
            cache.policy().max_capacity() >= Some(run.cache_bytes())
        };
        let Some(cache) = self.0.as_ref().filter(has_room) else {
            return Arc::new(run);
        };
        if let Some(Cached::Run(cached)) = cache.get(&run.meta.uri) {
            return cached;
        }
        let cached = Arc::new(run.with_cache());
        cache.insert(cached.meta.uri.clone(), Cached::Run(Arc::clone(&cached)));
        cached
    }
}

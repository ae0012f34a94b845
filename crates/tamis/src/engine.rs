//! What a session shares with the sessions that are forked from it.

use std::sync::Arc;

use tamis_catalog::Catalog;
use tamis_model::Uri;
use tamis_storage::FileReader;

use crate::cluster::Cluster;
use crate::resources::Resources;
use crate::roots::Roots;

/// One warehouse as a process uses it. It outlives every statement, and holds no state of any.
#[derive(Debug)]
pub(crate) struct Engine {
    pub catalog: Arc<dyn Catalog>,
    pub resources: Resources,
    /// The workers that may share a statement's work.
    pub cluster: Option<Arc<Cluster>>,
    pub roots: Arc<Roots>,
    pub footers: Option<FooterCache>,
}

/// Readers of managed files, with their footers and page tables. Such a file never changes, so an
/// entry is never stale.
#[derive(Debug)]
pub(crate) struct FooterCache(moka::sync::Cache<Uri, Arc<FileReader>>);

impl FooterCache {
    /// It takes about a sixteenth of the memory.
    pub fn new(resources: Resources) -> Self {
        let estimated_bytes = |_: &Uri, reader: &Arc<FileReader>| {
            u32::try_from(reader.meta().bytes / 128 + (16 << 10)).unwrap_or(u32::MAX)
        };
        let cache = moka::sync::Cache::builder().max_capacity(resources.memory as u64 / 16);
        Self(cache.weigher(estimated_bytes).build())
    }

    /// The cached reader of the same file, or else one like `reader`, which is cached from now on.
    pub fn share(&self, reader: Arc<FileReader>) -> Arc<FileReader> {
        if reader.meta().checksums.is_none() {
            return reader;
        }
        let uri = &reader.meta().uri;
        self.0.get(uri).filter(|cached| cached.is_like(&reader)).unwrap_or_else(|| {
            let Some(cached) = reader.with_cached_footer().map(Arc::new) else {
                return Arc::clone(&reader);
            };
            self.0.insert(uri.clone(), Arc::clone(&cached));
            cached
        })
    }
}

//! What a session gives each of its statements, besides its settings.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{Field, Schema};
use datafusion::datasource::MemTable;
use parking_lot::Mutex;
use tamis_catalog::Catalog;
use tamis_model::convert::nested::{self, MemberMatching};
use tamis_model::convert::{self};
use tamis_model::zone::Tz;
use tamis_model::{ColumnType, Uri};
use tamis_storage::{BATCH_ROWS, FileReader};

use crate::cluster::Cluster;
use crate::error::{EngineError, Result};
use crate::resources::Resources;
use crate::roots::Roots;

#[derive(Clone, Debug)]
pub(crate) struct Engine {
    pub catalog: Arc<dyn Catalog>,
    pub resources: Resources,
    pub cluster: Option<Arc<Cluster>>,
    pub roots: Arc<Roots>,
    pub footers: Option<Arc<FooterCache>>,
    /// Rows in memory that stand for tables, by name.
    pub frames: HashMap<String, Arc<MemTable>>,
}

/// Rows from elsewhere as a table, with its names in lower case and its columns in our types.
/// A timestamp with a zone is shown in `zone`.
pub(crate) fn frame(rows: &mut dyn RecordBatchReader, zone: Tz) -> Result<MemTable> {
    let given = rows.schema();
    let mut fields = Vec::<Field>::new();
    let mut types = Vec::new();
    for field in given.fields() {
        let name = field.name().to_lowercase();
        let data_type = field.data_type();
        let held = ColumnType::holding(data_type)
            .or(data_type.is_null().then_some(tamis_model::ScalarType::String.into()));
        let held = held.ok_or_else(|| {
            EngineError::invalid(format!(
                "column {name}: Tamis has no type for {data_type}; convert it, or leave it out"
            ))
        })?;
        if fields.iter().any(|other| *other.name() == name) {
            return Err(EngineError::invalid(format!("two columns are named {name}; rename one")));
        }
        fields.push(Field::new(name, held.arrow(), true));
        types.push(held);
    }
    let schema = Arc::new(Schema::new(fields));
    let mut batches = Vec::new();
    for batch in rows {
        let batch = batch?;
        let columns =
            batch.columns().iter().zip(&types).zip(schema.fields()).map(|((column, to), field)| {
                let converted =
                    nested::convert(column, to, MemberMatching::ByName, &|values, to| {
                        convert::fit_in(values, to, zone)
                    });
                converted.map_err(|error| error.within(format_args!("column {}", field.name())))
            });
        let count = batch.num_rows();
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
        let starts = (0..count).step_by(BATCH_ROWS);
        batches.extend(starts.map(|start| batch.slice(start, BATCH_ROWS.min(count - start))));
    }
    Ok(MemTable::try_new(schema, vec![batches])?)
}

/// Readers of managed files, which never change, kept with their footers and page tables.
#[derive(Debug)]
pub(crate) struct FooterCache {
    most_bytes: u64,
    /// With a guess at the memory that they take.
    readers: Mutex<(HashMap<Uri, Arc<FileReader>>, u64)>,
}

impl FooterCache {
    pub fn new(resources: Resources) -> Self {
        Self { most_bytes: resources.memory as u64 / 16, readers: Mutex::default() }
    }

    /// The reader that is kept for the same file, or else one like `new`, which is kept from now on.
    pub fn share(&self, new: Arc<FileReader>) -> Arc<FileReader> {
        let weight = |reader: &FileReader| reader.meta().bytes / 128 + (16 << 10);
        let (readers, bytes) = &mut *self.readers.lock();
        if new.meta().checksums.is_none() || weight(&new) > self.most_bytes {
            return new;
        } else if let Some(kept) =
            readers.get(&new.meta().uri).filter(|cached| cached.is_like(&new))
        {
            return Arc::clone(kept);
        }
        let kept = Arc::new(new.with_cached_footer());
        *bytes += weight(&kept);
        *bytes -= readers.remove(&kept.meta().uri).map_or(0, |removed| weight(&removed));
        // A hash table's order is as good as chance, which a scan of too many files cannot defeat.
        while *bytes > self.most_bytes
            && let Some((_, gone)) = readers.extract_if(|_, _| true).next()
        {
            *bytes -= weight(&gone);
        }
        readers.insert(kept.meta().uri.clone(), Arc::clone(&kept));
        kept
    }
}

//! COPY ... FROM. A file's text goes straight to its table's types, with no guess in between.

use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use tamis_model::{Column, Error, Uri, suggestion};
use tamis_sql::Import;
use tamis_storage::ReadMetrics;
use tamis_storage::records::{FileFormat, FileOptions, Purpose, RecordFile, write_bad_rows};

use super::load;
use super::output_file::OutputFile;
use crate::adaptive::{AdaptiveDriver, Mode};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::Plan;
use crate::source::in_place;
use crate::statement::write::target::WriteTarget;
use crate::statement::write::{commit, partition_clause};

pub(crate) async fn run(context: &Arc<QueryContext>, import: Import) -> Result<()> {
    let table = context.names.table(&import.table)?.table;
    let static_partition = partition_clause::static_partition(context, &table, &import.partition)?;
    let is_listed = !import.columns.is_empty();
    let mut target = WriteTarget::new(table, static_partition, import.columns)?;
    target.overwrite = import.overwrite;
    let metas = load::files(context, &import.path)?;
    let options =
        FileOptions::new(metas[0].uri.path(), &import.options, Purpose::Load, context.clock.zone)?;
    let list = options
        .bad_rows
        .as_deref()
        .map(|path| OutputFile::new(context, Uri::parse_local(path)?))
        .transpose()?;
    let matching = ColumnMatcher { columns: &target.filled, is_listed, options: &options };

    let (rows, mut bad_rows);
    if let FileFormat::Parquet | FileFormat::Orc = options.format {
        let source =
            in_place::open_files(&import.path, metas, &options, &context.recorder.warnings)?;
        let names: Vec<_> =
            source.schema.fields().iter().map(|field| field.name().clone()).collect();
        let positions = matching.of(context, &import.path, &names)?;
        let file = Plan::table(Arc::new(source));
        let columns = positions
            .into_iter()
            .flatten()
            .map(|position| file.columns[position].clone())
            .collect();
        rows = file.select(columns);
        bad_rows = Vec::new();
    } else {
        let metrics = Arc::<ReadMetrics>::default();
        let mut files = Vec::new();
        bad_rows = Vec::new();
        for meta in metas {
            let shown = meta.shown.to_string();
            let mut file = RecordFile::infer_schema(meta, &options, Purpose::Load, &metrics)?;
            let positions = matching.of(context, &shown, &file.names)?;
            file.loading = target.filled.iter().cloned().zip(positions).collect();
            file.warnings.extend((file.rows == 0).then(|| "it has no rows".into()));
            file.warnings
                .iter()
                .for_each(|warning| context.recorder.warn(format!("{shown}: {warning}")));
            bad_rows.push(Arc::clone(&file.bad_rows));
            files.push(file);
        }
        let source = in_place::records_to_load(&import.path, files, &target.filled, metrics);
        rows = Plan::table(Arc::new(source));
    }

    // The plan keeps any copy in UTF-8 in place until the bad rows have been read from it.
    let planned = AdaptiveDriver::new(context, Mode::Run)
        .run_early_phases(target.fill(context, rows)?, &[])
        .await?;
    let files = target.write_files(context, Arc::clone(&planned.plan)).await?;
    if let Some((list, path)) = list.zip(options.bad_rows.as_ref()) {
        let draft = BufWriter::new(list.create_draft()?);
        let count = write_bad_rows(bad_rows.iter().map(|rows| &**rows), draft)
            .map_err(Error::io("write", Path::new(path)))?;
        list.publish(context)?;
        let is_empty = files.partitions.values().flatten().all(|new| new.file.rows == 0);
        if count > 0 && is_empty {
            return Err(EngineError::invalid(format!(
                "every row is bad, so the table is left as it was; {path} lists them"
            )));
        } else if count > 0 {
            context.recorder.warn(format!("{count} bad rows were not loaded; {path} lists them"));
        }
    }
    commit::commit(context, vec![files]).await
}

/// Pairs a file's columns with a table's.
struct ColumnMatcher<'a> {
    columns: &'a [Column],
    /// With a list of columns, the file is expected to have others.
    is_listed: bool,
    options: &'a FileOptions,
}

impl ColumnMatcher<'_> {
    /// Each column's position among `names`. Only JSON, which may leave a NULL out, can lack one.
    fn positions(&self, names: &[String]) -> tamis_model::Result<Vec<Option<usize>>> {
        let wanted = || self.columns.iter().map(|column| column.name.as_str());
        if self.options.no_header {
            return if names.len() == self.columns.len() {
                Ok((0..names.len()).map(Some).collect())
            } else {
                Err(Error::invalid(format!(
                    "it has {} columns, and the table takes {} here ({})",
                    names.len(),
                    self.columns.len(),
                    wanted().collect::<Vec<_>>().join(", ")
                )))
            };
        }
        // `Trade ID` and `tradeId` are `trade_id`, unless another column is so called.
        let loose = |name: &str| name.replace([' ', '-', '_'], "");
        let mut positions = Vec::new();
        for name in wanted() {
            let is_exact = names.iter().any(|written| written == name);
            let is_match = |written: &String| {
                if is_exact {
                    written == name
                } else {
                    loose(written) == loose(name) && wanted().all(|other| other != written)
                }
            };
            match (0..names.len())
                .filter(|&position| is_match(&names[position]))
                .collect::<Vec<_>>()[..]
            {
                [only] => positions.push(Some(only)),
                [] if self.options.format == FileFormat::Json => positions.push(None),
                [] => {
                    let found = names.iter().take(20).cloned().collect::<Vec<_>>().join(", ");
                    return Err(Error::invalid(format!(
                        "it has no column {name}, but {found}; rename one, list the columns to load, or give (header => false, skip_lines => n) to take them in order"
                    )));
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "it has two columns named {name}; rename one"
                    )));
                }
            }
        }
        Ok(positions)
    }

    /// As [`Self::positions`], and tells the user of what is left over on either side.
    fn of(
        &self,
        context: &QueryContext,
        file: &str,
        names: &[String],
    ) -> Result<Vec<Option<usize>>> {
        let positions = self.positions(names).map_err(|error| error.within(file))?;
        let absent = self
            .columns
            .iter()
            .zip(&positions)
            .filter(|(_, position)| position.is_none() && !names.is_empty());
        let absent: Vec<_> = absent.map(|(column, _)| column.name.as_str()).collect();
        // A data frame's index is saved as a first column with no name.
        let is_extra = |(position, name): &(usize, &String)| {
            !self.is_listed && !positions.contains(&Some(*position)) && *name != "_c0"
        };
        let extra: Vec<_> =
            names.iter().enumerate().filter(is_extra).map(|(_, name)| name.as_str()).collect();
        let absent_names = absent.join(", ");
        let extra_names = extra.join(", ");
        match (absent.first(), extra.first()) {
            (None, None) => {}
            (Some(_), None) => context
                .recorder
                .warn(format!("{file}: no object has {absent_names}, so that is NULL")),
            (None, Some(_)) => context.recorder.warn(format!(
                "{file}: not loaded, since the table does not take it here: {extra_names}"
            )),
            (Some(_), Some(first)) => {
                let near = suggestion(first, &absent);
                return Err(EngineError::invalid(format!(
                    "{file}: it has {extra_names} and lacks {absent_names}; rename one, or list the columns to load{near}"
                )));
            }
        }
        Ok(positions)
    }
}

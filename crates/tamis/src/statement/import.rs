//! COPY ... FROM. A file's text goes straight to its table's types, with no guess in between.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::Column as Named;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use tamis_model::{Column, Error, suggestion};
use tamis_sql::Import;
use tamis_storage::ReadCounts;
use tamis_storage::directory::local_path;
use tamis_storage::records::{FileFormat, FileOptions, Purpose, RecordFile, write_bad_rows};

use super::outside::Outgoing;
use super::target::Target;
use super::{load, partition_clause, written};
use crate::error::{Failure, Outcome};
use crate::plan::{self, Context, Mode};

pub(super) async fn run(context: &Arc<Context>, import: Import) -> Outcome<()> {
    let table = context.table(&import.table)?.table;
    let (fixed, is_listed) =
        (partition_clause::fixed(context, &table, &import.partition)?, !import.columns.is_empty());
    let mut target = Target::new(table, fixed, import.columns)?;
    target.overwrite = import.overwrite;
    let locations = load::files(&import.path)?;
    let options = FileOptions::new(&locations[0].path, &import.options, Purpose::Load)?;
    let list = options
        .bad_rows
        .as_deref()
        .map(|path| Outgoing::new(context, Path::new(local_path(path)?)))
        .transpose()?;
    let matching = Matching { columns: &target.filled, is_listed, options: &options };

    let (rows, mut bad_rows);
    if let FileFormat::Parquet | FileFormat::Orc = options.format {
        let source = plan::open_files(&import.path, locations, &options, &context.recorder)?;
        let names: Vec<_> =
            source.schema.fields().iter().map(|field| field.name().clone()).collect();
        let positions = matching.positions(&names).map_err(|error| error.within(&import.path))?;
        let columns = positions
            .into_iter()
            .flatten()
            .map(|at| Expr::Column(Named::new_unqualified(&names[at])));
        (rows, bad_rows) = (
            LogicalPlanBuilder::scan("loaded", Arc::new(source), None)?.project(columns)?,
            Vec::new(),
        );
    } else {
        let (counts, mut files) = (Arc::<ReadCounts>::default(), Vec::new());
        bad_rows = Vec::new();
        for location in locations {
            let shown = location.shown.display().to_string();
            let mut file = RecordFile::survey(location, &options, Purpose::Load, &counts)?;
            let positions =
                matching.positions(&file.names).map_err(|error| error.within(&shown))?;
            file.loading = target.filled.iter().cloned().zip(positions).collect();
            let absent = file.loading.iter().filter(|(_, at)| at.is_none() && file.rows > 0);
            let absent = absent
                .map(|(own, _)| format!("no object has {}, so that column is NULL", own.name));
            file.warnings
                .iter()
                .cloned()
                .chain(absent)
                .for_each(|warning| context.recorder.warn(format!("{shown}: {warning}")));
            bad_rows.push(Arc::clone(&file.bad_rows));
            files.push(file);
        }
        let source = plan::records_to_load(&import.path, files, &target.filled, counts);
        rows = LogicalPlanBuilder::scan("loaded", Arc::new(source), None)?;
    }

    // The plan keeps any copy in UTF-8 in place until the bad rows have been read from it.
    let planned = plan::plan(context, target.fill(rows.build()?)?, &[], Mode::Run).await?;
    let files = target.write_files(context, Arc::clone(&planned.plan)).await?;
    if let Some((list, path)) = list.zip(options.bad_rows.as_ref()) {
        let write = || {
            write_bad_rows(
                bad_rows.iter().map(|own| &**own),
                BufWriter::new(File::create_new(list.draft())?),
            )
        };
        let count = write().map_err(Error::io("write", Path::new(path)))?;
        list.publish(context)?;
        let is_empty = files.partitions.values().flatten().all(|new| new.file.rows == 0);
        if count > 0 && is_empty {
            return Err(Failure::invalid(format!(
                "every row is bad, so the table is left as it was; {path} lists them"
            )));
        } else if count > 0 {
            context.recorder.warn(format!("{count} bad rows were not loaded; {path} lists them"));
        }
    }
    written::commit(context, vec![files], &planned.reads)
}

/// Pairs a file's columns with a table's.
struct Matching<'a> {
    columns: &'a [Column],
    /// With a list of columns, the file may have others.
    is_listed: bool,
    options: &'a FileOptions,
}

impl Matching<'_> {
    /// Each column's position among `names`. Only JSON, which may leave a NULL out, can lack one.
    fn positions(&self, names: &[String]) -> tamis_model::Result<Vec<Option<usize>>> {
        let wanted = || self.columns.iter().map(|own| own.name.as_str());
        if self.options.no_header {
            return match names.len() == self.columns.len() {
                true => Ok((0..names.len()).map(Some).collect()),
                false => Err(Error::invalid(format!(
                    "it has {} columns, and the table takes {} here ({})",
                    names.len(),
                    self.columns.len(),
                    wanted().collect::<Vec<_>>().join(", ")
                ))),
            };
        }
        // `Trade ID` and `tradeId` are `trade_id`, unless another column is so called.
        let loose = |name: &str| name.replace([' ', '-', '_'], "");
        let mut positions = Vec::new();
        for name in wanted() {
            let is_exact = names.iter().any(|own| own == name);
            let is_match = |own: &String| {
                if is_exact {
                    own == name
                } else {
                    loose(own) == loose(name) && wanted().all(|other| other != own)
                }
            };
            match (0..names.len()).filter(|&at| is_match(&names[at])).collect::<Vec<_>>()[..] {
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
        // A data frame's index is saved as a first column with no name.
        let is_extra = |at: &usize| !positions.contains(&Some(*at)) && names[*at] != "_c0";
        match (0..names.len()).find(is_extra).filter(|_| !self.is_listed) {
            None => Ok(positions),
            Some(at) => Err(Error::invalid(format!(
                "its column {0} is not among those that the table takes here; to leave it out, list the columns to load{1}",
                names[at],
                suggestion(&names[at], wanted())
            ))),
        }
    }
}

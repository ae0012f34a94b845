//! Which column of a Parquet or ORC file answers to each one asked for, and in what type.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array, new_null_array};
use arrow::datatypes::{Field, Fields, Schema};
use tamis_model::convert::nested::{self, MemberMatching};
use tamis_model::{ColumnType, Error, Result, ScalarType, convert, type_name};

use crate::file::OpenFile;
use crate::metrics::Anomaly;
use crate::{BatchIterator, FileSchema, ReadRequest, WrittenBy};

/// A file's columns in lower case and in our types, as far as we have types for them.
pub(crate) fn schema_of(fields: &Fields) -> Schema {
    let ours = |field: &Arc<Field>| {
        let known = ColumnType::holding(field.data_type()).map(|known| known.arrow());
        Field::new(field.name().to_lowercase(), known.unwrap_or(field.data_type().clone()), true)
    };
    Schema::new(fields.iter().map(ours).collect::<Vec<_>>())
}

/// Old versions of Hive call every ORC column `_col0`, `_col1` and so on.
pub(crate) fn is_nameless(fields: &Fields) -> bool {
    fields.iter().enumerate().all(|(position, field)| *field.name() == format!("_col{position}"))
}

/// One of a file's columns.
#[derive(Clone, Debug)]
pub(crate) struct FileColumn {
    /// Its position in the file.
    pub root: usize,
    /// `None` if it is decoded in the type that is wanted.
    to: Option<ColumnType>,
    name: String,
    is_declared: bool,
}

impl FileColumn {
    /// Whether the file's own bounds are bounds of the values that it gives.
    pub fn is_as_stored(&self) -> bool {
        self.to.is_none()
    }

    pub fn is_trimmed(&self) -> bool {
        matches!(self.to, Some(ColumnType::Scalar(ScalarType::Char(_))))
    }

    pub fn convert(&self, array: ArrayRef) -> Result<ArrayRef> {
        let Some(to) = &self.to else {
            return Ok(convert::one_nan(array));
        };
        let converted = nested::convert(&array, to, MemberMatching::ByName, &|values, to| {
            self.scalars(values, to)
        });
        converted.map_err(|error| error.within(format_args!("column {}", self.name)))
    }

    fn scalars(&self, array: &ArrayRef, to: ScalarType) -> Result<ArrayRef> {
        use ScalarType as T;
        let is_readable = match (ScalarType::holding(array.data_type()), to) {
            (None, _) => array.data_type().is_null(),
            (Some(stored_type), _) if convert::is_widening(&stored_type.arrow(), &to.arrow()) => {
                true
            }
            // A table may also declare a narrower type, so long as every value fits it.
            _ if !self.is_declared => false,
            (Some(T::Decimal(_, stored_scale)), T::Decimal(_, scale)) => stored_scale <= scale,
            (Some(T::Binary), _) => to.is_text(),
            (Some(stored_type), _) => stored_type.arrow().is_integer() && to.arrow().is_integer(),
        };
        if is_readable {
            // Only a write holds text to its length.
            let to = if matches!(to, T::Varchar(_)) { T::String } else { to };
            return convert::fit(array, to);
        }
        let stored_type = type_name(array.data_type());
        Err(Error::invalid(if self.is_declared {
            format!("it is {stored_type} here and {to} in the table; declare it as {stored_type}")
        } else {
            format!(
                "it is {stored_type} here and {to} elsewhere; read the files one by one and join them \
                 with UNION ALL"
            )
        }))
    }
}

/// A request, as one file can serve it.
pub(crate) struct MatchedRequest {
    /// By position in the request's schema.
    pub columns: BTreeMap<usize, FileColumn>,
    /// The request, without the columns that the file lacks.
    pub request: ReadRequest,
}

/// Our own files are matched by the catalog's column ids, and others by name. `file_schema` is absent for `FROM 'path'`.
pub(crate) fn match_columns(
    file: &OpenFile,
    fields: &Fields,
    file_schema: Option<&FileSchema>,
    request: &ReadRequest,
) -> Result<MatchedRequest> {
    let writer = file_schema.map(|file_schema| file_schema.writer);
    let by_position =
        writer == Some(WrittenBy::Tamis) || (file_schema.is_some() && is_nameless(fields));
    let root_of = |position: usize| {
        if by_position {
            file_schema?.place_of(position).filter(|root| *root < fields.len())
        } else {
            let name = request.schema.field(position).name();
            fields.iter().position(|field| field.name().to_lowercase() == *name)
        }
    };
    if writer != Some(WrittenBy::Tamis)
        && !(0..request.schema.fields().len()).any(|position| root_of(position).is_some())
    {
        let names: Vec<_> = fields.iter().take(10).map(|field| field.name().as_str()).collect();
        let names = names.join(", ");
        return Err(Error::invalid(format!("it has none of the columns expected, but {names}")));
    }
    let mut columns = BTreeMap::new();
    let bounded = request.candidates.iter().map(|(position, _)| *position);
    for position in request.columns_read().into_iter().chain(bounded) {
        let wanted = request.schema.field(position);
        let shown = &file.meta.shown;
        let name = wanted.name().clone();
        let Some(root) = root_of(position) else {
            if writer != Some(WrittenBy::Others) {
                return Err(Error::invalid(format!("it has no column {name}, which is expected")));
            }
            file.metrics.anomaly(Anomaly::AbsentColumn, 1, format!("{shown} has no column {name}"));
            continue;
        };
        let declared =
            file_schema.map(|file_schema| file_schema.columns[position].column_type.clone());
        let to = declared.or_else(|| ColumnType::holding(wanted.data_type()));
        let is_confined = |to: &ColumnType| {
            matches!(to.scalar(), None | Some(ScalarType::Char(_) | ScalarType::DateTime))
                && writer != Some(WrittenBy::Tamis)
        };
        let stored_type = fields[root].data_type();
        let to = to.filter(|to| stored_type != wanted.data_type() || is_confined(to));
        let found = FileColumn { root, to, name, is_declared: file_schema.is_some() };
        // Types that do not agree are an error even if no row is read.
        found.convert(new_empty_array(stored_type))?;
        columns.insert(position, found);
    }
    let request = request.only(|position| columns.contains_key(position));
    Ok(MatchedRequest { columns, request })
}

/// Puts NULL in the columns of `whole` that are not among those `served`.
pub(crate) fn complete(
    batches: BatchIterator,
    served: Vec<usize>,
    whole: ReadRequest,
) -> BatchIterator {
    if served == whole.columns {
        return batches;
    }
    Box::new(batches.map(move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let column = |position: &usize| match served
            .iter()
            .position(|served_position| served_position == position)
        {
            Some(position) => Arc::clone(batch.column(position)),
            None => new_null_array(whole.schema.field(*position).data_type(), batch.num_rows()),
        };
        let numbers = batch.columns()[served.len()..].iter().cloned();
        whole.batch(whole.columns.iter().map(column).chain(numbers).collect(), batch.num_rows())
    }))
}

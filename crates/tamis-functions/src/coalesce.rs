//! `coalesce`, which computes each argument once, and only for the rows that need it.
//!
//! DataFusion runs its own as a CASE that holds each argument twice, so nested calls double at
//! every level.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, Literal};

/// The first of `values` that is not NULL. They must have one type.
pub fn coalesce(mut values: Vec<Expr>) -> Expr {
    match values.len() {
        1 => values.remove(0),
        _ => ScalarUDF::from(Coalesce::new()).call(values),
    }
}

/// The call in a logical expression. [`crate::compile()`] makes it a [`CoalesceExpr`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Coalesce(Signature);

impl Coalesce {
    pub fn new() -> Self {
        Self(Signature::variadic_any(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        "coalesce"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("coalesce was not compiled")
    }
}

/// The first of its arguments that is not NULL, in each row of a batch.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CoalesceExpr(pub Vec<Arc<dyn PhysicalExpr>>);

impl CoalesceExpr {
    fn first(&self) -> Result<&Arc<dyn PhysicalExpr>> {
        self.0.first().ok_or_else(|| internal_datafusion_err!("coalesce has no arguments"))
    }
}

impl PhysicalExpr for CoalesceExpr {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.first()?.data_type(schema)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let mut values = self.first()?.evaluate(batch)?.into_array(batch.num_rows())?;
        for next in &self.0[1..] {
            if values.null_count() == 0 {
                break;
            }
            let is_missing = is_null(&values)?;
            let cannot_fail = next.is::<Column>() || next.is::<Literal>();
            let fallback = if cannot_fail {
                next.evaluate(batch)?
            } else {
                next.evaluate_selection(batch, &is_missing)?
            };
            values = match fallback {
                ColumnarValue::Array(array) => zip(&is_missing, &array, &values)?,
                ColumnarValue::Scalar(value) => zip(&is_missing, &value.to_scalar()?, &values)?,
            };
        }
        Ok(ColumnarValue::Array(values))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.0.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        arguments: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(arguments)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for CoalesceExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let arguments: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        write!(f, "coalesce({})", arguments.join(", "))
    }
}

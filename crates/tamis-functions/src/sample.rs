//! The test behind `TABLESAMPLE (BUCKET x OUT OF y)`, which is defined by each row's hash.

use std::sync::Arc;

use arrow::array::{BooleanArray, UInt32Array};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tamis_model::{BucketSpec, convert};

use crate::error::external;

/// The function that says whether a row's key hashes to a given bucket.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct InBucket {
    /// Its columns are the call's arguments.
    pub spec: BucketSpec,
    /// Counting from 0. With none, it gives the number of each row's bucket instead.
    pub bucket: Option<u32>,
    name: String,
    signature: Signature,
}

impl InBucket {
    pub fn new(spec: BucketSpec, bucket: Option<u32>) -> Self {
        let name = match bucket {
            Some(bucket) => format!("in_bucket_{}_of_{}", bucket + 1, spec.count),
            None => format!("bucket_of_{}", spec.count),
        };
        let signature = Signature::any(spec.types.len(), Volatility::Immutable);
        Self { spec, bucket, name, signature }
    }

    pub fn call(spec: BucketSpec, bucket: u32, key: Vec<Expr>) -> Expr {
        ScalarUDF::from(Self::new(spec, Some(bucket))).call(key)
    }

    /// The test that `expr` is, if it is one, and its key.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }
}

impl ScalarUDFImpl for InBucket {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.bucket.map_or(DataType::UInt32, |_| DataType::Boolean))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let key = call.args.iter().zip(&self.spec.types).map(|(column, key_type)| {
            let column = column.to_array(call.number_rows)?;
            if *column.data_type() == key_type.arrow() {
                Ok(column)
            } else {
                convert::cast_column(&column, key_type).map_err(external)
            }
        });
        let buckets = self.spec.buckets(&key.collect::<Result<Vec<_>>>()?).map_err(external)?;
        let Some(wanted) = self.bucket else {
            return Ok(ColumnarValue::Array(Arc::new(UInt32Array::from(buckets))));
        };
        let is_in = buckets.into_iter().map(|bucket| Some(bucket == wanted));
        Ok(ColumnarValue::Array(Arc::new(is_in.collect::<BooleanArray>())))
    }
}

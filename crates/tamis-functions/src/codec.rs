//! Scalar functions on their way to a worker.
//!
//! Most of ours are closures, which cannot be sent. But what a kernel computes follows from its
//! name and type, and each remembers the call that it was made for. So the worker plans that call
//! again, on stand-ins for its arguments, and takes the same kernel from the result.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use tamis_model::markers;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, not_impl_datafusion_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{Expr, ScalarUDF, Volatility};
use serde::{Deserialize, Serialize};
use tamis_model::BucketSpec;
use tamis_model::wire::Batch;

use crate::call::{Kernel, Origin};
use crate::coalesce::Coalesce;
use crate::composite::{Composite, plan_again};
use crate::conversion::{self, Conversion};
use crate::error::external;
use crate::member::Member;
use crate::numeric::{Arithmetic, StepMessage};
use crate::registry::function_named;
use crate::sample::InBucket;

/// DataFusion's own, and those for Spark. Some names are in both.
static BUILT_IN: LazyLock<[HashMap<String, Arc<ScalarUDF>>; 2]> = LazyLock::new(|| {
    [
        SessionStateDefaults::default_scalar_functions(),
        datafusion_spark::all_default_scalar_functions(),
    ]
    .map(|all| all.into_iter().map(|function| (function.name().to_string(), function)).collect())
});

/// A scalar function, described so that a worker can make it again.
#[derive(Serialize, Deserialize)]
pub struct FunctionMessage {
    name: String,
    recipe: Recipe,
}

/// How to make a function again, for each kind that there is.
#[derive(Serialize, Deserialize)]
enum Recipe {
    /// With the place of its library in [`BUILT_IN`].
    BuiltIn(usize),
    Conversion(conversion::ConversionKind),
    Arithmetic(Vec<StepMessage>),
    /// The type of its keys, and that of its result.
    Member(Batch),
    InBucket(BucketSpec, Option<u32>),
    Coalesce,
    /// A whole call, with its arguments as for a kernel.
    Composite {
        function: String,
        arguments: Batch,
        zone: String,
    },
    Kernel {
        function: String,
        /// One row. A column that has no name is a literal, and any other gives just its type.
        arguments: Batch,
        zone: String,
        returns: Batch,
    },
}

fn of_types(types: &[&DataType]) -> Batch {
    let fields = types.iter().map(|&column_type| Field::new("", column_type.clone(), true));
    Batch::of_schema(&Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

fn type_at(types: &Batch, position: usize) -> Option<DataType> {
    Some(types.0.columns().get(position)?.data_type().clone())
}

impl FunctionMessage {
    /// It is an error unless the worker would get the very same function.
    pub fn of(function: &ScalarUDF) -> Result<Self> {
        let name = function.name().to_string();
        let refused = || not_impl_datafusion_err!("{} cannot be sent", function.name());
        let implementation = function.inner();
        let recipe = if function.signature().volatility == Volatility::Volatile {
            // Each worker would repeat a seeded sequence.
            return Err(refused());
        } else if let Some(conversion) = implementation.downcast_ref::<Conversion>() {
            Recipe::Conversion(conversion.kind.clone())
        } else if let Some(arithmetic) = implementation.downcast_ref::<Arithmetic>() {
            Recipe::Arithmetic(arithmetic.to_message())
        } else if let Some(member) = implementation.downcast_ref::<Member>() {
            Recipe::Member(of_types(&[&member.key_type, &member.result]))
        } else if let Some(test) = implementation.downcast_ref::<InBucket>() {
            Recipe::InBucket(test.spec.clone(), test.bucket)
        } else if implementation.is::<Coalesce>() {
            Recipe::Coalesce
        } else if let Some(composite) = implementation.downcast_ref::<Composite>() {
            let Origin { function, arguments, zone } = &*composite.origin;
            let function = function.to_string();
            let zone = zone.to_string();
            Recipe::Composite { function, arguments: one_row(arguments)?, zone }
        } else if let Some(kernel) = implementation.downcast_ref::<Kernel>() {
            let Origin { function, arguments, zone } = &*kernel.origin;
            Recipe::Kernel {
                function: function.to_string(),
                arguments: one_row(arguments)?,
                zone: zone.to_string(),
                returns: of_types(&[&kernel.declared.arrow()]),
            }
        } else {
            let has_it =
                |all: &HashMap<_, Arc<_>>| all.get(&name).is_some_and(|known| **known == *function);
            Recipe::BuiltIn(BUILT_IN.iter().position(has_it).ok_or_else(refused)?)
        };
        let sent = Self { name, recipe };
        if sent.receive()? == *function { Ok(sent) } else { Err(refused()) }
    }

    pub fn receive(&self) -> Result<ScalarUDF> {
        let name = self.name.clone();
        let found = match &self.recipe {
            Recipe::BuiltIn(library) => BUILT_IN
                .get(*library)
                .and_then(|all| all.get(&name))
                .map(|function| ScalarUDF::clone(function)),
            Recipe::Conversion(kind) => Some(Conversion::new(name, kind.clone()).into()),
            Recipe::Arithmetic(steps) => Arithmetic::from_message(steps).map(Into::into),
            Recipe::Member(types) => (type_at(types, 0).zip(type_at(types, 1)))
                .map(|(key_type, result)| Member::new(key_type, result).into()),
            Recipe::InBucket(spec, bucket) => Some(InBucket::new(spec.clone(), *bucket).into()),
            Recipe::Coalesce => Some(Coalesce::new().into()),
            Recipe::Composite { function, arguments, zone } => {
                Some(Composite::new(origin(function, &arguments.0, zone)?)?.into())
            }
            Recipe::Kernel { function, arguments, zone, returns } => {
                let is_it = |kernel: &Kernel| {
                    kernel.name == name && Some(kernel.declared.arrow()) == type_at(returns, 0)
                };
                find_kernel(&plan_again(&*origin(function, &arguments.0, zone)?)?.0, is_it)?
            }
        };
        found.ok_or_else(|| not_impl_datafusion_err!("{} cannot be received", self.name))
    }
}

fn one_row(arguments: &[Result<ScalarValue, DataType>]) -> Result<Batch> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (position, argument) in arguments.iter().enumerate() {
        let (name, column) = match argument {
            Ok(literal) => (String::new(), literal.to_array()?),
            Err(data_type) => {
                (markers::stand_in(position), arrow::array::new_null_array(data_type, 1))
            }
        };
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    Ok(Batch(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?))
}

/// Undoes [`one_row`].
fn origin(function: &str, row: &RecordBatch, zone: &str) -> Result<Arc<Origin>> {
    let mut arguments = Vec::new();
    for (field, column) in row.schema_ref().fields().iter().zip(row.columns()) {
        arguments.push(if field.name().is_empty() {
            Ok(ScalarValue::try_from_array(column, 0)?)
        } else {
            Err(field.data_type().clone())
        });
    }
    let function = function_named(function).map_err(external)?.name();
    Ok(Arc::new(Origin { function, arguments, zone: zone.parse()? }))
}

fn find_kernel(planned: &[Expr], is_it: impl Fn(&Kernel) -> bool) -> Result<Option<ScalarUDF>> {
    let mut found = None;
    for whole in planned {
        whole.apply(|expr| {
            if let Expr::ScalarFunction(call) = expr
                && call.func.inner().downcast_ref().is_some_and(&is_it)
            {
                found = Some(ScalarUDF::clone(&call.func));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(found)
}

//! `a[0]`, `m['k']` and `s.x`. An item or a key that is not there gives NULL.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast as arrow_cast, take};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};

use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use tamis_model::convert::{canonical, nested};
use tamis_model::{ColumnType, Error, type_name};

use crate::error::external;

pub(crate) fn member(of: Expr, key: Expr, schema: &DFSchema) -> Result<Expr> {
    let container_type = of.get_type(schema)?;
    let key_type = key.get_type(schema)?;
    let name = key.as_literal().and_then(ScalarValue::try_as_str).flatten().map(str::to_lowercase);
    let refuse = |wanted: &str| {
        let container_name = type_name(&container_type);
        let key = key.human_display();
        Err(external(Error::invalid(format!("{container_name} has no member {key}; {wanted}"))))
    };
    let (key_type, result) = match ColumnType::holding(&container_type) {
        Some(ColumnType::Array(item)) if key_type.is_integer() || key_type.is_null() => {
            (DataType::Int64, item.arrow())
        }
        Some(ColumnType::Array(_)) => return refuse("give an integer, counting from 0"),
        Some(ColumnType::Map(map_key_type, value)) => {
            let is_alike = key_type.is_null() || map_key_type.is_text() == key_type.is_string();
            match comparison_coercion(&map_key_type.arrow(), &key_type).filter(|_| is_alike) {
                Some(common) => (common, value.arrow()),
                None => return refuse(&format!("give a key that is {map_key_type}")),
            }
        }
        _ => {
            let DataType::Struct(members) = &container_type else {
                return refuse("only an array, a map or a struct has any");
            };
            return match members.iter().find(|member| Some(member.name().to_lowercase()) == name) {
                Some(found) => {
                    let function = Member::new(DataType::Utf8, found.data_type().clone());
                    Ok(ScalarUDF::from(function).call(vec![of, lit(found.name())]))
                }
                None => refuse("give one of its names"),
            };
        }
    };
    Ok(ScalarUDF::from(Member::new(key_type, result)).call(vec![of, key]))
}

/// The function that takes an array's item, a map's value or a struct's member.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Member {
    /// The type in which keys are compared.
    pub key_type: DataType,
    pub result: DataType,
    signature: Signature,
}

impl Member {
    pub fn new(key_type: DataType, result: DataType) -> Self {
        Self { key_type, result, signature: Signature::any(2, Volatility::Immutable) }
    }
}

impl ScalarUDFImpl for Member {
    fn name(&self) -> &str {
        "member"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [of, keys] = take_function_args(self.name(), &call.args)?;
        let of = of.to_array(call.number_rows)?;
        if let (Some(structs), ColumnarValue::Scalar(name)) = (of.as_struct_opt(), keys) {
            // DataFusion's `get_field` would give what Arrow keeps under a NULL struct.
            let found = name.try_as_str().flatten().and_then(|name| structs.fields().find(name));
            let (position, _) =
                found.ok_or_else(|| internal_datafusion_err!("no member {name}"))?;
            return Ok(ColumnarValue::Array(nested::member(structs, position).map_err(external)?));
        }
        let keys = keys.to_array(call.number_rows)?;
        let comparable = |keys: &ArrayRef| {
            arrow_cast(keys, &self.key_type).map(|converted| canonical(&converted))
        };
        let keys = comparable(&keys)?;
        let mut places = vec![None; of.len()];
        let values = if let Some(maps) = of.as_map_opt() {
            let spans =
                (0..).zip(maps.offsets().windows(2)).filter(|(row, _)| of.is_valid(*row as usize));
            let entries = spans.flat_map(|(row, span)| {
                (span[0]..span[1]).map(move |position| (row, position as u32))
            });
            let (rows, entries): (Vec<u32>, Vec<u32>) = entries.unzip();
            let entry_keys = take(maps.keys(), &UInt32Array::from(entries.clone()), None)?;
            let found = eq(
                &comparable(&entry_keys)?,
                &take(&keys, &UInt32Array::from(rows.clone()), None)?,
            )?;
            for (position, _) in found.iter().enumerate().filter(|(_, found)| *found == Some(true))
            {
                places[rows[position] as usize].get_or_insert(entries[position]);
            }
            maps.values().clone()
        } else {
            let lists = match of.data_type() {
                DataType::LargeList(item) => arrow_cast(&of, &DataType::List(item.clone()))?,
                _ => of.clone(),
            };
            let lists = lists.as_list::<i32>();
            for (row, index) in keys.as_primitive::<Int64Type>().iter().enumerate() {
                let is_there = |index: &i64| (0..lists.value_length(row).into()).contains(index);
                let index = index.filter(|index| of.is_valid(row) && is_there(index));
                places[row] = index.map(|index| lists.offsets()[row] as u32 + index as u32);
            }
            lists.values().clone()
        };
        let picked = take(&values, &UInt32Array::from(places), None)?;
        Ok(ColumnarValue::Array(arrow_cast(&picked, &self.result)?))
    }
}

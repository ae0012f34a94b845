//! Functions that give each row any number of new rows, for LATERAL VIEW.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::buffer::OffsetBuffer;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, lit};
use tamis_model::convert::nested;
use tamis_model::{ColumnType, ScalarType as T};

use super::collections::{array, item_type, of_map};
use super::{json, regex};
use crate::call::Call;
use crate::function::Argument::{Required, Variadic};
use crate::function::{Argument, Function, FunctionKind, Generated};
use crate::member::member;
use crate::row::Takes::Text;
use crate::row::Value;

const fn generator(
    names: &'static [&'static str],
    signature: &'static [Argument],
    about: &'static str,
    plan: fn(Call) -> Result<Generated>,
) -> Function {
    Function { names, signature, about, kind: FunctionKind::Generator(plan) }
}

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    generator(&["explode"], &[Required("x")], "A row for each item of an array, as `col`, or each entry of a map, as `key` and `value`.", |c| explode(c, false, false)),
    generator(&["posexplode"], &[Required("x")], "Likewise, after `pos`, which counts from 0. An item is `val`.", |c| explode(c, true, false)),
    generator(&["explode_outer"], &[Required("x")], "`explode`, as under LATERAL VIEW OUTER.", |c| explode(c, false, true)),
    generator(&["posexplode_outer"], &[Required("x")], "`posexplode`, as under LATERAL VIEW OUTER.", |c| explode(c, true, true)),
    generator(&["inline"], &[Required("array")], "A row for each struct, with a column for each member.", inline),
    generator(&["stack"], &[Required("n"), Required("a"), Variadic], "The values, dealt into `n` rows.", stack),
    generator(&["json_tuple"], &[Required("json"), Required("key"), Variadic], "One row, with the text of each key of an object.", json_tuple),
];

fn arrays(columns: Vec<(String, Expr)>) -> Generated {
    Generated { columns, are_arrays: true, is_outer: false }
}

fn explode(call: Call, is_numbered: bool, is_outer: bool) -> Result<Generated> {
    let mut columns = match call.type_of(0)? {
        Some(ColumnType::Map(..)) => {
            vec![("key".into(), of_map(&call, 0)?), ("value".into(), of_map(&call, 1)?)]
        }
        Some(ColumnType::Array(_)) => {
            vec![(if is_numbered { "val" } else { "col" }.into(), call.ours(call.argument(0))?)]
        }
        _ => return Err(call.wrong_type(0, "an array or a map")),
    };
    if is_numbered {
        let positions = call.with([columns[0].1.clone()]).named("positions").columns(
            ColumnType::Array(Box::new(T::Int.into())),
            |columns| {
                let lists = columns[0].as_list::<i32>();
                let lengths = || lists.offsets().lengths();
                let all: ArrayRef = Arc::new(Int32Array::from_iter_values(
                    lengths().flat_map(|length| 0..length as i32),
                ));
                nested::list(
                    &T::Int.into(),
                    OffsetBuffer::from_lengths(lengths()),
                    &all,
                    lists.nulls().cloned(),
                )
            },
        );
        columns.insert(0, ("pos".into(), positions?));
    }
    Ok(Generated { is_outer, ..arrays(columns) })
}

fn inline(call: Call) -> Result<Generated> {
    let ColumnType::Struct(members) = item_type(&call, 0)? else {
        return Err(call.wrong_type(0, "an array of structs"));
    };
    let column = |(position, (name, member_type)): (usize, (String, ColumnType))| {
        let values = call.with([call.argument(0), lit(position as i64)]).columns(
            ColumnType::Array(member_type.clone().into()),
            move |columns| {
                let lists = columns[0].as_list::<i32>();
                let values =
                    tamis_model::convert::nested::member(lists.values().as_struct(), position)?;
                nested::list(&member_type, lists.offsets().clone(), &values, lists.nulls().cloned())
            },
        );
        Ok((name, values?))
    };
    members.into_iter().enumerate().map(column).collect::<Result<_>>().map(arrays)
}

fn stack(call: Call) -> Result<Generated> {
    let values = &call.arguments[1..];
    let rows = usize::try_from(call.literal_integer(0)?)
        .ok()
        .filter(|rows| (1..=values.len()).contains(rows));
    let rows = rows.ok_or_else(|| call.refusal("n must be from 1 to the count of values"))?;
    let width = values.len().div_ceil(rows);
    let column = |position| {
        let cells = (0..rows).map(|row| {
            values.get(row * width + position).cloned().unwrap_or(lit(ScalarValue::Null))
        });
        Ok((format!("col{position}"), array(call.with(cells.collect::<Vec<_>>()))?))
    };
    (0..width).map(column).collect::<Result<_>>().map(arrays)
}

fn json_tuple(call: Call) -> Result<Generated> {
    let all = call.rows(&[Text], regex::texts(), |a| {
        let members = tamis_model::json::members(a.text(0)).unwrap_or_default();
        let value =
            |position| json::shown(members.iter().find(|(name, _)| name == a.text(position))?.1);
        Value::Texts((1..a.count()).map(value).collect())
    })?;
    let column = |position: usize| {
        Ok((format!("c{position}"), member(all.clone(), lit(position as i64), call.schema)?))
    };
    let columns = (0..call.arguments.len() - 1).map(column).collect::<Result<_>>()?;
    Ok(Generated { columns, are_arrays: false, is_outer: false })
}

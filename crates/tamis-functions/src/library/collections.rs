//! Functions of arrays, maps and structs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_nested::expr_fn as df;
use datafusion::logical_expr::{Expr, lit};
use datafusion_spark::function as spark;
use tamis_model::convert::nested;
use tamis_model::text::to_text;
use tamis_model::{ColumnType, ScalarType as T};

use super::choices::unified;
use super::{Function, regex, scalar, text};
use crate::call::Call;
use crate::row::Takes::Text;

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    scalar("array([a, ...])", "An array. `a[0]` is its first item.", array),
    scalar("map([key, value, ...])", "A map. `m[key]` is a value.", |c| {
        if c.arguments == [lit(ScalarValue::Null)] {
            let (value, none) = (ColumnType::from(T::String), new_empty_array(&T::String.arrow()));
            return c.with([]).columns(ColumnType::Map(T::String, value.clone().into()), move |_| {
                nested::map((T::String, &value), OffsetBuffer::from_lengths([0]), [&none, &none], None)
            });
        } else if c.arguments.len() % 2 == 1 {
            return Err(c.refusal("give a value after each key"));
        }
        let every_other = |first| array(c.with(c.arguments.iter().skip(first).step_by(2).cloned().collect::<Vec<_>>()));
        c.ours(spark::map::map_from_arrays().call(vec![every_other(0)?, every_other(1)?]))
    }),
    scalar("map_from_arrays(keys, values)", "A map.", |c| c.ours(spark::map::map_from_arrays().call(c.arguments.clone()))),
    scalar("str_to_map(text [, between_pairs [, inside_pair]])", "A map of text such as `a:1,b:2`. The separators are regular expressions.", str_to_map),
    scalar("named_struct(name, value, ...)", "A struct. `s.name` is a member.", |c| {
        let (pairs, []) = c.arguments.as_chunks::<2>() else {
            return Err(c.refusal("give a value after each name"));
        };
        let names = (0..pairs.len()).map(|at| Ok(c.literal_text(2 * at)?.to_lowercase())).collect::<Result<_>>()?;
        structure(c.with(pairs.iter().map(|[_, value]| value.clone()).collect::<Vec<_>>()), names)
    }),
    scalar("struct(a, ...)", "A struct with the members `col1`, `col2` and so on.", |c| {
        let names = (1..=c.arguments.len()).map(|at| format!("col{at}")).collect();
        structure(c, names)
    }),
    scalar("size, cardinality(x)", "How many items an array or a map has. -1 for NULL.", size),
    scalar("map_keys(map)", "An array of its keys.", |c| of_map(&c, 0)),
    scalar("map_values(map)", "An array of its values.", |c| of_map(&c, 1)),
    scalar("array_contains(array, x)", "Whether an item equals `x`.", |c| {
        item_type(&c, 0)?;
        let both = unified(vec![c.argument(0), array(c.with([c.argument(1)]))?], c.schema)?;
        let item = item_type(&c.with(both.clone()), 0)?;
        Ok(df::array_has(both[0].clone(), c.convert(c.argument(1), item)?))
    }),
    scalar("sort_array(array [, ascends])", "In order, with NULL lowest.", |c| {
        let ascends = c.arguments.len() == 1 || c.literal(1, T::Boolean)? == ScalarValue::from(true);
        let (order, nulls) = if ascends { ("ASC", "NULLS FIRST") } else { ("DESC", "NULLS LAST") };
        c.ours(df::array_sort(an_array(&c)?, lit(order), lit(nulls)))
    }),
    scalar("array_distinct(array)", "Without repeats.", |c| c.ours(df::array_distinct(an_array(&c)?))),
    scalar("array_min(array)", "Its smallest item.", |c| c.ours(df::array_min(an_array(&c)?))),
    scalar("array_max(array)", "Its largest item.", |c| c.ours(df::array_max(an_array(&c)?))),
    scalar("array_union(a, b)", "The items in either, without repeats.", |c| of_two(c, df::array_union)),
    scalar("array_intersect(a, b)", "The items in both.", |c| of_two(c, df::array_intersect)),
    scalar("array_except(a, b)", "The items of `a` that are not in `b`.", |c| of_two(c, df::array_except)),
    scalar("array_join(array, separator)", "`concat_ws(separator, array)`, or NULL for NULL.", |c| {
        let joined = text::concat_ws(c.with([c.argument(1), an_array(&c)?]).named("concat_ws"))?;
        datafusion::logical_expr::when(c.argument(0).is_not_null(), joined).end()
    }),
];

pub(super) fn item_type(call: &Call, at: usize) -> Result<ColumnType> {
    match call.type_of(at)? {
        Some(ColumnType::Array(item)) => Ok(*item),
        _ => Err(call.wrong_type(at, "an array")),
    }
}

fn an_array(call: &Call) -> Result<Expr> {
    item_type(call, 0).map(|_| call.argument(0))
}

fn of_two(call: Call, function: fn(Expr, Expr) -> Expr) -> Result<Expr> {
    item_type(&call, 0).and(item_type(&call, 1))?;
    let both = call.with(unified(call.arguments.clone(), call.schema)?);
    call.ours(function(both.argument(0), both.argument(1)))
}

pub(super) fn array(call: Call) -> Result<Expr> {
    let call = call.with(unified(call.arguments.clone(), call.schema)?).named("array");
    let types = (0..call.arguments.len()).map(|at| call.type_of(at)).collect::<Result<Vec<_>>>()?;
    let item = types.iter().flatten().next().cloned().unwrap_or(T::String.into());
    if let Some(at) = types.iter().position(|own| own.as_ref().is_some_and(|own| *own != item)) {
        return Err(call.wrong_type(at, &format!("{item}, like the first")));
    }
    let items = call.arguments.iter().map(|own| call.convert(own.clone(), item.clone()));
    call.with(items.collect::<Result<Vec<_>>>()?).columns(
        ColumnType::Array(item.clone().into()),
        move |columns| {
            // With no arguments it is a constant, which has one row.
            let (rows, width) = (columns.first().map_or(1, Array::len), columns.len());
            let picks: Vec<_> = (0..rows * width).map(|at| (at % width, at / width)).collect();
            let items = match width {
                0 => new_empty_array(&item.arrow()),
                _ => interleave(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?,
            };
            nested::list(&item, OffsetBuffer::from_repeated_length(width, rows), &items, None)
        },
    )
}

fn structure(call: Call, names: Vec<String>) -> Result<Expr> {
    let member = |(at, name)| Ok((name, call.type_of(at)?.unwrap_or(T::String.into())));
    let members: Vec<_> = names.iter().cloned().enumerate().map(member).collect::<Result<_>>()?;
    if let Some(twice) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
        return Err(call.refusal(format!("the name {} is given twice", twice.1)));
    }
    // The names are an argument too, so that DataFusion tells two such structs apart by name.
    let arguments: Vec<_> = call.arguments.iter().cloned().chain([lit(names.join(","))]).collect();
    call.with(arguments).columns(ColumnType::Struct(members.clone()), move |columns| {
        nested::structure(&members, columns, None)
    })
}

pub(super) fn size(call: Call) -> Result<Expr> {
    match call.type_of(0)? {
        Some(ColumnType::Array(_) | ColumnType::Map(..)) | None => {
            Ok(spark::collection::size().call(call.arguments))
        }
        _ => Err(call.wrong_type(0, "an array or a map")),
    }
}

/// `side` is 0 for the keys, and 1 for the values.
pub(super) fn of_map(call: &Call, side: usize) -> Result<Expr> {
    let Some(ColumnType::Map(key, value)) = call.type_of(0)? else {
        return Err(call.wrong_type(0, "a map"));
    };
    let (name, item) = if side == 0 { ("map_keys", key.into()) } else { ("map_values", *value) };
    call.clone().named(name).columns(ColumnType::Array(item.clone().into()), move |columns| {
        let maps = columns[0].as_map();
        nested::list(
            &item,
            maps.offsets().clone(),
            maps.entries().column(side),
            maps.nulls().cloned(),
        )
    })
}

/// Makes each NULL among lists an empty list.
pub(super) fn or_empty(lists: &ArrayRef) -> ArrayRef {
    let (field, offsets, items, _) = lists.as_list::<i32>().clone().into_parts();
    Arc::new(ListArray::new(field, offsets, items, None))
}

/// A key that is repeated keeps its first place and its last value, as in Hive.
fn str_to_map(call: Call) -> Result<Expr> {
    let mut arguments = call.converted(&[Text])?;
    arguments.extend([",", ":"].into_iter().skip(arguments.len() - 1).map(lit));
    let value = ColumnType::from(T::String);
    call.with(arguments).columns(ColumnType::Map(T::String, value.clone().into()), move |columns| {
        let [texts, between, inside] =
            [to_text(&columns[0])?, to_text(&columns[1])?, to_text(&columns[2])?];
        let (mut entries, mut lengths, mut present) =
            (Vec::<(&str, Option<&str>)>::new(), Vec::new(), Vec::new());
        for row in texts.iter().zip(&between).zip(&inside) {
            let (start, mut places) = (entries.len(), std::collections::HashMap::new());
            if let ((Some(text), Some(between)), Some(inside)) = row {
                let inside = regex::compiled(inside)?;
                for pair in regex::parts(text, &*regex::compiled(between)?) {
                    let mut both = inside.splitn(pair, 2);
                    let (key, value) = (both.next().unwrap_or_default(), both.next());
                    let at = *places.entry(key).or_insert(entries.len());
                    entries.resize(entries.len().max(at + 1), (key, None));
                    entries[at].1 = value;
                }
            }
            lengths.push(entries.len() - start);
            present.push(entries.len() > start);
        }
        let keys: ArrayRef =
            Arc::new(StringViewArray::from_iter_values(entries.iter().map(|own| own.0)));
        let values: ArrayRef =
            Arc::new(entries.iter().map(|own| own.1).collect::<StringViewArray>());
        nested::map(
            (T::String, &value),
            OffsetBuffer::from_lengths(lengths),
            [&keys, &values],
            Some(present.into()),
        )
    })
}

//! OVER clauses, and the operators that compute them.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, when,
};
use sqlparser::ast::{self, NamedWindowExpr, WindowSpec, WindowType};
use tamis_functions::TypedExpr;
use tamis_model::{Error, ScalarType, TIMESTAMP, convert, type_name};

use super::Binder;
use super::scope::{Scope, folded};
use super::sort::OrderKey;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::logical::{Attribute, NewColumns, Operator, Plan, exprs};

/// A bound OVER clause.
pub(super) struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
}

pub(super) fn has_window(expr: &Expr) -> bool {
    exprs::any(expr, |part| matches!(part, Expr::WindowFunction(_)))
}

/// Gives the window functions in a call's expression their keys.
pub(super) fn set_keys(
    call: &mut Expr,
    partition: &[Expr],
    order: &[SortExpr],
) -> DataFusionResult<()> {
    *call = exprs::replace(std::mem::take(call), |part| {
        let Expr::WindowFunction(function) = part else {
            return Ok(None);
        };
        let mut function = function.clone();
        function.params.partition_by = partition.into();
        function.params.order_by = order.into();
        Ok(Some(Expr::WindowFunction(function)))
    })?;
    Ok(())
}

impl Binder<'_> {
    pub(super) fn window(&self, written: &WindowType, scope: &Scope) -> Result<Window> {
        let spec = match written {
            WindowType::WindowSpec(spec) => inherit(spec, scope, scope.windows.len())?,
            WindowType::NamedWindow(name) => named(name, scope, scope.windows.len())?,
        };
        let key = |written: &ast::Expr| {
            let key = self.expr(written, scope)?;
            if has_window(&key.expr) { Err(nested()) } else { Ok(key) }
        };
        let partition = spec.partition_by.iter().map(|written| Ok(key(written)?.expr));
        let partition = partition.collect::<Result<_>>()?;
        let order = spec.order_by.iter().map(|written| OrderKey::new(key(&written.expr)?, written));
        let mut order = order.collect::<Result<Vec<_>>>()?;
        let frame = match &spec.window_frame {
            Some(frame) => self.frame(frame, &mut order)?,
            None => WindowFrame::new((!order.is_empty()).then_some(false)),
        };
        let sort = |key: OrderKey| SortExpr::new(key.value.expr, key.ascends, key.nulls_first);
        Ok(Window { partition, order: order.into_iter().map(sort).collect(), frame })
    }

    /// A RANGE with an offset gives its key the type in which the offset is added.
    fn frame(&self, frame: &ast::WindowFrame, order: &mut [OrderKey]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let written = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow)];
        let offsets = written.map(|bound| match bound {
            Preceding(offset) | Following(offset) => offset.as_deref(),
            CurrentRow => None,
        });
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
            ast::WindowFrameUnits::Groups if !order.is_empty() => WindowFrameUnits::Groups,
            ast::WindowFrameUnits::Groups => {
                return Err(EngineError::invalid("GROUPS needs ORDER BY"));
            }
        };
        let offsets: Vec<_> = offsets.into_iter().flatten().collect();
        let offsets = match (units, &mut *order) {
            (WindowFrameUnits::Range, [key]) if !offsets.is_empty() => {
                self.range_offsets(&offsets, key)?
            }
            (WindowFrameUnits::Range, _) if !offsets.is_empty() => {
                return Err(EngineError::invalid(
                    "a RANGE with an offset needs one ORDER BY key; see ROWS",
                ));
            }
            _ => {
                // No partition has more rows, and a larger count could overflow a row's number.
                let count =
                    |offset| Ok((self.row_count(offset, "a frame")? as u64).min(1 << 62).into());
                offsets.into_iter().map(count).collect::<Result<_>>()?
            }
        };
        let mut offsets = offsets.into_iter();
        let mut offset = |is_written: bool| {
            is_written.then(|| offsets.next()).flatten().unwrap_or(ScalarValue::UInt64(None))
        };
        let [start, end] = written.map(|bound| match bound {
            Preceding(written) => WindowFrameBound::Preceding(offset(written.is_some())),
            Following(written) => WindowFrameBound::Following(offset(written.is_some())),
            CurrentRow => WindowFrameBound::CurrentRow,
        });
        let ends_first = match (&start, &end) {
            (WindowFrameBound::Following(_), _) if start.is_unbounded() => true,
            (_, WindowFrameBound::Preceding(_)) if end.is_unbounded() => true,
            _ if start.is_unbounded() || end.is_unbounded() => false,
            (WindowFrameBound::Preceding(start), WindowFrameBound::Preceding(end)) => {
                may_be_less(start, end)
            }
            (WindowFrameBound::Following(start), WindowFrameBound::Following(end)) => {
                may_be_less(end, start)
            }
            (WindowFrameBound::Following(_), _) | (_, WindowFrameBound::Preceding(_)) => true,
            _ => false,
        };
        if ends_first {
            return Err(EngineError::invalid(
                "the window's frame may end before it starts; swap its bounds, or give both in one unit",
            ));
        }
        // With no order, every row of a partition ties with every other.
        let is_whole = units == WindowFrameUnits::Range && order.is_empty();
        Ok(if is_whole {
            WindowFrame::new(None)
        } else {
            WindowFrame::new_bounds(units, start, end)
        })
    }

    /// A number counts days over a DATE, and seconds over a time.
    fn range_offsets(
        &self,
        written: &[&ast::Expr],
        key: &mut OrderKey,
    ) -> Result<Vec<ScalarValue>> {
        let offsets = written.iter().map(|offset| exprs::constant(&self.constant(offset)?.expr));
        let offsets = offsets.collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = offsets.iter().map(ScalarValue::data_type).collect();
        let all = |test: fn(&DataType) -> bool| types.iter().all(test);
        let zone = self.environment.zone;
        if key.value.data_type == TIMESTAMP && all(DataType::is_numeric) {
            key.value = key.value.clone().cast(ScalarType::Decimal(18, 6), zone)?;
        }
        let key_type = key.value.data_type.clone();
        let (value, offset_type) = if key_type.is_temporal()
            && all(|offset| matches!(offset, DataType::Interval(_)))
        {
            (key.value.clone().cast(ScalarType::Timestamp, zone)?, types[0].clone())
        } else if key_type == DataType::Date32 && all(DataType::is_integer) {
            let days = cast(cast(key.value.expr.clone(), DataType::Int32), DataType::Int64);
            (TypedExpr::new(days, DataType::Int64), DataType::Int64)
        } else if key_type.is_numeric() && all(DataType::is_numeric) {
            let digits = types.iter().chain([&key_type]).map(convert::exact_digits);
            // DataFusion puts the NULL keys in a frame whose bound overflows.
            let is_small = |number: &DataType| number.is_integer() && *number != DataType::Int64;
            let to = match digits.collect::<Option<Vec<_>>>() {
                _ if is_small(&key_type) && all(is_small) => ScalarType::BigInt,
                Some(digits) => ScalarType::Decimal(
                    38,
                    digits.iter().map(|(_, scale)| *scale).max().unwrap_or(0),
                ),
                None => ScalarType::Double,
            };
            (key.value.clone().fit(to, "a RANGE's key".into(), zone)?, to.arrow())
        } else {
            return Err(EngineError::invalid(format!(
                "a RANGE over {} cannot reach back by {}; CAST the key to a number, a \
                 DATE or a TIMESTAMP, or see ROWS",
                type_name(&key_type),
                type_name(&types[0])
            )));
        };
        key.value = value;
        let convert = |offset: ScalarValue| {
            let offset = offset.cast_to(&offset_type)?;
            let is_negative = match &offset {
                ScalarValue::IntervalMonthDayNano(Some(span)) => {
                    span.months < 0 || span.days < 0 || span.nanoseconds < 0
                }
                number => *number < ScalarValue::new_zero(&offset_type)?,
            };
            if offset.is_null() || is_negative {
                return Err(EngineError::invalid("a frame's offset cannot be NULL or negative"));
            }
            Ok(offset)
        };
        offsets.into_iter().map(convert).collect()
    }
}

/// Whether one offset may be less than another of its type. A month may have from 28 to 31 days.
fn may_be_less(first: &ScalarValue, second: &ScalarValue) -> bool {
    const DAY_NANOS: i128 = 86_400_000_000_000;
    let (
        ScalarValue::IntervalMonthDayNano(Some(first)),
        ScalarValue::IntervalMonthDayNano(Some(second)),
    ) = (first, second)
    else {
        return first < second;
    };
    let months = i128::from(first.months) - i128::from(second.months);
    let days = months * if months > 0 { 28 } else { 31 } + i128::from(first.days)
        - i128::from(second.days);
    days * DAY_NANOS + i128::from(first.nanoseconds) < i128::from(second.nanoseconds)
}

/// The window of this name. `depth` ends a circle of windows that name each other.
fn named(name: &ast::Ident, scope: &Scope, depth: usize) -> Result<WindowSpec> {
    let name = folded(name);
    let found = scope.windows.iter().find(|window| folded(&window.0) == name);
    match (found.map(|window| &window.1), depth.checked_sub(1)) {
        (Some(NamedWindowExpr::NamedWindow(other)), Some(depth)) => named(other, scope, depth),
        (Some(NamedWindowExpr::WindowSpec(spec)), Some(depth)) => inherit(spec, scope, depth),
        _ => Err(Error::invalid(format!("no WINDOW clause defines {name}")).about(&name).into()),
    }
}

/// `(w ORDER BY x)` takes from `w` the clauses that it does not have itself.
fn inherit(spec: &WindowSpec, scope: &Scope, depth: usize) -> Result<WindowSpec> {
    let mut spec = spec.clone();
    if let Some(name) = spec.window_name.take() {
        let base = named(&name, scope, depth)?;
        if spec.partition_by.is_empty() {
            spec.partition_by = base.partition_by;
        }
        if spec.order_by.is_empty() {
            spec.order_by = base.order_by;
        }
        spec.window_frame = spec.window_frame.or(base.window_frame);
    }
    Ok(spec)
}

pub(super) fn nested() -> EngineError {
    EngineError::invalid("a window function cannot hold another; compute that in a subquery")
}

/// Gathers a SELECT's window functions. Those with the same keys share an operator.
#[derive(Default)]
pub(super) struct Windows {
    /// Keys and arguments are computed first, so that each is computed once.
    computed: NewColumns,
    inputs: Vec<(Expr, Attribute)>,
    groups: Vec<WindowGroup>,
}

/// The calls that have one partition and order.
struct WindowGroup {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    calls: Vec<(Attribute, Expr)>,
}

impl Windows {
    /// `expr` over the window functions' results.
    pub fn extract(&mut self, expr: Expr, input: &Plan, scope: &Scope) -> Result<Expr> {
        Ok(exprs::replace(expr, |part| match part {
            Expr::WindowFunction(call) => Ok(Some(self.add(call, input, scope)?.expr())),
            _ => Ok(None),
        })?)
    }

    fn add(
        &mut self,
        call: &WindowFunction,
        input: &Plan,
        scope: &Scope,
    ) -> DataFusionResult<Attribute> {
        let find = |column: &Expr| input.attribute(column).or_else(|| scope.attribute(column));
        let data_type = exprs::type_of(&call.clone().into(), find)?;
        let as_key = |expr: Expr| {
            let sortable = tamis_functions::sortable(&exprs::type_of(&expr, find)?);
            DataFusionResult::Ok(
                sortable.map_or(expr.clone(), |sortable| sortable.call(vec![expr])),
            )
        };
        let mut column_for = |expr: Expr| {
            let data_type = exprs::type_of(&expr, find)?;
            let known =
                self.inputs.iter().find(|(known, _)| *known == expr).map(|(_, column)| column);
            if let Some(column) = input.attribute(&expr).or(known) {
                return DataFusionResult::Ok(column.expr());
            }
            let column = self.computed.add("window_input", TypedExpr::new(expr.clone(), data_type));
            self.inputs.push((expr, column.clone()));
            Ok(column.expr())
        };

        let mut call = call.clone();
        let params = &mut call.params;
        // A FILTER becomes NULL arguments, which every aggregate skips. DataFusion would not send
        // the FILTER itself to a worker.
        if let (Some(filter), Some(value)) = (params.filter.take(), params.args.first_mut()) {
            *value = when(*filter, std::mem::take(value)).end()?;
        }
        for (position, argument) in params.args.iter_mut().enumerate() {
            let is_setting =
                argument.as_literal().is_some() && (position > 0 || call.fun.name() == "ntile");
            if params.distinct && convert::needs_canonical(&exprs::type_of(argument, find)?) {
                *argument = tamis_functions::canonical().call(vec![std::mem::take(argument)]);
            }
            if !is_setting {
                *argument = column_for(std::mem::take(argument))?;
            }
        }
        let partition = std::mem::take(&mut params.partition_by).into_iter();
        let partition = exprs::deduplicate(
            partition.map(|key| column_for(as_key(key)?)).collect::<DataFusionResult<_>>()?,
        );
        let mut order: Vec<SortExpr> = Vec::new();
        for key in std::mem::take(&mut params.order_by) {
            let expr = column_for(as_key(key.expr)?)?;
            if order.iter().all(|earlier| earlier.expr != expr) {
                order.push(SortExpr { expr, ..key });
            }
        }

        let name = call.fun.name().to_string();
        let call = Expr::from(call);
        let known = self
            .groups
            .iter()
            .position(|group| group.partition == partition && group.order == order);
        let position = known.unwrap_or(self.groups.len());
        if known.is_none() {
            self.groups.push(WindowGroup { partition, order, calls: Vec::new() });
        }
        let calls = &mut self.groups[position].calls;
        if let Some((column, _)) = calls.iter().find(|(_, known)| *known == call) {
            return Ok(column.clone());
        }
        let column = Attribute::new(&name, data_type);
        calls.push((column.clone(), call));
        Ok(column)
    }

    /// A window with no keys comes first, so that it numbers a sorted subquery's rows in order.
    pub fn over(mut self, input: Plan) -> Plan {
        self.groups.sort_by_key(|group| !(group.partition.is_empty() && group.order.is_empty()));
        self.groups.into_iter().fold(self.computed.over(input), |input, group| {
            let WindowGroup { partition, order, calls } = group;
            let (defines, calls) = calls.into_iter().unzip();
            Plan::new(Operator::Window { partition, order, calls }, vec![input], defines)
        })
    }
}

//! Expressions: names and operators.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, Subscript, UnaryOperator, Value};
use tamis_functions::{self as functions, CallClauses, TypedExpr};
use tamis_model::{ColumnType, Error, type_name};

use super::Binder;
use super::aggregate::{check_row_expr, grouping_id};

use super::scope::{Scope, folded};
use crate::error::{DataFusionResult, EngineError, Result};
use crate::logical::{Plan, exprs};

pub(super) fn negated_if(is_negated: bool, test: TypedExpr) -> TypedExpr {
    if is_negated { TypedExpr::boolean(Expr::Not(test.expr.into())) } else { test }
}

pub(super) fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn unsupported(what: impl std::fmt::Display) -> EngineError {
    Error::unsupported(format!("{what} is not supported")).into()
}

/// The pattern of `LIKE pattern ESCAPE escape`, with the backslash as its escape.
fn with_backslashes(binder: &Binder, pattern: TypedExpr, escape: &Value) -> Result<TypedExpr> {
    let escape = escape.clone().into_string().and_then(|text| text.parse::<char>().ok());
    let escape = escape.ok_or_else(|| EngineError::invalid("ESCAPE takes one character"))?;
    if escape == '\\' {
        return Ok(pattern);
    }
    let written = pattern.expr.as_literal().and_then(|text| text.try_as_str().flatten());
    let Some(mut written) = written.map(str::chars) else {
        let special = format!(r"(?s){}(.)|(\\)", regex::escape(&escape.to_string()));
        return binder.plain_call(
            "regexp_replace",
            vec![pattern, TypedExpr::literal(special.as_str()), TypedExpr::literal(r"\\$1$2")],
        );
    };
    let mut respelt = String::new();
    while let Some(character) = written.next() {
        if character == escape {
            respelt.extend(['\\', written.next().unwrap_or(escape)]);
        } else if character == '\\' {
            respelt.push_str(r"\\");
        } else {
            respelt.push(character);
        }
    }
    Ok(TypedExpr::literal(respelt.as_str()))
}

impl Binder<'_> {
    /// An expression of a clause that looks at one row of `input` at a time.
    pub(super) fn row_expr(
        &self,
        written: &ast::Expr,
        scope: &Scope,
        input: &Plan,
        clause: &str,
    ) -> Result<TypedExpr> {
        let value = self.expr(written, scope)?;
        check_row_expr(&value.expr, input, clause).map(|()| value)
    }

    pub(super) fn exprs(&self, written: &[ast::Expr], scope: &Scope) -> Result<Vec<TypedExpr>> {
        written.iter().map(|expr| self.expr(expr, scope)).collect()
    }

    /// Chains of operators are deep, so the two commonest kinds keep out of the large stack frame
    /// that the others need.
    pub(super) fn expr(&self, written: &ast::Expr, scope: &Scope) -> Result<TypedExpr> {
        self.statement.budget.add_expressions(1)?;
        match written {
            ast::Expr::Nested(inner) => self.expr(inner, scope),
            ast::Expr::BinaryOp { left, op, right } => {
                if let (Some(op), ast::Expr::Tuple(left), ast::Expr::Tuple(right)) =
                    (comparison(op), &**left, &**right)
                {
                    return self.compare_rows(left, op, right, scope);
                }
                let mut operands = [self.expr(left, scope)?, self.expr(right, scope)?];
                // What is added to a date is no date.
                let is_typical = |operand: &&TypedExpr| {
                    comparison(op).is_some() || !operand.data_type.is_temporal()
                };
                self.expect_alike([&**left, right], operands.iter().filter(is_typical));
                self.coerce_as_in_spark(comparison(op).is_none().then_some(op), &mut operands)?;
                let [left, right] = operands;
                self.binary(left, op, right)
            }
            other => self.other_expr(other, scope),
        }
    }

    fn other_expr(&self, written: &ast::Expr, scope: &Scope) -> Result<TypedExpr> {
        use ast::Expr as E;
        let environment = &self.environment;
        let zone = self.environment.zone;
        let bind = |expr: &ast::Expr| self.expr(expr, scope);
        let is = |test: &ast::Expr, apply: fn(Expr) -> Expr| {
            Ok(TypedExpr::boolean(apply(bind(test)?.into_condition("IS")?)))
        };
        let compare = |left, op, right| {
            let mut operands = [bind(left)?, bind(right)?];
            self.coerce_as_in_spark(None, &mut operands)?;
            self.expect_alike([left, right], &operands);
            let [left, right] = operands;
            Ok(functions::compare(left, op, right, zone)?)
        };
        match written {
            E::Identifier(name) => self.name(&[folded(name)], scope),
            E::CompoundIdentifier(names) => {
                self.name(&names.iter().map(folded).collect::<Vec<_>>(), scope)
            }
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, scope),
            E::Value(value) if self.spark_view.is_some() => {
                self.literal(&value.value).map(functions::deferred_literal)
            }
            E::Value(value) => self.literal(&value.value),
            E::TypedString(typed) => self.typed_literal(
                self.literal(&typed.value.value)?,
                typed.data_type.to_string().parse()?,
            ),
            E::Interval(span) => self.interval(span, false, scope),
            E::Cast { expr, data_type, .. } => {
                let to: ColumnType = data_type.to_string().parse()?;
                self.context.expect_type(expr, &to.arrow());
                let value = bind(expr)?;
                self.check_cast_input(&value.data_type, &to)?;
                Ok(value.cast(to, zone)?)
            }
            E::UnaryOp { op, expr } => self.unary(op, expr, scope),
            E::IsNull(value) => Ok(TypedExpr::boolean(bind(value)?.expr.is_null())),
            E::IsNotNull(value) => Ok(TypedExpr::boolean(bind(value)?.expr.is_not_null())),
            E::IsUnknown(test) => is(test, Expr::is_null),
            E::IsNotUnknown(test) => is(test, Expr::is_not_null),
            E::IsTrue(test) => is(test, Expr::is_true),
            E::IsNotTrue(test) => is(test, Expr::is_not_true),
            E::IsFalse(test) => is(test, Expr::is_false),
            E::IsNotFalse(test) => is(test, Expr::is_not_false),
            E::IsDistinctFrom(left, right) => compare(left, Operator::IsDistinctFrom, right),
            E::IsNotDistinctFrom(left, right) => compare(left, Operator::IsNotDistinctFrom, right),
            E::Between { expr, negated, low, high } => {
                let mut operands = [bind(expr)?, bind(low)?, bind(high)?];
                self.coerce_as_in_spark(None, &mut operands)?;
                self.expect_alike([&**expr, low, high], &operands);
                let test = functions::between(operands, environment)?;
                Ok(negated_if(*negated, test))
            }
            E::InList { expr, list, negated } => {
                Ok(negated_if(*negated, self.in_list(expr, list, scope)?))
            }
            E::Like { negated, any, expr, pattern, escape_char }
            | E::ILike { negated, any, expr, pattern, escape_char } => {
                let like = |value: TypedExpr, pattern: &ast::Expr| {
                    let pattern = match escape_char {
                        Some(escape) => with_backslashes(
                            self,
                            bind(pattern)?,
                            &self.bare_value(&escape.value)?,
                        )?,
                        None => bind(pattern)?,
                    };
                    let ignores_case = matches!(written, E::ILike { .. });
                    Ok(negated_if(*negated, functions::like(value, pattern, ignores_case, zone)?))
                };
                let patterns = match &**pattern {
                    E::Tuple(patterns) if *any => patterns,
                    _ if *any => {
                        return Err(unsupported("ANY before anything but a list of patterns"));
                    }
                    pattern => return like(bind(expr)?, pattern),
                };
                let value = bind(expr)?;
                if value.expr.is_volatile() {
                    return Err(unsupported("LIKE ANY or ALL of a random value"));
                }
                self.statement
                    .budget
                    .add_copies((exprs::size(&value.expr) - 1) * patterns.len())?;
                let tests = patterns
                    .iter()
                    .map(|pattern| Ok(like(value.clone(), pattern)?.expr))
                    .collect::<Result<_>>()?;
                Ok(TypedExpr::boolean(exprs::combine(tests, Operator::Or)))
            }
            E::Lambda(_) => Err(EngineError::invalid(
                "a lambda can only be an argument of a function such as transform or filter",
            )),
            E::Case { operand, conditions, else_result, .. } => {
                let optional =
                    |expr: &Option<Box<ast::Expr>>| expr.as_deref().map(bind).transpose();
                let branch =
                    |when: &ast::CaseWhen| Ok((bind(&when.condition)?, bind(&when.result)?));
                let branches: Vec<_> = conditions.iter().map(branch).collect::<Result<_>>()?;
                let otherwise = optional(else_result)?;
                let results =
                    conditions.iter().map(|when| &when.result).chain(else_result.as_deref());
                self.expect_alike(
                    results,
                    branches.iter().map(|(_, result)| result).chain(&otherwise),
                );
                Ok(functions::case(optional(operand)?, branches, otherwise, environment)?)
            }
            E::Function(call) => self.call(call, scope),
            E::Tuple(members) => self.plain_call("struct", self.exprs(members, scope)?),
            E::Array(array) => self.plain_call("array", self.exprs(&array.elem, scope)?),
            E::Subquery(query) => self.scalar_subquery(query, scope),
            E::Exists { subquery, negated } => {
                Ok(negated_if(*negated, self.exists(subquery, scope)?))
            }
            E::InSubquery { expr, subquery, negated } => {
                Ok(negated_if(*negated, self.any_row(expr, Operator::Eq, subquery, scope)?))
            }
            E::AnyOp { left, compare_op, right, .. } | E::AllOp { left, compare_op, right } => {
                // `x < ALL (...)` is `NOT x >= ANY (...)`.
                let is_all = matches!(written, E::AllOp { .. });
                let op = comparison(compare_op)
                    .and_then(|op| if is_all { op.negate() } else { Some(op) });
                let test = match (op, &**right) {
                    (Some(op), E::Subquery(query)) => self.any_row(left, op, query, scope)?,
                    (Some(Operator::Eq), list) => self.is_in_array(left, list, scope)?,
                    _ => {
                        return Err(unsupported(
                            "ANY or ALL of an array, but for = ANY and <> ALL,",
                        ));
                    }
                };
                Ok(negated_if(is_all, test))
            }
            other => Err(unsupported(other)),
        }
    }

    pub fn plain_call(&self, name: &str, arguments: Vec<TypedExpr>) -> Result<TypedExpr> {
        Ok(functions::call(name, arguments, CallClauses::default(), &self.environment)?)
    }

    /// A column or an alias, and then any members of it.
    pub(super) fn name(&self, parts: &[String], scope: &Scope) -> Result<TypedExpr> {
        let (value, used) = match scope.resolve(parts) {
            Err(_) if parts == ["grouping__id"] => return Ok(grouping_id()),
            Err(unknown) => match self.scalar_variable(&parts[0], scope)? {
                Some(value) => (value, 1),
                None if parts[0].starts_with('@') && parts.len() == 1 => {
                    return Err(self.unknown_variable(&parts[0]));
                }
                None => return Err(unknown),
            },
            Ok(found) => found,
        };
        self.statement.budget.add_copies(exprs::size(&value.expr) - 1)?;
        let member = |of, name: &String| self.member(of, TypedExpr::literal(name.as_str()));
        parts[used..].iter().try_fold(value, member)
    }

    pub(super) fn member(&self, of: TypedExpr, key: TypedExpr) -> Result<TypedExpr> {
        if key.data_type.is_string()
            && matches!(&of.data_type, DataType::List(item) if matches!(item.data_type(), DataType::Struct(_)))
        {
            return self.plain_call("member of items", vec![of, key]);
        }
        Ok(functions::member(of, key, self.environment.zone)?)
    }

    /// `a.b[0].c`. Up to the first subscript, the names may be a table's and a column's.
    fn access(&self, root: &ast::Expr, chain: &[AccessExpr], scope: &Scope) -> Result<TypedExpr> {
        let member_name = |access: &AccessExpr| match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(folded(name)),
            _ => None,
        };
        let mut parts = match root {
            ast::Expr::Identifier(name) => vec![folded(name)],
            ast::Expr::CompoundIdentifier(names) => names.iter().map(folded).collect(),
            _ => Vec::new(),
        };
        let (start, rest) = if parts.is_empty() {
            (self.expr(root, scope)?, chain)
        } else {
            let names: Vec<_> = chain.iter().map_while(member_name).collect();
            let rest = &chain[names.len()..];
            parts.extend(names);
            (self.name(&parts, scope)?, rest)
        };
        rest.iter().try_fold(start, |of, access| match (access, member_name(access)) {
            (_, Some(name)) => self.member(of, TypedExpr::literal(name.as_str())),
            (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                self.member(of, self.expr(index, scope)?)
            }
            (other, _) => Err(unsupported(other)),
        })
    }

    fn unary(&self, op: &UnaryOperator, operand: &ast::Expr, scope: &Scope) -> Result<TypedExpr> {
        match (op, operand) {
            (UnaryOperator::Minus, ast::Expr::Interval(span)) => self.interval(span, true, scope),
            (UnaryOperator::Minus, ast::Expr::Value(placeholder)) => {
                self.negated_parameter(&placeholder.value)
            }
            (UnaryOperator::Not, _) => {
                let test = self.expr(operand, scope)?.into_condition("NOT")?;
                Ok(negated_if(true, TypedExpr::boolean(test)))
            }
            (UnaryOperator::Plus, _) => match self.expr(operand, scope)? {
                text if text.data_type.is_string() => self.plain_call("double", vec![text]),
                value if value.data_type.is_nested() => Err(EngineError::invalid(format!(
                    "+ takes a number, not {}",
                    type_name(&value.data_type)
                ))),
                value => Ok(value),
            },
            _ => Err(unsupported(format_args!("the operator {op}"))),
        }
    }

    fn binary(&self, left: TypedExpr, op: &BinaryOperator, right: TypedExpr) -> Result<TypedExpr> {
        use BinaryOperator as B;
        /// Binds one kind of binary operator.
        type Apply = fn(
            TypedExpr,
            Operator,
            TypedExpr,
            arrow::array::timezone::Tz,
        ) -> DataFusionResult<TypedExpr>;
        let logical: Apply = |left, op, right, _| {
            let name = op.to_string();
            Ok(TypedExpr::boolean(binary_expr(
                left.into_condition(&name)?,
                op,
                right.into_condition(&name)?,
            )))
        };
        let (apply, op): (Apply, _) = match op {
            B::And => (logical, Operator::And),
            B::Or => (logical, Operator::Or),
            B::Plus => (functions::arithmetic, Operator::Plus),
            B::Minus => (functions::arithmetic, Operator::Minus),
            B::Multiply => (functions::arithmetic, Operator::Multiply),
            B::Divide => (functions::arithmetic, Operator::Divide),
            B::Modulo => (functions::arithmetic, Operator::Modulo),
            B::MyIntegerDivide => (functions::arithmetic, Operator::IntegerDivide),
            B::BitwiseAnd => (functions::bitwise, Operator::BitwiseAnd),
            B::BitwiseOr => (functions::bitwise, Operator::BitwiseOr),
            B::BitwiseXor => (functions::bitwise, Operator::BitwiseXor),
            B::PGBitwiseShiftLeft => return self.plain_call("shiftleft", vec![left, right]),
            B::PGBitwiseShiftRight => return self.plain_call("shiftright", vec![left, right]),
            other => {
                let op = comparison(other)
                    .ok_or_else(|| unsupported(format_args!("the operator {other}")))?;
                (functions::compare, op)
            }
        };
        Ok(apply(left, op, right, self.environment.zone)?)
    }

    /// `(a, b) = (c, d)` is `a = c AND b = d`, and so is NULL where that is. Rows are ordered as
    /// structs are, with NULL lowest.
    fn compare_rows(
        &self,
        left: &[ast::Expr],
        op: Operator,
        right: &[ast::Expr],
        scope: &Scope,
    ) -> Result<TypedExpr> {
        let left = self.exprs(left, scope)?;
        let right = self.exprs(right, scope)?;
        let zone = self.environment.zone;
        check_widths(left.len(), right.len())?;
        let connective = match op {
            Operator::Eq | Operator::IsNotDistinctFrom => Operator::And,
            Operator::NotEq => Operator::Or,
            _ => {
                let left = self.plain_call("struct", left)?;
                let right = self.plain_call("struct", right)?;
                return Ok(functions::compare(left, op, right, zone)?);
            }
        };
        let compare = |(left, right)| Ok(functions::compare(left, op, right, zone)?.expr);
        let tests = left.into_iter().zip(right).map(compare).collect::<Result<_>>()?;
        Ok(TypedExpr::boolean(exprs::combine(tests, connective)))
    }

    fn in_list(&self, tested: &ast::Expr, items: &[ast::Expr], scope: &Scope) -> Result<TypedExpr> {
        let ast::Expr::Tuple(keys) = tested else {
            let mut bound = vec![self.expr(tested, scope)?];
            bound.extend(self.exprs(items, scope)?);
            self.expect_alike(items.iter().chain([tested]), &bound);
            self.coerce_in_as_in_spark(&mut bound)?;
            return Ok(functions::in_list(bound.remove(0), bound, &self.environment)?);
        };
        let row = |item: &ast::Expr| match item {
            ast::Expr::Tuple(values) if values.len() == keys.len() => self.exprs(values, scope),
            other => Err(EngineError::invalid(format!(
                "{other} must have {} values, as {tested} has",
                keys.len()
            ))),
        };
        let rows = items.iter().map(row).collect::<Result<_>>()?;
        Ok(functions::in_rows(self.exprs(keys, scope)?, rows, &self.environment)?)
    }
}

pub(super) fn check_widths(left: usize, right: usize) -> Result<()> {
    if left == right {
        return Ok(());
    }
    Err(EngineError::invalid(format!(
        "a row of {left} cannot be compared with a row of {right}; give both sides as many columns"
    )))
}

//! Plans arithmetic, and the operators that `tamis_sql` writes for casts, literals, members and calls.

use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::BinaryOperator;
use tamis_functions::{Environment, StandIn, arithmetic, cast, external, fit, member, plan_call};
use tamis_model::ColumnType;

#[derive(Debug)]
pub(super) struct Operators(pub Environment);

impl Operators {
    fn custom(&self, name: &str, left: Expr, right: Expr, schema: &DFSchema) -> Result<Expr> {
        let text =
            right.as_literal().and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
        let named_type = || text.parse::<ColumnType>().map_err(external);
        match name {
            tamis_sql::CAST => cast(left, named_type()?),
            tamis_sql::LITERAL => fit(left, named_type()?, "bad literal".into()),
            tamis_sql::CALLED => plan_call(left, text, schema, &self.0),
            tamis_sql::MEMBER => member(left, right, schema),
            _ => datafusion::common::not_impl_err!("the operator {name} is not supported"),
        }
    }
}

impl ExprPlanner for Operators {
    /// DataFusion does not look `map` up by name.
    fn plan_make_map(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(match StandIn::scalar("map") {
            Some(function) => PlannerResult::Planned(function.call(arguments)),
            None => PlannerResult::Original(arguments),
        })
    }

    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match &raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::MyIntegerDivide => Operator::IntegerDivide,
            BinaryOperator::Custom(name) => {
                return self.custom(name, raw.left, raw.right, schema).map(PlannerResult::Planned);
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(match arithmetic(raw.left, operator, raw.right, schema)? {
            Ok(planned) => PlannerResult::Planned(planned),
            Err([left, right]) => {
                PlannerResult::Original(RawBinaryExpr { op: raw.op, left, right })
            }
        })
    }
}

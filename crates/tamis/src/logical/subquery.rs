//! A subquery in an expression, as a function of the outer values that it reads.
//!
//! In `EXISTS (SELECT ... WHERE r.id = b.id)`, `b.id` is the argument of a call, and the subquery's
//! plan reads a parameter in its place. So a rule that rewrites the outer expression need not
//! look inside.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::{Attribute, Operator, Plan, unique_number};
use crate::error::DataFusionResult;

/// The function that a subquery's call names.
#[derive(Clone, Debug)]
pub(crate) struct Subquery {
    pub kind: SubqueryKind,
    pub plan: Plan,
    /// The columns that stand for the call's arguments, in the plan and in the kind.
    pub parameters: Vec<Attribute>,
    /// No other subquery has the same, so it can stand for this one's result.
    pub number: u64,
    /// The number of its SELECT, and its text. Two that agree in both are one expression.
    identity: (u64, String),
    signature: Signature,
}

/// What is asked of a subquery's rows.
#[derive(Clone, Debug)]
pub(crate) enum SubqueryKind {
    /// This column of its only row. NULL if it has none.
    Scalar(Attribute),
    /// True if all of these comparisons are true of some row, NULL if none is false of some row,
    /// and otherwise false. IN has one for each column, and EXISTS has none.
    Any(Vec<Expr>),
}

impl SubqueryKind {
    /// A value has none.
    pub fn into_comparisons(self) -> Vec<Expr> {
        match self {
            Self::Scalar(_) => Vec::new(),
            Self::Any(comparisons) => comparisons,
        }
    }
}

impl Subquery {
    /// Its call, with a value for each parameter.
    pub fn call(
        kind: SubqueryKind,
        plan: Plan,
        identity: (u64, String),
        arguments: Vec<(Attribute, Expr)>,
    ) -> Expr {
        let (parameters, arguments): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
        let signature = match arguments.len() {
            0 => Signature::nullary(Volatility::Stable),
            count => Signature::any(count, Volatility::Stable),
        };
        let subquery =
            Self { kind, plan, parameters, number: unique_number(), identity, signature };
        ScalarUDF::from(subquery).call(arguments)
    }

    /// The subquery that `expr` calls, if it calls one, and its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// Those that an operator calls. Those inside them are left out.
    pub fn all_in(operator: &Operator) -> Vec<&Self> {
        use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
        let mut found = Vec::new();
        for expr in operator.expressions() {
            // The walk fails only if its closure does.
            let _ = expr.apply(|part| {
                found.extend(Self::of(part).map(|(subquery, _)| subquery));
                Ok(TreeNodeRecursion::Continue)
            });
        }
        found
    }

    pub fn data_type(&self) -> DataType {
        match &self.kind {
            SubqueryKind::Scalar(column) => column.data_type.clone(),
            SubqueryKind::Any(_) => DataType::Boolean,
        }
    }
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Subquery {}

impl Hash for Subquery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.0.hash(state);
    }
}

impl ScalarUDFImpl for Subquery {
    fn name(&self) -> &str {
        "subquery"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        internal_err!("a subquery was not made a join")
    }
}

//! Plans one call or operator apart from the expressions that it is given.
//!
//! For `nvl(a * b + c, 0)`, the function sees only `nvl(#0, 0)`, where `#0` is a stand-in column
//! of the first argument's type. That small template is coerced, and then the argument is put in
//! its place. So each step of binding takes the same time however deep its arguments are, and a
//! template that would copy an argument can be told before it does.

use std::collections::HashMap;
use tamis_model::markers;

use arrow::array::timezone::Tz;
use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{
    Transformed, TransformedResult, TreeNode, TreeNodeRecursion, TreeNodeRewriter,
};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility, WindowFrame};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use tamis_model::ColumnType;

use crate::call::Kernel;
use crate::comparison::{compare, is_comparison};
use crate::conversion::{cast_type, converted, simplify_cast};
use crate::result_checks;
use crate::typed::TypedExpr;

/// The key, in a stand-in's metadata, of its argument's declared type.
const DECLARED_TYPE: &str = "declared_type";

/// The arguments that stand-in columns have been made for.
pub(crate) struct Template {
    arguments: Vec<TypedExpr>,
    zone: Tz,
}

impl Template {
    pub fn new(zone: Tz) -> Self {
        Self { arguments: Vec::new(), zone }
    }

    /// What stands for `argument`. A constant stands for itself, since some functions must see it.
    pub fn argument(&mut self, argument: TypedExpr) -> Expr {
        let is_constant = match &argument.expr {
            Expr::Literal(..) => true,
            Expr::ScalarFunction(call) => {
                argument.data_type.is_nested()
                    && call.func.signature().volatility == Volatility::Immutable
                    && call.args.iter().all(|item| item.as_literal().is_some())
            }
            _ => false,
        };
        if is_constant {
            return argument.expr;
        }
        self.arguments.push(argument);
        Expr::Column(Column::new_unqualified(markers::stand_in(self.arguments.len() - 1)))
    }

    /// The stand-ins' types.
    pub fn schema(&self) -> Result<DFSchema> {
        let fields = self.arguments.iter().enumerate().map(|(position, argument)| {
            let declared = argument
                .declared
                .iter()
                .filter_map(|declared| serde_json::to_string(declared).ok());
            let metadata: HashMap<_, _> =
                declared.map(|name| (DECLARED_TYPE.into(), name)).collect();
            Field::new(markers::stand_in(position), argument.data_type.clone(), true)
                .with_metadata(metadata)
        });
        DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Whether filling `template` would copy an argument that is large or volatile.
    pub fn copies_argument(&self, template: &Expr) -> Result<bool> {
        let uses = self.count_uses(template)?;
        Ok(self.arguments.iter().zip(uses).any(|(value, uses)| uses > 1 && !value.can_be_copied()))
    }

    /// Coerces `template`, and puts the arguments in their places.
    pub fn fill(self, template: Expr) -> Result<TypedExpr> {
        let mut filled = self.fill_all(vec![template])?;
        Ok(filled.remove(0))
    }

    /// As [`Self::fill`], for several templates over the same arguments.
    pub fn fill_all(mut self, templates: Vec<Expr>) -> Result<Vec<TypedExpr>> {
        let schema = self.schema()?;
        let coerced = templates.into_iter().map(|template| coerce(template, &schema, self.zone));
        let coerced = coerced.collect::<Result<Vec<_>>>()?;
        let mut uses_left = vec![0; self.arguments.len()];
        for template in &coerced {
            let uses = self.count_uses(template)?;
            uses_left.iter_mut().zip(uses).for_each(|(total, uses)| *total += uses);
        }
        let mut substitute = |expr: Expr| {
            let Some(position) = stand_in_position(&expr) else {
                return Ok(Transformed::no(expr));
            };
            let argument = &mut self.arguments[position].expr;
            uses_left[position] -= 1;
            let is_last = uses_left[position] == 0;
            Ok(Transformed::yes(if is_last { std::mem::take(argument) } else { argument.clone() }))
        };
        let fill = |template: Expr| {
            let mut filled = typed(template, &schema)?;
            filled.declared.take_if(|declared| !declared.has_untyped_part());
            Ok(TypedExpr { expr: filled.expr.transform_up(&mut substitute)?.data, ..filled })
        };
        coerced.into_iter().map(fill).collect()
    }

    fn count_uses(&self, template: &Expr) -> Result<Vec<usize>> {
        let mut uses = vec![0; self.arguments.len()];
        template.apply(|expr| {
            stand_in_position(expr).into_iter().for_each(|position| uses[position] += 1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(uses)
    }
}

/// A part of a template, with its type.
pub(crate) fn typed(expr: Expr, schema: &DFSchema) -> Result<TypedExpr> {
    let field = expr.to_field(schema)?.1;
    let declared = match &expr {
        Expr::Column(_) => {
            field.metadata().get(DECLARED_TYPE).and_then(|json| serde_json::from_str(json).ok())
        }
        Expr::ScalarFunction(call) => {
            let declared =
                call.func.inner().downcast_ref::<Kernel>().map(|kernel| kernel.declared.clone());
            declared.or_else(|| cast_type(&expr)).filter(ColumnType::has_untyped_part)
        }
        _ => None,
    };
    Ok(TypedExpr { expr, data_type: field.data_type().clone(), declared })
}

fn stand_in_position(expr: &Expr) -> Option<usize> {
    markers::stand_in_position(&expr.try_as_col()?.name)
}

/// Gives each node of a template the types that it runs on, from the leaves up.
pub(crate) fn coerce(template: Expr, schema: &DFSchema, zone: Tz) -> Result<Expr> {
    let mut signatures = TypeCoercionRewriter::new(schema);
    let coerced = template.transform_up(|expr| {
        let expr = match expr {
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                compare(
                    typed(*binary.left, schema)?,
                    binary.op,
                    typed(*binary.right, schema)?,
                    zone,
                )?
                .expr
            }
            // The binder has settled the frame, against sort keys that the template does not have.
            Expr::WindowFunction(mut call) => {
                let frame =
                    std::mem::replace(&mut call.params.window_frame, WindowFrame::new(None));
                let mut call = signatures.f_up(Expr::WindowFunction(call))?.data;
                if let Expr::WindowFunction(call) = &mut call {
                    call.params.window_frame = frame;
                }
                call
            }
            other => signatures.f_up(other)?.data,
        };
        let expr = match expr {
            Expr::Cast(cast) if cast.expr.as_literal().is_some() => cast_literal(cast)?,
            other => match converted(&other) {
                Some(operand) => {
                    let from = operand.get_type(schema)?;
                    simplify_cast(other, &from)
                }
                None => other,
            },
        };
        result_checks::check_result(expr, schema, zone).map(Transformed::yes)
    });
    coerced.data()
}

/// Some of DataFusion's functions must see a literal, and not a cast of one.
fn cast_literal(cast: datafusion::logical_expr::Cast) -> Result<Expr> {
    Ok(match cast.expr.as_literal() {
        Some(value) => Expr::Literal(value.cast_to(cast.field.data_type())?, None),
        None => Expr::Cast(cast),
    })
}

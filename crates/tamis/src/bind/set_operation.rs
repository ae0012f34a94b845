//! UNION, INTERSECT, EXCEPT and VALUES. Each column takes the type that holds all its branches.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Operator as Op, WindowFrame, binary_expr};
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use tamis_functions::{CallClauses, CommonType, TypedExpr};
use tamis_model::Error;

use super::Binder;
use super::scope::{Enclosing, NamedColumn, Relation, Scope};
use crate::error::{EngineError, Result};
use crate::logical::{Attribute, NewColumns, Operator, Plan, exprs};

impl Relation {
    /// New attributes with this relation's names and types, for a union's output.
    pub(super) fn union_columns(&self) -> Vec<Attribute> {
        let new =
            |column: &NamedColumn| Attribute::new(&column.name, column.attribute.data_type.clone());
        self.columns.iter().map(new).collect()
    }

    /// Gives each column the form that keys are compared in. Also gives those keys, once each.
    fn with_keys(mut self) -> (Self, Vec<Expr>) {
        let mut computed = NewColumns::default();
        for column in &mut self.columns {
            column.attribute = computed.key_for(&column.name, column.attribute.typed(), &self.plan);
        }
        let keys = exprs::deduplicate(exprs::columns(&self.attributes()));
        (Self { plan: computed.over(self.plan), ..self }, keys)
    }

    fn distinct(self) -> Self {
        let (rows, keys) = self.with_keys();
        Self { plan: rows.plan.aggregate(keys, Vec::new()), ..rows }
    }
}

impl Binder<'_> {
    pub(super) fn set_expr(&self, body: &SetExpr, enclosing: Enclosing) -> Result<Relation> {
        let (left, op, quantifier, right) = match body {
            SetExpr::Select(select) => return self.select(select, &[], enclosing),
            SetExpr::Query(query) => return self.query(query, enclosing),
            SetExpr::Values(values) => return self.values(values, enclosing),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                (left, op, set_quantifier, right)
            }
            _ => return Err(Error::unsupported("only a query can stand here").into()),
        };
        let keeps_repeats = match quantifier {
            SetQuantifier::All => true,
            SetQuantifier::None | SetQuantifier::Distinct => false,
            _ => {
                return Err(
                    Error::unsupported(format!("{op} {quantifier} is not supported")).into()
                );
            }
        };
        if *op != SetOperator::Union {
            let sides = vec![self.set_expr(left, enclosing)?, self.set_expr(right, enclosing)?];
            return self.intersect_or_except(sides, *op, keeps_repeats);
        }

        // A chain of one kind is one union, so that no value is converted twice.
        let mut first = &**left;
        let mut others = vec![&**right];
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            first
            && set_quantifier == quantifier
        {
            first = left;
            others.push(right);
        }
        let branches = [first].into_iter().chain(others.into_iter().rev());
        let branches = branches.map(|branch| self.set_expr(branch, enclosing));
        let branches = self.unify(branches.collect::<Result<_>>()?, "UNION")?;
        let defines = branches[0].union_columns();
        let branches = branches.into_iter().map(|branch| (branch.attributes(), branch.plan));
        let branches = branches.map(|(columns, plan)| (plan, columns)).collect();
        let union = Relation::of(Plan::union(branches, defines));
        Ok(if keeps_repeats { union } else { union.distinct() })
    }

    /// Gives the branches' columns their common types.
    fn unify(&self, branches: Vec<Relation>, operation: &str) -> Result<Vec<Relation>> {
        let types = common_types(&branches, operation)?;
        self.convert_branches(branches, &types)
    }

    pub(super) fn convert_branches(
        &self,
        branches: Vec<Relation>,
        types: &[Option<CommonType>],
    ) -> Result<Vec<Relation>> {
        let convert = |mut branch: Relation| {
            let mut computed = NewColumns::default();
            for (column, common) in branch.columns.iter_mut().zip(types) {
                let value = column.attribute.typed();
                if let Some(common) = common.as_ref().filter(|to| to.0.arrow() != value.data_type) {
                    let converted = common.convert(value)?;
                    column.attribute = computed.add(&column.name, converted);
                }
            }
            Ok(Relation { plan: computed.over(branch.plan), ..branch })
        };
        let mut branches = branches.into_iter().map(convert).collect::<Result<Vec<_>>>()?;
        self.type_bare_nulls(&mut branches)?;
        Ok(branches)
    }

    /// Beside a type that no column can hold, such as an interval, a bare NULL takes that type.
    fn type_bare_nulls(&self, branches: &mut [Relation]) -> Result<()> {
        let types = (0..branches[0].columns.len()).map(|position| {
            let types = branches.iter().map(|branch| &branch.columns[position].attribute.data_type);
            types.clone().find(|data_type| !data_type.is_null()).cloned()
        });
        let types: Vec<_> = types.collect();
        for branch in branches {
            let mut computed = NewColumns::default();
            for (column, to) in branch.columns.iter_mut().zip(&types) {
                if let Some(to) = to.as_ref().filter(|_| column.attribute.data_type.is_null()) {
                    let null = datafusion::common::ScalarValue::try_from(to)?;
                    column.attribute = computed.add(&column.name, TypedExpr::literal(null));
                }
            }
            branch.plan = computed.over(std::mem::replace(&mut branch.plan, Plan::one_row()));
        }
        Ok(())
    }

    /// A semi or an anti join on all the columns. With ALL, each repeat of a row is numbered, and
    /// the number is one more column to match on.
    fn intersect_or_except(
        &self,
        sides: Vec<Relation>,
        op: SetOperator,
        keeps_repeats: bool,
    ) -> Result<Relation> {
        let operation = op.to_string();
        let mut keyed = Vec::new();
        for side in self.unify(sides, &operation)? {
            let (mut rows, keys) = side.with_keys();
            let mut compared = rows.attributes();
            if keeps_repeats {
                let (plan, number) = self.number_repeats(rows.plan, keys)?;
                rows.plan = plan;
                compared.push(number);
            } else if keyed.is_empty() {
                rows.plan = rows.plan.aggregate(keys, Vec::new());
            }
            keyed.push((rows, compared));
        }
        let (right, right_columns) = keyed.remove(1);
        let (left, left_columns) = keyed.remove(0);
        let is_same = |(left, right): (&Attribute, &Attribute)| {
            binary_expr(left.expr(), Op::IsNotDistinctFrom, right.expr())
        };
        let pairs = left_columns.iter().zip(&right_columns);
        let conditions = pairs.filter(|(left, _)| !left.data_type.is_null()).map(is_same).collect();
        let kind =
            if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        Ok(Relation { plan: left.plan.join(right.plan, kind, conditions), columns: left.columns })
    }

    fn number_repeats(&self, input: Plan, partition: Vec<Expr>) -> Result<(Plan, Attribute)> {
        let clauses = CallClauses { frame: Some(WindowFrame::new(None)), ..Default::default() };
        let mut number =
            tamis_functions::call("row_number", Vec::new(), clauses, &self.environment)?;
        let mut windows = super::window::Windows::default();
        super::window::set_keys(&mut number.expr, &partition, &[])?;
        number.expr =
            windows.extract(number.expr, &input, &Scope::new(&[], Enclosing::default()))?;
        let mut computed = NewColumns::default();
        let number = computed.add("repeat", number);
        Ok((computed.over(windows.over(input)), number))
    }

    fn values(&self, values: &ast::Values, enclosing: Enclosing) -> Result<Relation> {
        let scope = Scope::new(&[], enclosing);
        let one_row = Plan::one_row();
        let width = values.rows.first().map_or(0, |row| row.content.len());
        let mut columns = vec![Vec::new(); width];
        for (number, row) in (1..).zip(&values.rows) {
            if row.content.len() != width {
                return Err(EngineError::invalid(format!(
                    "row 1 of VALUES has {width} columns, but row {number} has {}",
                    row.content.len()
                )));
            }
            for (column, cell) in columns.iter_mut().zip(&row.content) {
                column.push(self.row_expr(cell, &scope, &one_row, "VALUES")?);
            }
        }
        let mut rows = vec![Vec::new(); values.rows.len()];
        let mut defines = Vec::new();
        for (number, cells) in (1..).zip(columns) {
            let place = format!("column {number} of VALUES");
            let common = CommonType::exact(&cells)
                .map_err(|error| EngineError::from(error).within(place))?;
            let data_type = common.as_ref().map_or(cells[0].data_type.clone(), |to| to.0.arrow());
            for (row, cell) in rows.iter_mut().zip(cells) {
                row.push(match &common {
                    Some(common) if cell.data_type != data_type => common.convert(cell)?.expr,
                    _ => cell.expr,
                });
            }
            defines.push(Attribute::new(&format!("column{number}"), data_type));
        }
        Ok(Relation::of(Plan::values(rows, defines)))
    }
}

/// For each column, the type that holds it in every branch.
pub(super) fn common_types(
    branches: &[Relation],
    operation: &str,
) -> Result<Vec<Option<CommonType>>> {
    let width = branches[0].columns.len();
    if let Some(other) = branches.iter().find(|branch| branch.columns.len() != width) {
        return Err(EngineError::invalid(format!(
            "the first query of {operation} has {width} columns, but another has {}",
            other.columns.len()
        )));
    }
    let mut types = Vec::new();
    for position in 0..width {
        let values: Vec<_> = branches.iter().map(|branch| value_of(branch, position)).collect();
        let place = format!("column {} of {operation}", position + 1);
        types.push(
            CommonType::exact(&values).map_err(|error| EngineError::from(error).within(place))?,
        );
    }
    Ok(types)
}

/// A branch's column, or the constant that it is, whose digits may be fewer than its type's.
fn value_of(branch: &Relation, position: usize) -> TypedExpr {
    let column = &branch.columns[position].attribute;
    let defined = branch.plan.defines.iter().position(|defined| defined == column);
    match (&branch.plan.operator, defined) {
        (Operator::Compute(values), Some(position)) if !values[position].any_column_refs() => {
            TypedExpr { expr: values[position].clone(), ..column.typed() }
        }
        _ => column.typed(),
    }
}

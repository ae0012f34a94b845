//! The columns of a logical plan.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::Expr;
use tamis_functions::TypedExpr;
use tamis_model::ColumnType;

use super::{Operator, Plan};
use crate::error::DataFusionResult;

/// A column of a plan. Its qualifier ends in a number that is never used again, as in `bill#7.id`,
/// so two columns that share a name are still two.
#[derive(Clone, Debug)]
pub(crate) struct Attribute(Arc<Definition>);

/// What an [`Attribute`] is.
#[derive(Debug)]
pub(crate) struct Definition {
    /// How an expression refers to it.
    pub column: Column,
    pub data_type: DataType,
    /// Arrow types cannot tell CHAR from STRING, or DATETIME from TIMESTAMP. This can.
    pub declared: Option<ColumnType>,
}

impl Deref for Attribute {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.0
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        self.column == other.column
    }
}

/// A number that this process has not given before.
pub(crate) fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn new_qualifier(alias: &str) -> TableReference {
    TableReference::bare(format!("{alias}#{}", unique_number()))
}

/// A column's qualifier without its number. It is empty for a computed column.
pub(super) fn shown_qualifier(column: &Column) -> &str {
    let qualifier = column.relation.as_ref().map_or("", TableReference::table);
    qualifier.rsplit_once('#').map_or(qualifier, |(alias, _)| alias)
}

impl Attribute {
    pub fn new(name: &str, data_type: DataType) -> Self {
        Self::define(new_qualifier(""), name, data_type, None)
    }

    /// A new column for the values of `value`.
    pub fn holding(name: &str, value: &TypedExpr) -> Self {
        Self::define(new_qualifier(""), name, value.data_type.clone(), value.declared.clone())
    }

    fn define(
        qualifier: TableReference,
        name: &str,
        data_type: DataType,
        declared: Option<ColumnType>,
    ) -> Self {
        let column = Column::new(Some(qualifier), name);
        Self(Arc::new(Definition { column, data_type, declared }))
    }

    /// New columns for one reference to a relation. `declared` gives the type at each position.
    pub(crate) fn of_relation(
        alias: &str,
        schema: &Schema,
        declared: impl Fn(usize) -> Option<ColumnType>,
    ) -> Vec<Self> {
        let qualifier = new_qualifier(alias);
        let define = |(position, field): (usize, &Arc<Field>)| {
            let data_type = field.data_type().clone();
            Self::define(qualifier.clone(), field.name(), data_type, declared(position))
        };
        schema.fields().iter().enumerate().map(define).collect()
    }

    /// New columns like these.
    pub fn renew(columns: &[Self]) -> Vec<Self> {
        columns.iter().map(|old| old.renamed(shown_qualifier(&old.column), old.name())).collect()
    }

    /// A new column of the same type, which plans show as `alias.name`.
    pub(crate) fn renamed(&self, alias: &str, name: &str) -> Self {
        Self::define(new_qualifier(alias), name, self.data_type.clone(), self.declared.clone())
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    pub fn expr(&self) -> Expr {
        Expr::Column(self.column.clone())
    }

    pub fn typed(&self) -> TypedExpr {
        let data_type = self.data_type.clone();
        let declared = self.declared.clone();
        TypedExpr { expr: self.expr(), data_type, declared }
    }

    pub fn field(&self) -> Field {
        Field::new(self.name(), self.data_type.clone(), true)
    }

    /// The type that a table would give it, or `None` if no column can hold it.
    pub fn column_type(&self) -> Option<ColumnType> {
        self.declared
            .as_ref()
            .map(ColumnType::settled)
            .or_else(|| tamis_functions::computed_column(&self.data_type))
    }
}

/// The schema of batches that hold these columns.
pub(crate) fn schema_of(columns: &[Attribute]) -> DataFusionResult<DFSchema> {
    let fields =
        columns.iter().map(|column| (column.column.relation.clone(), column.field().into()));
    DFSchema::new_with_metadata(fields.collect(), Default::default())
}

/// Gathers expressions for one [`Operator::Compute`].
#[derive(Default)]
pub(crate) struct NewColumns {
    defines: Vec<Attribute>,
    exprs: Vec<Expr>,
}

impl NewColumns {
    /// A new column for `value`.
    pub fn add(&mut self, name: &str, value: TypedExpr) -> Attribute {
        let column = Attribute::holding(name, &value);
        self.define(column.clone(), value.expr);
        column
    }

    pub fn define(&mut self, column: Attribute, value: Expr) {
        self.defines.push(column);
        self.exprs.push(value);
    }

    /// The column of `input` that `value` is, or else a new one.
    pub(crate) fn column_for(&mut self, name: &str, value: TypedExpr, input: &Plan) -> Attribute {
        match input.attribute(&value.expr) {
            Some(column) if column.declared == value.declared => column.clone(),
            _ => self.add(name, value),
        }
    }

    /// As [`Self::column_for`], to group by. Equal values get equal bits.
    pub(crate) fn key_for(&mut self, name: &str, mut value: TypedExpr, input: &Plan) -> Attribute {
        if tamis_model::convert::needs_canonical(&value.data_type) {
            value.expr = tamis_functions::canonical().call(vec![value.expr]);
        }
        self.column_for(name, value, input)
    }

    /// As [`Self::column_for`], only to sort by. See [`tamis_functions::sortable`].
    pub(crate) fn sort_key_for(
        &mut self,
        mut value: TypedExpr,
        input: &Plan,
    ) -> DataFusionResult<Attribute> {
        if let Some(sortable) = tamis_functions::sortable(&value.data_type) {
            let data_type = sortable.return_type(&[value.data_type])?;
            value = TypedExpr::new(sortable.call(vec![value.expr]), data_type);
        }
        Ok(self.column_for("sort_key", value, input))
    }

    /// `input`, with the new columns after its own.
    pub fn over(self, input: Plan) -> Plan {
        if self.exprs.is_empty() {
            return input;
        }
        Plan::new(Operator::Compute(self.exprs), vec![input], self.defines)
    }

    /// Just the new columns, computed from `input`.
    pub fn only(self, input: Plan) -> Plan {
        let columns = self.defines.clone();
        self.over(input).select(columns)
    }
}

//! Answers what clients ask of `pg_catalog`, in PostgreSQL's own dialect.
//!
//! That is another engine: a stock DataFusion that has our tables' names and columns, none of their
//! rows, and no way to a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{MemTable, MemorySchemaProvider};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::setup_pg_catalog;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use tamis::Parameter;
use tamis::arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use crate::startup::VERSION;

const CATALOG: &str = "tamis";
const MEMORY: usize = 256 << 20;
pub const COLUMNS: &str = "SELECT table_schema, table_name, column_name, data_type, is_nullable
    FROM information_schema.columns ORDER BY 1, 2, ordinal_position";

/// Whether a statement is a question about PostgreSQL itself.
pub fn is_asked(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let outside_strings: String = sql.split('\'').step_by(2).collect::<Vec<_>>().join(" ");
    let words: Vec<_> = (outside_strings.split(|c: char| !c.is_alphanumeric() && c != '_'))
        .filter(|word| !word.is_empty())
        .collect();
    let tables = [
        "pg_type",
        "pg_class",
        "pg_namespace",
        "pg_attribute",
        "pg_database",
        "pg_tables",
        "pg_settings",
    ];
    matches!(words.first(), Some(&("select" | "with")))
        && (words.iter().any(|word| *word == "pg_catalog" || tables.contains(word))
            || matches!(
                words[1..],
                ["version" | "current_schema" | "current_user" | "session_user"]
            ))
}

/// The answer to PostgreSQL's `SHOW name`, for those that drivers ask for.
pub fn setting(name: &str) -> Option<&'static str> {
    Some(match name {
        "server_version" => VERSION,
        "server_encoding" | "client_encoding" => "UTF8",
        "standard_conforming_strings" => "off",
        "transaction isolation level" | "transaction_isolation" => "read committed",
        "datestyle" => "ISO, YMD",
        "max_identifier_length" => "128",
        _ => return None,
    })
}

/// The engine that answers one client's queries of `pg_catalog`.
pub struct PgCatalog {
    engine: SessionContext,
    parser: PostgresCompatibilityParser,
}

fn arrow_type(sql: &str) -> DataType {
    match sql.split(['(', '<']).next().unwrap_or_default() {
        "boolean" => DataType::Boolean,
        "tinyint" | "smallint" => DataType::Int16,
        "int" => DataType::Int32,
        "bigint" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "decimal" => DataType::Decimal128(38, 0),
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" | "datetime" => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => DataType::Utf8,
    }
}

impl PgCatalog {
    pub fn new() -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(MEMORY, 1.0).build_arc()?;
        runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
        let config = SessionConfig::new().with_default_catalog_and_schema(CATALOG, "default");
        let engine = SessionContext::new_with_config_rt(config.with_target_partitions(1), runtime);
        setup_pg_catalog(&engine, CATALOG, EmptyContextProvider).map_err(|error| *error)?;
        Ok(Self { engine, parser: PostgresCompatibilityParser::new() })
    }

    /// `columns` are the rows of [`COLUMNS`]. Each database becomes a schema.
    pub fn refresh(&self, columns: &[Vec<String>], database: &str) -> Result<()> {
        let catalog =
            self.engine.catalog(CATALOG).ok_or_else(|| plan_datafusion_err!("no catalog"))?;
        for name in catalog.schema_names().into_iter().filter(|name| name != "pg_catalog") {
            catalog.deregister_schema(&name, true)?;
        }
        let mut schemas = BTreeMap::from([(database, Arc::new(MemorySchemaProvider::new()))]);
        for table in columns.chunk_by(|a, b| a[..2] == b[..2]) {
            let fields = table
                .iter()
                .map(|column| Field::new(&column[2], arrow_type(&column[3]), column[4] == "YES"));
            let empty =
                MemTable::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), vec![vec![]])?;
            let schema = schemas.entry(&table[0][0]).or_default();
            datafusion::catalog::SchemaProvider::register_table(
                &**schema,
                table[0][1].clone(),
                Arc::new(empty),
            )?;
        }
        for (name, schema) in schemas.into_iter().filter(|(name, _)| *name != "pg_catalog") {
            catalog.register_schema(name, schema)?;
        }
        for (name, value) in
            [("version", format!("PostgreSQL {VERSION}")), ("current_schema", database.into())]
        {
            let constant =
                move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(value.as_str().into()));
            self.engine.register_udf(create_udf(
                name,
                vec![],
                DataType::Utf8,
                Volatility::Stable,
                Arc::new(constant),
            ));
        }
        Ok(())
    }

    pub async fn plan(&self, sql: &str, values: &[Parameter]) -> Result<DataFrame> {
        let parsed =
            self.parser.parse(sql)?.pop().ok_or_else(|| plan_datafusion_err!("it is empty"))?;
        let plan =
            self.engine.state().statement_to_plan(Statement::Statement(parsed.into())).await?;
        let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        only_queries.with_allow_statements(false).verify_plan(&plan)?;
        let mut reads_ours = None;
        plan.apply_with_subqueries(|node| {
            if let datafusion::logical_expr::LogicalPlan::TableScan(scan) = node
                && datafusion::datasource::source_as_provider(&scan.source)?.is::<MemTable>()
                && !scan.table_name.table().starts_with("pg_")
            {
                reads_ours = Some(scan.table_name.to_string());
            }
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        // It would seem to have no rows.
        if let Some(table) = reads_ours {
            return Err(plan_datafusion_err!("one query cannot read both pg_catalog and {table}"));
        }
        let value = |parameter: &Parameter| match parameter.clone() {
            Parameter::Boolean(value) => value.into(),
            Parameter::Int(value) => value.into(),
            Parameter::BigInt(value) => value.into(),
            Parameter::String(value) => value.into(),
            _ => ScalarValue::Null,
        };
        let plan = plan.replace_params_with_values(
            &values.iter().map(value).collect::<Vec<ScalarValue>>().into(),
        )?;
        self.engine.execute_logical_plan(plan).await
    }
}

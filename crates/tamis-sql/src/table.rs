//! Reads CREATE TABLE and ALTER TABLE. sqlparser's own wants the clauses in one order, and has
//! no place for MaxCompute's.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::{Column, ColumnType, Error};

use crate::words::{Parsed, Words, unsupported};
use crate::{Clustering, CreateTable, PartitionColumn, Statement, query};

/// After `CREATE TABLE`.
pub(crate) fn create(parser: &mut Parser) -> Parsed<CreateTable> {
    let mut create = CreateTable {
        if_not_exists: parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]),
        table: parser.table_name()?,
        ..CreateTable::default()
    };
    if parser.parse_keyword(K::LIKE) {
        create.like = Some(parser.table_name()?);
        return Ok(create);
    }
    if parser.peek_token() == Token::LParen {
        create.columns = parser.list(column)?;
    }
    // Each clause is taken once, in any order. A repeat is left over, and so is an error.
    loop {
        if create.comment.is_none() && parser.parse_keyword(K::COMMENT) {
            create.comment = Some(parser.string()?);
        } else if create.partitioned_by.is_empty()
            && parser.parse_keywords(&[K::PARTITIONED, K::BY])
        {
            create.partitioned_by = parser.list(partition_column)?;
        } else if create.clustering.is_none() && parser.parse_keywords(&[K::CLUSTERED, K::BY]) {
            create.clustering = Some(clustering(parser)?);
        } else if create.properties.is_empty() && parser.parse_keyword(K::TBLPROPERTIES) {
            create.properties = parser.list(property)?.into_iter().collect();
        } else if parser.parse_keywords(&[K::STORED, K::AS]) {
            let format = parser.name()?.to_uppercase();
            if format != "PARQUET" {
                return Err(only_parquet(&format!("STORED AS {format}")).into());
            }
        } else if parser.parse_keywords(&[K::ROW, K::FORMAT]) {
            return Err(only_parquet("ROW FORMAT").into());
        } else if parser.parse_keywords(&[K::RANGE, K::CLUSTERED]) {
            return Err(unsupported("RANGE CLUSTERED BY"));
        } else {
            break;
        }
    }
    parser.refuse_any(&["lifecycle", "location", "skewed", "using"], "CREATE TABLE with ")?;
    if parser.parse_keyword(K::AS) {
        create.query = Some(query::prepare(parser.parse_query()?)?);
    }
    Ok(create)
}

fn only_parquet(clause: &str) -> Error {
    Error::unsupported(format!(
        "{clause} is not supported; leave it out, and the table is stored as Parquet"
    ))
}

/// After `ALTER TABLE`.
pub(crate) fn alter(parser: &mut Parser) -> Parsed<Statement> {
    let table = parser.table_name()?;
    let clustering = if parser.parse_keywords(&[K::CLUSTERED, K::BY]) {
        Some(clustering(parser)?)
    } else if parser.parse_keywords(&[K::NOT, K::CLUSTERED]) {
        None
    } else {
        return Err(unsupported("ALTER TABLE, other than with CLUSTERED BY or NOT CLUSTERED,"));
    };
    Ok(Statement::Recluster { table, clustering })
}

fn column(parser: &mut Parser) -> Parsed<Column> {
    let name = parser.name()?;
    Ok(Column { column_type: column_type(parser, &name)?, comment: comment(parser)?, name })
}

fn partition_column(parser: &mut Parser) -> Parsed<PartitionColumn> {
    let name = parser.name()?;
    let has_type = matches!(parser.peek_token().token, Token::Word(_));
    Ok(PartitionColumn {
        column_type: has_type.then(|| column_type(parser, &name)).transpose()?,
        comment: comment(parser)?,
        name,
    })
}

fn column_type(parser: &mut Parser, column: &str) -> Parsed<ColumnType> {
    let prefix = format!("column {column}: ");
    parser.refuse_any(&["array", "map", "struct"], &format!("{prefix}the type "))?;
    let parsed = parser.parse_data_type()?.to_string().parse();
    if parser.parse_keywords(&[K::NOT, K::NULL]) {
        return Err(unsupported(&format!("{prefix}NOT NULL")));
    }
    parser.refuse_any(&["default", "primary", "unique"], &prefix)?;
    Ok(parsed.map_err(|error: Error| error.within(format_args!("column {column}")))?)
}

fn comment(parser: &mut Parser) -> Parsed<Option<String>> {
    parser.parse_keyword(K::COMMENT).then(|| parser.string()).transpose()
}

fn property(parser: &mut Parser) -> Parsed<(String, String)> {
    let key = parser.string()?;
    parser.expect_token(&Token::Eq)?;
    Ok((key, parser.string()?))
}

/// After `CLUSTERED BY`.
fn clustering(parser: &mut Parser) -> Parsed<Clustering> {
    let sort_key =
        |parser: &mut Parser| Ok((parser.name()?, parser.parse_asc_desc() == Some(false)));
    // MaxCompute allows a direction on the cluster key, which then orders the files.
    let mut sorted_by = parser.list(sort_key)?;
    let columns = sorted_by.iter().map(|(name, _)| name.clone()).collect();
    if parser.parse_keywords(&[K::SORTED, K::BY]) {
        sorted_by = parser.list(sort_key)?;
    }
    parser.expect_word("into")?;
    let buckets = parser.parse_literal_uint()?.try_into().unwrap_or(u32::MAX);
    parser.expect_word("buckets")?;
    Ok(Clustering { columns, sorted_by, buckets })
}

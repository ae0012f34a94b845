//! Reads CREATE TABLE and ALTER TABLE. sqlparser's own wants the clauses in one order, and has
//! no place for MaxCompute's.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::{Column, ColumnType, Error};

use crate::format::FormatClauses;
use crate::words::{Parsed, Words, unsupported};
use crate::{Clustering, CreateTable, PartitionColumn, Statement, partitions, query};

/// After `CREATE [EXTERNAL] TABLE`.
pub(crate) fn create(parser: &mut Parser, is_external: bool) -> Parsed<CreateTable> {
    let mut create = CreateTable {
        if_not_exists: parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]),
        table: parser.table_name()?,
        is_external,
        ..CreateTable::default()
    };
    if parser.parse_keyword(K::LIKE) {
        create.like = Some(parser.table_name()?);
        create.location = parser.parse_keyword(K::LOCATION).then(|| parser.string()).transpose()?;
        return Ok(create);
    }
    if parser.peek_token() == Token::LParen {
        create.columns = parser.list(column)?;
    }
    let mut format = FormatClauses::default();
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
            create.properties = parser.properties()?.into_iter().collect();
        } else if create.location.is_none() && parser.parse_keyword(K::LOCATION) {
            create.location = Some(parser.string()?);
        } else if create.location.is_none() && parser.parse_keyword(K::OPTIONS) {
            create.location = parser.list(spark_option)?.into_iter().flatten().next();
        } else if parser.parse_keywords(&[K::RANGE, K::CLUSTERED]) {
            return Err(unsupported("RANGE CLUSTERED BY"));
        } else if !format.take(parser)? {
            break;
        }
    }
    parser.refuse_any(&["lifecycle", "skewed"], "CREATE TABLE with ")?;
    create.is_sparks = format.is_sparks;
    create.format = format.finish(&mut create.properties)?;
    if parser.parse_keyword(K::AS) {
        create.query = Some(query::prepare(parser.parse_query()?)?);
    }
    Ok(create)
}

/// One of Spark's OPTIONS. Gives the location, if it is that.
fn spark_option(parser: &mut Parser) -> Parsed<Option<String>> {
    let key = parser.parse_identifier()?.value.to_lowercase();
    let _ = parser.consume_token(&Token::Eq);
    match (key.as_str(), parser.string()?) {
        ("path", path) => Ok(Some(path)),
        // Spark prints this for every table, and it means nothing to Parquet or ORC.
        ("serialization.format", _) => Ok(None),
        _ => Err(unsupported(&format!("the option {key}"))),
    }
}

/// After `ALTER TABLE`.
pub(crate) fn alter(parser: &mut Parser) -> Parsed<Statement> {
    let table = parser.table_name()?;
    if let Some(change) = partitions::change(parser)? {
        return Ok(Statement::Partitions { table, change });
    } else if parser.word("recover") {
        parser.expect_word("partitions")?;
        return Ok(Statement::Repair { table, only_report: false, add: true, drop: false });
    }
    let clustering = if parser.parse_keywords(&[K::CLUSTERED, K::BY]) {
        Some(clustering(parser)?)
    } else if parser.parse_keywords(&[K::NOT, K::CLUSTERED]) {
        None
    } else {
        return Err(unsupported("ALTER TABLE, other than for clustering or partitions,"));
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
    let parsed = type_text(parser)?.parse();
    if parser.parse_keywords(&[K::NOT, K::NULL]) {
        return Err(unsupported(&format!("{prefix}NOT NULL")));
    }
    parser.refuse_any(&["default", "primary", "unique"], &prefix)?;
    Ok(parsed.map_err(|error: Error| error.within(format_args!("column {column}")))?)
}

/// sqlparser has no `MAP<k,v>`, so a nested type is only gathered here, up to its last `>`.
fn type_text(parser: &mut Parser) -> Parsed<String> {
    if parser.peek_nth_token(1) != Token::Lt {
        return Ok(parser.parse_data_type()?.to_string());
    }
    let (mut text, mut depth) = (parser.next_token().to_string(), 0);
    loop {
        let next = parser.next_token();
        let piece = match &next.token {
            Token::EOF => return Ok(parser.expected(">", next)?),
            Token::Word(word) => format!("{} ", word.value),
            other => other.to_string(),
        };
        depth += piece.matches('<').count() as i64 - piece.matches('>').count() as i64;
        text += &piece;
        if depth <= 0 {
            return Ok(text);
        }
    }
}

fn comment(parser: &mut Parser) -> Parsed<Option<String>> {
    parser.parse_keyword(K::COMMENT).then(|| parser.string()).transpose()
}

/// After `CLUSTERED BY`.
fn clustering(parser: &mut Parser) -> Parsed<Clustering> {
    let sort_key =
        |parser: &mut Parser| Ok((parser.name()?, parser.parse_asc_desc() == Some(false)));
    // MaxCompute allows a direction on the cluster key, which then orders the files.
    let mut sorted_by = parser.list(sort_key)?;
    let columns = sorted_by.iter().map(|(name, _)| name.clone()).collect();
    let mut is_order_given = sorted_by.iter().any(|(_, descending)| *descending);
    if parser.parse_keywords(&[K::SORTED, K::BY]) {
        (sorted_by, is_order_given) = (parser.list(sort_key)?, true);
    }
    parser.expect_word("into")?;
    let buckets = parser.parse_literal_uint()?.try_into().unwrap_or(u32::MAX);
    parser.expect_word("buckets")?;
    Ok(Clustering { columns, sorted_by, is_order_given, buckets })
}

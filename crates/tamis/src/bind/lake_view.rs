//! Refuses the views of a metastore that would mean something else here than in the engine that made them.

use arrow::datatypes::DataType;
use sqlparser::tokenizer::Token;
use tamis_lake::{SPARK_VERSION, SPARK_VIEW_ZONE};
use tamis_model::zone::{NamedZone, Tz};
use tamis_model::{Table, View};

use crate::error::{EngineError, Result};
use crate::logical::Plan;

/// The functions that a view of Spark's may call. Ours follow Hive, and many others differ, as `greatest` and `stddev` do.
const AS_IN_SPARK: &str = "abs array array_contains avg bigint boolean bround ceil ceiling coalesce collect_list concat \
    concat_ws count count_if crc32 date date_add date_format date_sub datediff day dayofmonth dayofweek dense_rank double \
    exp explode filter first_value float floor get_json_object grouping hour if ifnull instr int isnotnull isnull lag \
    last_value lcase lead left length ln locate lower lpad map map_keys map_values max max_by md5 min min_by minute \
    mod month named_struct ntile nullif nvl nvl2 pmod posexplode pow power quarter rank regexp_extract regexp_replace repeat \
    replace reverse right round row_number rpad second sha1 sha2 sign split sqrt stddev_pop stddev_samp string substr \
    substring sum timestamp to_date trim ucase upper var_pop var_samp weekofyear year";
/// It may call these too. They depend on the time zone even where no column is a time.
const OF_THE_CLOCK: [&str; 4] =
    ["current_date", "current_timestamp", "from_unixtime", "unix_timestamp"];

pub(super) fn is_sparks(view: &Table) -> bool {
    view.name.catalog().is_some() && view.properties.contains_key(SPARK_VERSION)
}

/// `plan` is the view's query, as it has been bound in the session's zone.
pub(super) fn check(table: &Table, view: &View, plan: &Plan, zone: Tz) -> Result<()> {
    let refusal = |what: String| {
        EngineError::unsupported(format!(
            "view {} {what}; write its query as a view of Tamis's",
            table.name
        ))
    };
    let is_sparks = is_sparks(table);
    let mut tokens = tamis_sql::tokens(&view.query)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let has_word = |wanted: &str| {
        tokens.iter().any(|token| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)))
    };
    if !is_sparks && has_word("intersect") && ["union", "except", "minus"].into_iter().any(has_word)
    {
        return Err(refusal(
            "has INTERSECT and another set operation, which Hive takes in another order".into(),
        ));
    }
    if is_sparks && has_word("extract") && has_word("second") {
        return Err(refusal("is Spark's, where EXTRACT of a second has a fraction".into()));
    }
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
    let mut needs_zone =
        plan.nodes().flat_map(|node| &node.defines).any(|column| is_time(&column.data_type));
    for (position, token) in tokens.iter().enumerate() {
        let Token::Word(word) = &token.token else { continue };
        let name = word.value.to_lowercase();
        let is_called = tokens.get(position + 1).is_some_and(|next| next.token == Token::LParen);
        if name == "decimal" && word.quote_style.is_none() && !is_called {
            return Err(refusal(
                "has a DECIMAL with no precision, which has no decimals there and 18 here".into(),
            ));
        } else if is_sparks && is_called && ["char", "varchar"].contains(&name.as_str()) {
            return Err(refusal(format!("is Spark's, and has a {name}, which cuts no text there")));
        } else if OF_THE_CLOCK.contains(&name.as_str()) {
            needs_zone = true;
        } else if is_sparks
            && is_called
            && tamis_functions::function_named(&name).is_ok()
            && !AS_IN_SPARK.split(' ').any(|same| same == name)
        {
            return Err(refusal(format!(
                "is Spark's, and calls {name}, which is not known to give the same here"
            )));
        }
    }
    match table.properties.get(SPARK_VIEW_ZONE).filter(|_| needs_zone) {
        Some(own) if NamedZone::try_from(own.clone()).ok() != Some(NamedZone(zone)) => {
            Err(EngineError::invalid(format!(
                "view {} has times, and Spark reads it in the zone in which it was made; run SET spark.sql.session.timeZone={own}",
                table.name
            )))
        }
        _ => Ok(()),
    }
}

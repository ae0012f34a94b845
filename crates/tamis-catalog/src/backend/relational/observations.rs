//! Keeps what queries have found of other writers' files.

use super::connection::Connection;
use super::error::CatalogError;
use super::query;
use super::rows::OBSERVATIONS;
use super::value::values;
use crate::entries::Observation;

/// Nothing says when a directory has gone, so each is forgotten after a year.
const KEPT_SECONDS: i64 = 365 * 86_400;

pub fn read(
    connection: &dyn Connection,
    directories: &[String],
) -> Result<Vec<Observation>, CatalogError> {
    let query = OBSERVATIONS.select("WHERE directory IN ?1", values![directories], |row| {
        Ok(Observation { directory: row.get(0)?, question: row.get(1)?, answer: row.get(2)? })
    });
    match query.all(connection) {
        // The files can be read again, and the row is then replaced.
        Err(CatalogError::Damaged(_)) => Ok(Vec::new()),
        other => other,
    }
}

pub fn write(
    connection: &dyn Connection,
    observations: &[Observation],
) -> Result<(), CatalogError> {
    connection.write(|| {
        let now = query::now(connection).one(connection)? / 1_000_000;
        OBSERVATIONS.delete(connection, "noted_time < ?1", values![now - KEPT_SECONDS])?;
        observations.iter().try_for_each(|Observation { directory, question, answer }| {
            OBSERVATIONS.delete(
                connection,
                "directory = ?1 AND question = ?2",
                values![directory, question],
            )?;
            OBSERVATIONS.insert(connection, values![directory, question, answer, now])
        })
    })
}

//! One client's session, and the statements that are PostgreSQL's and not ours.
//!
//! Drivers send BEGIN unasked, so it is accepted. But each statement commits by itself.

use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use pgwire::api::portal::Format;
use pgwire::api::results::{FieldInfo, QueryResponse, Tag};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::data::DataRow;
use tamis::{ErrorKind, Parameter, Rows, Session, Statement};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::catalog::{self, Catalog};
use super::{failed, fatal, refusal, results};
use crate::log_file::LogFile;
use crate::runner::texts;

pub enum Reply {
    Rows(QueryResponse),
    Done(Tag),
    /// Prepared statements are to be forgotten: this one, or else all.
    Deallocate(Option<String>),
}

/// Where a statement that has ended leaves its log and its warnings.
#[derive(Default)]
pub struct Outbox {
    pub notices: Mutex<Vec<String>>,
    pub job_log: Option<Arc<LogFile>>,
}

impl Outbox {
    fn add(&self, job: &tamis::JobLog) {
        self.notices.lock().extend(job.warnings.iter().cloned());
        self.job_log.iter().for_each(|file| file.append(job));
    }
}

pub struct Connection {
    session: Session,
    catalog: Option<Catalog>,
    has_database: bool,
    /// Between BEGIN and its end: how many statements have changed something.
    pub changes: Option<u64>,
    pub outbox: Arc<Outbox>,
}

/// Rows that may be dropped by async code.
struct Held(Option<Rows>, Arc<Outbox>);

impl Drop for Held {
    fn drop(&mut self) {
        let job = block_in_place(|| self.0.take()?.job());
        job.iter().for_each(|job| self.1.add(job));
    }
}

/// A statement's first words, in lower case.
fn words(statement: &Statement) -> Vec<String> {
    statement.text().split_whitespace().take(5).map(str::to_lowercase).collect()
}

fn catalog_failed(error: impl std::fmt::Display) -> PgWireError {
    refusal(
        "0A000",
        format!("Tamis has only a part of pg_catalog; try information_schema: {error}"),
    )
}

impl Connection {
    pub fn new(session: Session, outbox: Arc<Outbox>) -> Self {
        Self { session, catalog: None, has_database: false, changes: None, outbox }
    }

    /// Clients that are given no database ask for one named as the user.
    pub fn enter(&mut self, database: Option<&String>, user: Option<&String>) -> PgWireResult<()> {
        if let Some(name) = database.filter(|_| !self.has_database) {
            match texts(&mut self.session, &format!("USE `{}`", name.replace(['`', '$'], "_"))) {
                Err(error) if error.kind() == ErrorKind::NotFound && database == user => {}
                used => drop(used.map_err(|error| fatal("3D000", error.to_string()))?),
            }
        }
        self.has_database = true;
        Ok(())
    }

    /// The columns that it would give.
    pub fn describe(
        &mut self,
        statement: &Statement,
        values: Vec<Parameter>,
        format: &Format,
    ) -> PgWireResult<Vec<FieldInfo>> {
        let words = words(statement);
        let statement = ours(statement);
        let fields = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            _ if catalog::is_asked(statement.text()) => {
                self.ask_catalog(&statement, &values, format)?.0
            }
            ["begin" | "start" | "commit" | "end" | "rollback" | "abort" | "deallocate", ..] => {
                Arc::default()
            }
            _ => match self.session.describe(&statement.bind(values)).map_err(failed)? {
                Some(schema) => results::fields(&schema, format)?,
                None => Arc::default(),
            },
        };
        Ok(fields.to_vec())
    }

    /// `values` is `None` in a simple query, where a `?` is only a character.
    pub fn run(
        &mut self,
        statement: &Statement,
        values: Option<Vec<Parameter>>,
        format: &Format,
    ) -> PgWireResult<Reply> {
        let words = words(statement);
        let done = |tag| Ok(Reply::Done(Tag::new(tag)));
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["begin", ..] | ["start", "transaction", ..] => {
                self.changes.get_or_insert(0);
                return done("BEGIN");
            }
            ["commit" | "end"] | ["commit" | "end", "transaction" | "work"] => {
                self.changes = None;
                return done("COMMIT");
            }
            ["rollback" | "abort"] | ["rollback" | "abort", "transaction" | "work"] => {
                return match self.changes.take().unwrap_or(0) {
                    0 => done("ROLLBACK"),
                    count => Err(refusal(
                        "0A000",
                        format!(
                            "nothing was undone: each statement commits by itself, and {count} had made changes"
                        ),
                    )),
                };
            }
            ["deallocate", .., "all"] => return Ok(Reply::Deallocate(None)),
            ["deallocate", .., name] => return Ok(Reply::Deallocate(Some(name.into()))),
            _ => {}
        }
        let statement = ours(statement);
        if catalog::is_asked(statement.text()) {
            let (fields, rows) =
                self.ask_catalog(&statement, &values.unwrap_or_default(), format)?;
            return Ok(Reply::Rows(QueryResponse::new(fields, stream::iter(rows).map(Ok))));
        }
        let bound = values.map_or_else(|| statement.clone(), |values| statement.bind(values));
        let rows = self.session.execute(&bound).map_err(|error| {
            self.session.last_job().iter().for_each(|job| self.outbox.add(job));
            failed(error)
        })?;
        let verb = words.first().map_or("", String::as_str);
        let has_changed = match rows.schema() {
            None => !["set", "use"].contains(&verb),
            Some(_) => {
                ["vacuum", "msck"].contains(&verb)
                    || (verb == "explain" && is_analyzed_write(&words))
            }
        };
        self.changes.iter_mut().for_each(|count| *count += u64::from(has_changed));
        let Some(schema) = rows.schema() else {
            let job = rows.job().unwrap_or_default();
            self.outbox.add(&job);
            return Ok(Reply::Done(match verb {
                "insert" | "from" | "with" => {
                    Tag::new("INSERT").with_oid(0).with_rows(job.rows as usize)
                }
                "update" | "delete" | "merge" | "copy" => {
                    Tag::new(&verb.to_uppercase()).with_rows(job.rows as usize)
                }
                "create" | "alter" | "drop" => {
                    Tag::new(&words[..words.len().min(2)].join(" ").to_uppercase())
                }
                _ => Tag::new(&verb.to_uppercase()),
            }));
        };
        let mut held = Held(Some(rows), Arc::clone(&self.outbox));
        let fields = results::fields(&schema, format)?;
        let row_fields = Arc::clone(&fields);
        let batches = std::iter::from_fn(move || {
            let encoded = block_in_place(|| {
                Some(
                    held.0
                        .as_mut()?
                        .next()?
                        .map_err(failed)
                        .and_then(|batch| results::rows(&batch, &row_fields)),
                )
            });
            if encoded.is_none() {
                drop(Held(held.0.take(), Arc::clone(&held.1)));
            }
            encoded
        });
        let rows = batches.flat_map(|batch| match batch {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(Reply::Rows(QueryResponse::new(fields, stream::iter(rows))))
    }

    fn ask_catalog(
        &mut self,
        statement: &Statement,
        values: &[Parameter],
        format: &Format,
    ) -> PgWireResult<(Arc<Vec<FieldInfo>>, Vec<DataRow>)> {
        let columns = texts(&mut self.session, catalog::COLUMNS).map_err(failed)?;
        let database = texts(&mut self.session, "SELECT current_database()")
            .map_err(failed)?
            .concat()
            .concat();
        let catalog = match &mut self.catalog {
            Some(known) => known,
            absent => absent.insert(Catalog::new().map_err(catalog_failed)?),
        };
        catalog.refresh(&columns, &database).map_err(catalog_failed)?;
        let ask = async {
            let frame = catalog.plan(statement.text(), values).await?;
            datafusion::common::Result::<_>::Ok((
                frame.schema().as_arrow().clone(),
                frame.collect().await?,
            ))
        };
        let (schema, batches) = Handle::current().block_on(ask).map_err(catalog_failed)?;
        let format = results::fitting(format, schema.fields().len())?;
        let fields =
            Arc::new(arrow_pg::datatypes::arrow_schema_to_pg_fields(&schema, format, None)?);
        let rows = batches
            .into_iter()
            .flat_map(|batch| arrow_pg::datatypes::encode_recordbatch(Arc::clone(&fields), batch));
        Ok((Arc::clone(&fields), rows.collect::<PgWireResult<_>>()?))
    }
}

fn is_analyzed_write(words: &[String]) -> bool {
    words.get(1).is_some_and(|word| word == "analyze")
        && words.get(2).is_some_and(|word| word != "select")
}

/// The statement, or a query of ours that answers it if it is PostgreSQL's `SHOW name`.
fn ours(statement: &Statement) -> Statement {
    let words = words(statement);
    let name =
        words.split_first().filter(|(verb, _)| *verb == "show").map(|(_, rest)| rest.join(" "));
    let query =
        name.and_then(|name| Some(format!("SELECT '{}' AS `{name}`", catalog::setting(&name)?)));
    query.and_then(|text| tamis::split(&text).pop()).unwrap_or_else(|| statement.clone())
}

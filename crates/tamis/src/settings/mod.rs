//! What `SET` changes. Each setting is declared once, in the list below.

mod fixed;
mod syntax;

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDateTime, Utc};
use tamis_model::zone::NamedZone;
use tamis_model::{
    Codec, ColumnarCodec, DEFAULT_DATABASE, Format, LEGACY_FORMAT, MAX_PAGE_ROWS, ORC_COMPRESS,
    PAGE_ROWS, PARQUET_COMPRESSION, Table, suggestion,
};
use tamis_storage::{BATCH_ROWS, WriteOptions};

use self::syntax::{
    AlwaysBucketed, Assignment, AutoOrBoolean, AutoOrCount, AutoOrTime, Boolean, Bytes,
    CompressionType, Either, FormatName, HashJoinRule, LatestOrPast, Limit, OnOff, Syntax, Text,
    TimeLimit, Zone,
};
use crate::error::{EngineError, Result};

pub(crate) use self::syntax::PastPoint;

pub(crate) const CLOCK: &str = "tamis.clock";
pub(crate) const STATEMENT_TIMEOUT: &str = "tamis.statement_timeout";
pub(crate) const MAX_DYNAMIC_PARTITIONS: &str = "hive.exec.max.dynamic.partitions";
pub(crate) const MAX_DYNAMIC_PARTITIONS_PER_NODE: &str = "hive.exec.max.dynamic.partitions.pernode";
pub(crate) const MAX_CREATED_FILES: &str = "hive.exec.max.created.files";

/// Makes [`Settings`] and its reading and listing from one line for each setting:
/// `field: type = default, syntax, name [| other name];`.
macro_rules! settings {
    ($($(#[$doc:meta])* $visibility:vis $field:ident: $type:ty = $default:expr, $syntax:expr, $name:tt $(| $alias:literal)*;)*) => {
        /// A session's settings and variables.
        #[derive(Clone, Debug)]
        pub(crate) struct Settings {
            $($(#[$doc])* $visibility $field: $type,)*
            /// As USE left it.
            pub database: String,
            /// Other engines' settings, which only `SET` and `${hiveconf:x}` read back.
            others: BTreeMap<String, String>,
            variables: BTreeMap<String, String>,
            /// What the program that opened the session has set, and RESET goes back to.
            initial: BTreeMap<String, String>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $default,)*
                    database: DEFAULT_DATABASE.into(),
                    others: BTreeMap::new(),
                    variables: BTreeMap::new(),
                    initial: BTreeMap::new(),
                }
            }
        }

        impl Settings {
            /// `key` is as [`current_name`] gives it.
            fn assign(&mut self, key: String, text: &str) -> Result<Option<String>> {
                let assignment = Assignment { key: &key, text };
                match key.as_str() {
                    $($name => {
                        self.$field = $syntax.read(&assignment)?;
                        Ok($syntax.notice(&assignment))
                    })*
                    _ => self.set_other(key, text),
                }
            }

            /// One setting's value, as `SET` shows it.
            pub fn show(&self, key: &str) -> Option<String> {
                match current_name(key).as_str() {
                    $($name => Some($syntax.show(&self.$field)),)*
                    other => self.others.get(other).cloned(),
                }
            }

            /// Each setting's name, and its value as `SET` shows it.
            pub fn all(&self) -> BTreeMap<String, String> {
                let known = [$(($name.to_string(), $syntax.show(&self.$field)),)*];
                known.into_iter().chain(self.others.clone()).collect()
            }
        }

        /// Our name for a setting, given any of its names in any case.
        fn current_name(key: &str) -> String {
            match key.to_lowercase().as_str() {
                $($($alias => $name.into(),)*)*
                other => other.into(),
            }
        }
    };
}

settings! {
    /// False in the plain mode: only the rules that a plan needs in order to run, and no skipping.
    pub optimizer: bool = true, OnOff, "tamis.optimizer";
    pub automatic_filters: bool = true, Boolean, "odps.optimizer.enable.dynamic.filter";
    pub force_filters: bool = false, Boolean, "odps.optimizer.force.dynamic.filter";
    pub prune_partitions: bool = true, Boolean, "odps.optimizer.dynamic.filter.dpp.enable";
    pub hash_joins: bool = true, HashJoinRule, "odps.optimizer.cbo.rule.filter.black";
    pub conditional_map_join: bool = true, Boolean, "odps.optimizer.enable.conditional.mapjoin";
    pub nested_map_join: bool = true, Boolean, "odps.optimizer.enable.nested.conditional.mapjoin";
    allow_full_scan: bool = true, Boolean, "odps.sql.allow.fullscan";
    pub page_rows: Option<usize> = None, AutoOrCount(1..=MAX_PAGE_ROWS), PAGE_ROWS;
    /// The rows in a batch that an operator gives. Tests make it small, to cross batches' ends.
    pub batch_rows: Option<usize> = None, AutoOrCount(1..=BATCH_ROWS), "tamis.batch_rows";
    pub max_exact_keys: Option<usize> = None, AutoOrCount(0..=u32::MAX as usize),
        "tamis.filter.max_exact_keys";
    /// A phase whose scans have fewer bytes of files left stays on the coordinator.
    pub cluster_min_bytes: u64 = 256 << 20, Bytes, "tamis.cluster.min_bytes";
    time_zone: String = "UTC".into(), Zone,
        "odps.sql.timezone" | "hive.local.time.zone" | "spark.sql.session.timezone";
    /// The past that every table is read as of.
    pub as_of: Option<(PastPoint, String)> = None, LatestOrPast, "tamis.as_of";
    pub statement_timeout: Option<Duration> = None, TimeLimit, STATEMENT_TIMEOUT;
    /// Only the server reads it. Everywhere else, quoting is Hive's anyway.
    has_hive_quoting: bool = false, Either(&["hive"], &["auto"]), "tamis.quoting";
    /// A time in that zone that stands for the present.
    clock: Option<NaiveDateTime> = None, AutoOrTime, CLOCK;
    enforce_bucketing: bool = true, AlwaysBucketed, "hive.enforce.bucketing";
    /// These two are looked up only when they are used.
    parquet_codec: String = "auto".into(), Text, PARQUET_COMPRESSION | "spark.sql.parquet.compression.codec";
    orc_codec: String = "auto".into(), Text,
        ORC_COMPRESS | "hive.exec.orc.default.compress" | "spark.sql.orc.compression.codec";
    legacy_format: Option<bool> = None, AutoOrBoolean, LEGACY_FORMAT | "spark.sql.parquet.writelegacyformat";
    pub reads_subdirectories: bool = false, Boolean,
        "mapreduce.input.fileinputformat.input.dir.recursive" | "mapred.input.dir.recursive";
    compress: bool = false, Boolean, "hive.exec.compress.output";
    /// It is looked up only when it is used, since a script may name one and write only Parquet.
    codec: String = Codec::Deflate.class().into(), Text,
        "mapreduce.output.fileoutputformat.compress.codec" | "mapred.output.compression.codec";
    /// For a SequenceFile: NONE, RECORD or BLOCK.
    compression_type: String = "RECORD".into(), CompressionType,
        "mapreduce.output.fileoutputformat.compress.type"
        | "mapred.output.compression.type"
        | "io.seqfile.compression.type";
    default_format: Option<String> = None, FormatName, "hive.default.fileformat";
    default_managed_format: Option<String> = None, FormatName, "hive.default.fileformat.managed";
    pub allows_dynamic_partitions: bool = true, Boolean, "hive.exec.dynamic.partition";
    pub needs_static_partition: bool = false, Either(&["strict"], &["nonstrict", "nostrict", "nonstrick"]),
        "hive.exec.dynamic.partition.mode";
    pub max_dynamic_partitions: Option<u64> = None, Limit, MAX_DYNAMIC_PARTITIONS;
    /// One process writes them all, as far as this limit is concerned.
    pub max_dynamic_partitions_per_node: Option<u64> = None, Limit, MAX_DYNAMIC_PARTITIONS_PER_NODE;
    pub max_created_files: Option<u64> = None, Limit, MAX_CREATED_FILES;
    pub needs_a_partition: bool = false, Boolean, "hive.error.on.empty.partition";
    /// It turns on each of Hive's strict checks.
    is_strict: bool = false, Either(&["strict"], &["nonstrict", "nostrict", "nonstrick"]), "hive.mapred.mode";
    needs_partition_filter: bool = false, Boolean, "hive.strict.checks.no.partition.filter";
    needs_limit: bool = false, Boolean,
        "hive.strict.checks.orderby.no.limit" | "odps.sql.validate.orderby.limit";
    needs_join_keys: bool = false, Boolean, "hive.strict.checks.cartesian.product";
    allows_cartesian: bool = true, Boolean, "odps.sql.allow.cartesian";
    pub groups_by_position: bool = true, Boolean,
        "hive.groupby.position.alias" | "odps.sql.groupby.position.alias" | "spark.sql.groupbyordinal";
    pub orders_by_position: bool = true, Boolean,
        "hive.orderby.position.alias" | "odps.sql.orderby.position.alias" | "spark.sql.orderbyordinal";
    /// Whether a selected name in backticks is a regular expression.
    pub has_regex_columns: bool = false, Either(&["none", "true"], &["column", "false"]),
        "hive.support.quoted.identifiers" | "spark.sql.parser.quotedregexcolumnnames";
    pub substitutes_variables: bool = true, Boolean,
        "hive.variable.substitute" | "spark.sql.variable.substitute";
    pub drops_what_is_missing: bool = true, Boolean, "hive.exec.drop.ignorenonexistent";
}

/// The present, as one statement sees it from start to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub now: DateTime<Utc>,
    /// The session's zone, in which instants are shown.
    pub zone: Tz,
}

impl Settings {
    /// Returns a notice if the setting has no effect.
    pub fn set(&mut self, key: &str, text: &str) -> Result<Option<String>> {
        if let Some(name) = key.strip_prefix("hivevar:") {
            self.define(name, text);
            return Ok(None);
        }
        self.assign(current_name(key.strip_prefix("hiveconf:").unwrap_or(key)), text)
    }

    /// As [`Self::set`], for a value that RESET keeps.
    pub fn set_initial(&mut self, key: &str, text: &str) -> Result<Option<String>> {
        let notice = self.set(key, text)?;
        self.initial.insert(current_name(key), text.into());
        Ok(notice)
    }

    /// Gives these settings, or with none every one, the values that the session began with.
    pub fn reset(&mut self, keys: &[String]) -> Result<()> {
        let mut first = Self::default();
        self.initial.iter().try_for_each(|(key, text)| first.set(key, text).map(drop))?;
        let first = first.all();
        let keys = if keys.is_empty() { self.all().into_keys().collect() } else { keys.to_vec() };
        for key in keys.iter().map(|key| current_name(key)) {
            self.others.remove(&key);
            first.get(&key).map(|text| self.assign(key.clone(), text)).transpose()?;
        }
        Ok(())
    }

    /// Whether `key` is a name of this setting.
    pub fn is_named(key: &str, setting: &str) -> bool {
        current_name(key.strip_prefix("hiveconf:").unwrap_or(key)) == setting
    }

    /// The time limit that the session began with.
    pub fn initial_timeout(&self) -> Option<Duration> {
        TimeLimit
            .read(&Assignment {
                key: STATEMENT_TIMEOUT,
                text: self.initial.get(STATEMENT_TIMEOUT)?,
            })
            .ok()?
    }

    /// That of a table whose definition names none.
    pub fn default_format(&self, is_managed: bool) -> Result<Format> {
        let name = self
            .default_managed_format
            .as_ref()
            .filter(|_| is_managed)
            .or(self.default_format.as_ref());
        Ok(name.map(|name| tamis_sql::format_named(name)).transpose()?.unwrap_or_default())
    }

    /// If a query must choose partitions, the assignment that lifts that.
    pub fn partition_filter_check(&self) -> Option<&'static str> {
        self.strict_check(
            self.needs_partition_filter,
            "hive.strict.checks.no.partition.filter=false",
        )
        .or((!self.allow_full_scan).then_some("odps.sql.allow.fullscan=true"))
    }

    /// If ORDER BY must have a LIMIT, the assignment that lifts that.
    pub fn limit_check(&self) -> Option<&'static str> {
        self.strict_check(self.needs_limit, "hive.strict.checks.orderby.no.limit=false")
    }

    /// If a join must have keys, the assignment that lifts that.
    pub fn join_key_check(&self) -> Option<&'static str> {
        self.strict_check(self.needs_join_keys, "hive.strict.checks.cartesian.product=false")
            .or((!self.allows_cartesian).then_some("odps.sql.allow.cartesian=true"))
    }

    fn strict_check(&self, is_set: bool, remedy: &'static str) -> Option<&'static str> {
        if self.is_strict { Some("hive.mapred.mode=nonstrict") } else { is_set.then_some(remedy) }
    }

    fn set_other(&mut self, key: String, value: &str) -> Result<Option<String>> {
        let near = suggestion(&key, self.all().keys());
        if key.starts_with("tamis.") || key.is_empty() || key.contains(char::is_whitespace) {
            let near = if near.is_empty() { "; SET alone lists them".into() } else { near };
            return Err(EngineError::invalid(format!("there is no setting '{key}'{near}"))
                .coded(tamis_model::sql_state::UNDEFINED_OBJECT));
        }
        if key == tamis_model::RETENTION_DAYS {
            return Ok(Some(format!(
                "SET {key} has no effect; write SETPROJECT, or make it a table's property"
            )));
        }
        // Scripts also use SET for values of their own, which have no dotted name.
        let is_honoured = fixed::check(&Assignment { key: &key, text: value })?;
        let notice =
            (key.contains('.') && !is_honoured).then(|| format!("{key} has no effect in Tamis"));
        self.others.insert(key, value.into());
        Ok(notice)
    }

    /// The present, and the zone in which to show it.
    /// `shared_time` is the catalog's, in microseconds since 1970. It prevails over this machine's.
    pub fn clock(&self, shared_time: Option<i64>) -> Result<Clock> {
        let zone = tamis_functions::zone(&self.time_zone)?;
        let fixed = self.clock.and_then(|time| tamis_functions::universal(zone, time));
        let now = fixed
            .map(|time| time.and_utc())
            .or(shared_time.and_then(chrono::DateTime::from_timestamp_micros));
        Ok(Clock { now: now.unwrap_or_else(Utc::now), zone })
    }

    pub fn variable_names(&self) -> Vec<&str> {
        self.variables.keys().chain(self.others.keys()).map(String::as_str).collect()
    }

    /// How a table's new files are written.
    pub fn write_options(&self, table: &Table) -> Result<WriteOptions> {
        let compresses = match table.format {
            Format::Text(_) => self.compress,
            Format::Sequence(_) => self.compress && self.compression_type != "NONE",
            Format::Parquet | Format::Orc | Format::Avro(_) => false,
        };
        let setting =
            if table.format == Format::Orc { &self.orc_codec } else { &self.parquet_codec };
        let name = table.declared_codec().map_or(setting, |(_, name)| name);
        let columnar_codec = table.codec_property().map(|key| ColumnarCodec::named(key, name));
        Ok(WriteOptions {
            memory: None,
            page_rows: table.page_rows()?.or(self.page_rows),
            columnar_codec: columnar_codec.transpose()?.flatten(),
            // An external table's files are there for Hive to read.
            is_legacy: table
                .is_legacy()?
                .or(self.legacy_format.filter(|_| !table.is_published()))
                .unwrap_or(
                    table.format == Format::Parquet && table.kind.external_location().is_some(),
                ),
            zone: NamedZone(tamis_functions::zone(&self.time_zone)?),
            codec: compresses.then(|| Codec::named(&self.codec)).transpose()?,
            in_blocks: self.compression_type == "BLOCK",
        })
    }

    pub fn define(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    /// The value of `${name}`: a variable, or else a setting, unless a prefix says which.
    pub fn lookup(&self, name: &str) -> Option<String> {
        let variable = |name: &str| self.variables.get(name).cloned();
        let setting = |name: &str| self.show(name);
        match name.split_once(':') {
            Some(("hivevar", name)) => variable(name),
            Some(("hiveconf", name)) => setting(name),
            _ => variable(name).or_else(|| setting(name)),
        }
    }
}

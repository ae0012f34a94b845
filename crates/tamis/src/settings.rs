//! What `SET` changes.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDateTime, Utc};
use tamis_model::{Codec, DEFAULT_DATABASE, Format, MAX_PAGE_ROWS, PAGE_ROWS, Table, suggestion};
use tamis_storage::WriteOptions;

use crate::error::{EngineError, Result};

const AUTOMATIC_FILTERS: &str = "odps.optimizer.enable.dynamic.filter";
const FORCE_FILTERS: &str = "odps.optimizer.force.dynamic.filter";
const PRUNE_PARTITIONS: &str = "odps.optimizer.dynamic.filter.dpp.enable";
const FORBIDDEN_RULES: &str = "odps.optimizer.cbo.rule.filter.black";
const CONDITIONAL_MAP_JOIN: &str = "odps.optimizer.enable.conditional.mapjoin";
const NESTED_MAP_JOIN: &str = "odps.optimizer.enable.nested.conditional.mapjoin";
const ALLOW_FULL_SCAN: &str = "odps.sql.allow.fullscan";
const ENFORCE_BUCKETING: &str = "hive.enforce.bucketing";
const COMPRESS: &str = "hive.exec.compress.output";
const CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
const COMPRESSION_TYPE: &str = "mapreduce.output.fileoutputformat.compress.type";
const TIME_ZONE: &str = "odps.sql.timezone";
const CLOCK: &str = "tamis.clock";
/// Other engines' names for our settings, and Hadoop's earlier ones.
const OTHER_NAMES: [(&str, &str); 5] = [
    ("hive.local.time.zone", TIME_ZONE),
    ("spark.sql.session.timezone", TIME_ZONE),
    ("mapred.output.compression.codec", CODEC),
    ("mapred.output.compression.type", COMPRESSION_TYPE),
    ("io.seqfile.compression.type", COMPRESSION_TYPE),
];
const OPTIMIZER: &str = "tamis.optimizer";
const BATCH_ROWS: &str = "tamis.batch_rows";
const CLUSTER_MIN_BYTES: &str = "tamis.cluster.min_bytes";
const MAX_EXACT_KEYS: &str = "tamis.filter.max_exact_keys";

/// A setting whose value Tamis chooses.
const AUTO: &str = "auto";

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// As USE left it.
    pub database: String,
    time_zone: String,
    /// A time in that zone that stands for the present.
    clock: Option<NaiveDateTime>,
    /// False in the plain mode: only the rules that a plan needs in order to run, and no skipping.
    pub optimizer: bool,
    pub automatic_filters: bool,
    pub force_filters: bool,
    pub prune_partitions: bool,
    pub hash_joins: bool,
    pub conditional_map_join: bool,
    pub nested_map_join: bool,
    pub allow_full_scan: bool,
    pub page_rows: Option<usize>,
    /// The rows in a batch that an operator gives. Tests make it small, to cross batches' ends.
    pub batch_rows: Option<usize>,
    pub max_exact_keys: Option<usize>,
    /// A phase whose scans have fewer bytes of files left stays on the coordinator.
    pub cluster_min_bytes: u64,
    compress: bool,
    /// It is looked up only when it is used, since a script may name one and write only Parquet.
    codec: String,
    /// For a SequenceFile: NONE, RECORD or BLOCK.
    compression_type: String,
    /// Other engines' settings, which only `SET` and `${hiveconf:x}` read back.
    others: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
}

/// The present, as one statement sees it from start to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub now: DateTime<Utc>,
    /// The session's zone, in which instants are shown.
    pub zone: Tz,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            database: DEFAULT_DATABASE.into(),
            time_zone: "UTC".into(),
            clock: None,
            optimizer: true,
            automatic_filters: true,
            force_filters: false,
            prune_partitions: true,
            hash_joins: true,
            conditional_map_join: true,
            nested_map_join: true,
            allow_full_scan: true,
            page_rows: None,
            batch_rows: None,
            max_exact_keys: None,
            cluster_min_bytes: 256 << 20,
            compress: false,
            codec: Codec::Deflate.class().into(),
            compression_type: "RECORD".into(),
            others: BTreeMap::new(),
            variables: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Returns a notice if the setting has no effect.
    pub fn set(&mut self, key: &str, text: &str) -> Result<Option<String>> {
        if let Some(name) = key.strip_prefix("hivevar:") {
            self.define(name, text);
            return Ok(None);
        }
        let key = current_name(key.strip_prefix("hiveconf:").unwrap_or(key));
        let value = text.trim_matches(['\'', '"']).to_lowercase();
        let refuse =
            |wanted: &str| EngineError::invalid(format!("{key} must be {wanted}, not '{text}'"));
        let switch = || value.parse::<bool>().map_err(|_| refuse("true or false"));
        let count = |allowed: std::ops::RangeInclusive<usize>| match value.parse() {
            _ if value == AUTO => Ok(None),
            Ok(count) if allowed.contains(&count) => Ok(Some(count)),
            _ => Err(refuse(&format!(
                "{AUTO} or a number from {} to {}",
                allowed.start(),
                allowed.end()
            ))),
        };
        match key.as_str() {
            OPTIMIZER => match value.as_str() {
                "on" | "true" => self.optimizer = true,
                "off" | "false" => self.optimizer = false,
                _ => return Err(refuse("on or off")),
            },
            AUTOMATIC_FILTERS => self.automatic_filters = switch()?,
            FORCE_FILTERS => self.force_filters = switch()?,
            PRUNE_PARTITIONS => self.prune_partitions = switch()?,
            CONDITIONAL_MAP_JOIN => self.conditional_map_join = switch()?,
            NESTED_MAP_JOIN => self.nested_map_join = switch()?,
            ALLOW_FULL_SCAN => self.allow_full_scan = switch()?,
            PAGE_ROWS => self.page_rows = count(1..=MAX_PAGE_ROWS)?,
            BATCH_ROWS => self.batch_rows = count(1..=tamis_storage::BATCH_ROWS)?,
            MAX_EXACT_KEYS => self.max_exact_keys = count(0..=u32::MAX as usize)?,
            CLUSTER_MIN_BYTES => {
                self.cluster_min_bytes = value.parse().map_err(|_| refuse("a number of bytes"))?;
            }
            TIME_ZONE => {
                let name = text.trim_matches(['\'', '"']);
                self.time_zone = tamis_functions::zone(name).map(|_| name.into())?;
            }
            CLOCK if value == AUTO => self.clock = None,
            CLOCK => {
                self.clock = Some(
                    tamis_model::convert::parse_time(&value.to_uppercase())
                        .ok_or_else(|| refuse("auto or a time such as 2024-08-18 09:00:00"))?,
                )
            }
            COMPRESS => self.compress = switch()?,
            CODEC => self.codec = text.trim_matches(['\'', '"']).into(),
            COMPRESSION_TYPE => match value.as_str() {
                "none" | "record" | "block" => self.compression_type = value.to_uppercase(),
                _ => return Err(refuse("NONE, RECORD or BLOCK")),
            },
            ENFORCE_BUCKETING => {
                return Ok((!switch()?)
                    .then(|| format!("{key} has no effect: writes are always bucketed")));
            }
            FORBIDDEN_RULES => {
                let rules = value.split(',').map(str::trim).filter(|rule| !rule.is_empty());
                let (known, others): (Vec<_>, Vec<_>) = rules.partition(|rule| *rule == "hj");
                self.hash_joins = known.is_empty();
                return Ok(others
                    .first()
                    .map(|rule| format!("{key}: only hj has an effect, not {rule}")));
            }
            _ => return self.set_other(key, text),
        }
        Ok(None)
    }

    fn set_other(&mut self, key: String, value: &str) -> Result<Option<String>> {
        let near = suggestion(&key, self.all().keys());
        if key.starts_with("tamis.") || key.is_empty() || key.contains(char::is_whitespace) {
            let near = if near.is_empty() { "; SET alone lists them".into() } else { near };
            return Err(EngineError::invalid(format!("there is no setting '{key}'{near}")));
        }
        // Scripts also use SET for values of their own, which have no dotted name.
        let notice = key.contains('.').then(|| format!("{key} has no effect in Tamis"));
        self.others.insert(key, value.into());
        Ok(notice)
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        let count = |count: Option<usize>| count.map_or(AUTO.into(), |count| count.to_string());
        let known = [
            (OPTIMIZER, if self.optimizer { "on" } else { "off" }.into()),
            (AUTOMATIC_FILTERS, self.automatic_filters.to_string()),
            (FORCE_FILTERS, self.force_filters.to_string()),
            (PRUNE_PARTITIONS, self.prune_partitions.to_string()),
            (FORBIDDEN_RULES, if self.hash_joins { "" } else { "hj" }.into()),
            (CONDITIONAL_MAP_JOIN, self.conditional_map_join.to_string()),
            (NESTED_MAP_JOIN, self.nested_map_join.to_string()),
            (ALLOW_FULL_SCAN, self.allow_full_scan.to_string()),
            (ENFORCE_BUCKETING, true.to_string()),
            (COMPRESS, self.compress.to_string()),
            (CODEC, self.codec.clone()),
            (COMPRESSION_TYPE, self.compression_type.clone()),
            (TIME_ZONE, self.time_zone.clone()),
            (CLOCK, self.clock.map_or(AUTO.into(), |time| time.to_string())),
            (CLUSTER_MIN_BYTES, self.cluster_min_bytes.to_string()),
            (PAGE_ROWS, count(self.page_rows)),
            (BATCH_ROWS, count(self.batch_rows)),
            (MAX_EXACT_KEYS, count(self.max_exact_keys)),
        ];
        known
            .into_iter()
            .map(|(key, value)| (key.into(), value))
            .chain(self.others.clone())
            .collect()
    }

    /// The present, and the zone in which to show it.
    pub fn clock(&self) -> Result<Clock> {
        let zone = tamis_functions::zone(&self.time_zone)?;
        let fixed = self.clock.and_then(|time| tamis_functions::universal(zone, time));
        Ok(Clock { now: fixed.map_or_else(Utc::now, |time| time.and_utc()), zone })
    }

    pub fn variable_names(&self) -> Vec<&str> {
        self.variables.keys().chain(self.others.keys()).map(String::as_str).collect()
    }

    /// How a table's new files are written.
    pub fn write_options(&self, table: &Table) -> Result<WriteOptions> {
        let compresses = match table.format {
            Format::Text(_) => self.compress,
            Format::Sequence(_) => self.compress && self.compression_type != "NONE",
            Format::Parquet | Format::Orc => false,
        };
        Ok(WriteOptions {
            page_rows: table.page_rows()?.or(self.page_rows),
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
        let setting = |name: &str| self.all().remove(&current_name(name));
        match name.split_once(':') {
            Some(("hivevar", name)) => variable(name),
            Some(("hiveconf", name)) => setting(name),
            _ => variable(name).or_else(|| setting(name)),
        }
    }
}

fn current_name(key: &str) -> String {
    let renamed = OTHER_NAMES.iter().find(|(old, _)| old.eq_ignore_ascii_case(key));
    renamed.map_or_else(|| key.to_lowercase(), |(_, new)| (*new).into())
}

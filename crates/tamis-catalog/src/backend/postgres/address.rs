//! Reads the URL of a warehouse whose catalog is in PostgreSQL. No message repeats it, since it may hold a password.

use std::env;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tamis_model::{Error, ErrorKind, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::Verification;

const DEFAULT_SCHEMA: &str = "tamis";
const DEFAULT_GRACE_SECONDS: u32 = 900;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Either end gives up a connection whose other end has been silent for this long, and probes it this often.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
pub const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Where a catalog is, and how to reach it.
#[derive(Debug)]
pub struct Address {
    /// Its `Debug` hides the password.
    pub config: Config,
    pub verification: Verification,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub authorities: Option<String>,
    pub schema: String,
    /// For how long a lease of this process keeps its files once its connection is lost.
    pub grace_seconds: u32,
    /// The URL, with only what says which warehouse it is.
    pub name: String,
}

pub fn is_url(text: &str) -> bool {
    let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    scheme.is_some_and(|scheme| ["postgresql", "postgres"].contains(&scheme.as_str()))
}

fn malformed(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the warehouse's URL {what}"))
        .with_remedy("write it as postgresql://user@host:port/database")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on_this_machine(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (_, rest) = url.split_once("://").ok_or_else(|| malformed("has no //"))?;
        // Otherwise part of a password would be taken for a host's name, and be shown.
        if rest
            .rsplit_once('@')
            .is_some_and(|(credentials, _)| credentials.contains(['@', '/', '?']))
        {
            return Err(malformed("has an @, a / or a ? out of place").with_remedy(
                "put the password in PGPASSWORD, or write those as %40, %2F and %3F",
            ));
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parameters =
            Vec::from_iter(query.split('&').filter(|parameter| !parameter.is_empty()));
        let mut take = |name: &str| {
            let last = parameters
                .extract_if(.., |parameter| parameter.split('=').next() == Some(name))
                .last()?;
            Some(
                percent_decode_str(last.split_once('=').unwrap_or_default().1)
                    .decode_utf8_lossy()
                    .into_owned(),
            )
        };
        let schema = take("schema").unwrap_or(DEFAULT_SCHEMA.into());
        if !(1..64).contains(&schema.len())
            || !schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err(malformed(
                "has a schema that is not 1 to 63 lower-case letters, digits and underscores",
            )
            .with_remedy("choose another"));
        }
        let grace_seconds =
            take("lease_grace").map_or(Ok(DEFAULT_GRACE_SECONDS), |seconds| seconds.parse());
        let grace_seconds = grace_seconds.map_err(|_| {
            malformed("has a lease_grace that is no count of seconds")
                .with_remedy("write it as lease_grace=900")
        })?;
        let ssl_mode = take("sslmode").or_else(|| variable("PGSSLMODE"));
        let authorities = take("sslrootcert").or_else(|| variable("PGSSLROOTCERT"));

        let parsed = format!("postgresql://{place}?{}", parameters.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| match query.contains("password=") {
            true => malformed("cannot be read").with_remedy("put the password in PGPASSWORD"),
            false => malformed(format_args!(
                "has an {}",
                std::error::Error::source(&error).unwrap_or(&error)
            )),
        })?;
        if config.get_hosts().is_empty() {
            return Err(malformed("names no host"));
        }
        let host_count = config.get_hosts().len();
        if ![0, 1, host_count].contains(&config.get_ports().len())
            || ![0, host_count].contains(&config.get_hostaddrs().len())
        {
            return Err(malformed("does not have one port, or one hostaddr, for each host"));
        }
        let is_near = config.get_hosts().iter().all(is_on_this_machine)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        // As in libpq, to name authorities is to ask that they be checked.
        let unless_named =
            if authorities.is_some() { Verification::Authority } else { Verification::None };
        let (mode, verification) = match ssl_mode.as_deref() {
            Some("disable") => (SslMode::Disable, Verification::None),
            Some("prefer") => (SslMode::Prefer, unless_named),
            None if is_near => (SslMode::Prefer, unless_named),
            Some("require") => (SslMode::Require, unless_named),
            Some("verify-ca") => (SslMode::Require, Verification::Authority),
            Some("verify-full") | None => (SslMode::Require, Verification::AuthorityAndHost),
            Some(_) => {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    "sslmode must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        config.ssl_mode(mode);
        complete(&mut config);
        let name = name_of(&config, &schema);
        Ok(Self {
            config,
            verification,
            authorities: authorities.filter(|file| file != "system"),
            schema,
            grace_seconds,
            name,
        })
    }

    /// The settings for each host alone, in order. The library would wait for ever on one that is silent.
    pub fn each_host(&self) -> impl Iterator<Item = Config> {
        let all = &self.config;
        all.get_hosts().iter().enumerate().map(|(position, host)| {
            let mut one = without_hosts(all);
            match host {
                Host::Tcp(name) => one.host(name),
                Host::Unix(directory) => one.host_path(directory),
            };
            all.get_hostaddrs().get(position).map(|address| one.hostaddr(*address));
            all.get_ports().get(position).or(all.get_ports().first()).map(|port| one.port(*port));
            one
        })
    }
}

/// The library has no way to remove a host.
fn without_hosts(all: &Config) -> Config {
    let mut copy = Config::new();
    copy.ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs())
        .load_balance_hosts(all.get_load_balance_hosts())
        .keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle());
    all.get_user().map(|user| copy.user(user));
    all.get_password().map(|password| copy.password(password));
    all.get_dbname().map(|database| copy.dbname(database));
    all.get_options().map(|options| copy.options(options));
    all.get_application_name().map(|name| copy.application_name(name));
    all.get_connect_timeout().map(|timeout| copy.connect_timeout(*timeout));
    all.get_tcp_user_timeout().map(|timeout| copy.tcp_user_timeout(*timeout));
    all.get_keepalives_interval().map(|interval| copy.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| copy.keepalives_retries(retries));
    copy
}

/// Gives what the URL has left out.
fn complete(config: &mut Config) {
    if config.get_user().is_none_or(str::is_empty) {
        config.user(variable("PGUSER").or(whoami::username().ok()).unwrap_or_default());
    }
    if let Some(password) = variable("PGPASSWORD").filter(|_| config.get_password().is_none()) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("tamis");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE_TIMEOUT);
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_interval(PROBE_INTERVAL);
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(PROBE_INTERVAL);
    }
    // A standby cannot hold a lease.
    if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any
    {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
}

fn name_of(config: &Config, schema: &str) -> String {
    let ports = config.get_ports().iter().cycle().chain(&[5432]).cycle();
    let hosts = config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
        Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
        Host::Tcp(name) => format!("{name}:{port}"),
        Host::Unix(directory) => {
            format!("{}:{port}", directory.to_string_lossy().replace('/', "%2F"))
        }
    });
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    let query = if schema == DEFAULT_SCHEMA { String::new() } else { format!("?schema={schema}") };
    format!("postgresql://{}/{database}{query}", Vec::from_iter(hosts).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_in_no_name_and_no_message() {
        let address =
            Address::parse("postgres://ana:s3cret@db.example:6432/books?schema=eu&lease_grace=5")
                .unwrap();
        assert_eq!(address.name, "postgresql://db.example:6432/books?schema=eu");
        assert!(!format!("{address:?}").contains("s3cret"));
        for url in [
            "postgresql://ana:x@s3cret@db/b",
            "postgresql://ana:x/s3cret@db/b",
            "postgresql://ana:x?s3cret@db/b",
            "postgresql://ana:s3cret@db:port/b",
            "postgresql:ana:s3cret@db",
            "postgresql://db/b?password=x&s3cret=1",
        ] {
            assert!(!Address::parse(url).unwrap_err().to_string().contains("s3cret"), "{url}");
        }
    }

    #[test]
    fn each_host_has_all_the_other_settings() {
        let url = |hosts: &str, addresses: &str| {
            let settings = "options=-x&sslmode=require&sslnegotiation=direct&channel_binding=require&keepalives=0\
                &keepalives_retries=7&target_session_attrs=read-only&load_balance_hosts=random";
            Address::parse(&format!("postgresql://ana:x@{hosts}/b?hostaddr={addresses}&{settings}"))
                .unwrap()
        };
        assert_eq!(
            Vec::from_iter(url("one:1,two:2", "192.0.2.1,192.0.2.2").each_host()),
            [url("one:1", "192.0.2.1").config, url("two:2", "192.0.2.2").config]
        );
    }

    #[test]
    fn another_machine_must_prove_who_it_is_unless_the_url_says_otherwise() {
        let demands = |url: &str| {
            Address::parse(url)
                .map(|address| (address.config.get_ssl_mode(), address.verification))
                .unwrap()
        };
        assert_eq!(
            demands("postgresql://db.example/b"),
            (SslMode::Require, Verification::AuthorityAndHost)
        );
        assert_eq!(
            demands("postgresql://localhost/b?hostaddr=192.0.2.1"),
            (SslMode::Require, Verification::AuthorityAndHost)
        );
        assert_eq!(
            demands("postgresql://db.example/b?sslmode=require"),
            (SslMode::Require, Verification::None)
        );
        assert_eq!(demands("postgresql://127.0.0.1/b"), (SslMode::Prefer, Verification::None));
    }
}

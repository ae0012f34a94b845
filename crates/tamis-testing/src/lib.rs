//! A PostgreSQL server on loopback, for one test process. It is Debian's, or the one whose `initdb` is on the path.

use std::io;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Starts the server, says so, and removes it when its input closes, as that does however the tests end.
const SCRIPT: &str = r#"
    initdb -A trust -U tamis -E UTF8 --locale C --no-sync data >&2 &&
    pg_ctl -D data -l log -o "-h 127.0.0.1 -p $1 -k '' -F -N 300 -c max_locks_per_transaction=256" start >&2 </dev/null &&
    echo ready && read -r _
    pg_ctl -D data -m immediate stop >/dev/null 2>&1
    rm -rf "$PWD""#;

/// The shell that runs [`SCRIPT`], and the server's port.
struct Server {
    _shell: Child,
    port: u16,
}

fn search_path() -> String {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let debian = versions
        .map(|version| version.path().join("bin"))
        .filter(|programs| programs.join("initdb").exists())
        .max();
    format!(
        "{}:{}",
        debian.unwrap_or(PathBuf::from("/usr/bin")).display(),
        std::env::var("PATH").unwrap_or_default()
    )
}

fn start() -> io::Result<Server> {
    let home = tempfile::tempdir()?.keep();
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", SCRIPT, "sh", &port.to_string()])
        .current_dir(&home)
        .env("PATH", search_path());
    // It refuses to run as root.
    if home.metadata()?.uid() == 0 {
        let id = Command::new("id").args(["-u", "postgres"]).output()?.stdout;
        let id = String::from_utf8_lossy(&id).trim().parse().map_err(io::Error::other)?;
        chown(&home, Some(id), None)?;
        shell.uid(id);
    }
    let mut shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    io::Read::read_exact(shell.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, &mut [0])?;
    Ok(Server { _shell: shell, port })
}

/// The URL of a schema that nothing has used. A dead lease there is cleared up at once.
pub fn new_catalog_url() -> String {
    static SERVER: LazyLock<io::Result<Server>> = LazyLock::new(start);
    static SCHEMAS: AtomicUsize = AtomicUsize::new(0);
    let port = SERVER.as_ref().expect("PostgreSQL did not start; tests/run installs it").port;
    format!(
        "postgresql://tamis@127.0.0.1:{port}/postgres?lease_grace=0&schema=test_{}",
        SCHEMAS.fetch_add(1, Relaxed)
    )
}

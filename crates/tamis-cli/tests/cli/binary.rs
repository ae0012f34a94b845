//! Runs the binary in a folder of its own.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// A folder that has this file has its catalog at the URL in it.
pub const CATALOG_URL: &str = "catalog.url";

pub struct Finished {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

/// Runs in `folder`, which also takes its temporary files. It inherits no variable, and so nobody's
/// credentials.
pub fn command(folder: &TempDir, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamis"));
    command.args(flags).current_dir(folder).env_clear();
    command.env("TMPDIR", folder.path()).env("HOME", folder.path());
    if let Ok(url) = std::fs::read_to_string(folder.path().join(CATALOG_URL)) {
        command.env("TAMIS_WAREHOUSE", url);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn start(folder: &TempDir, flags: &[&str]) -> Child {
    command(folder, flags).spawn().unwrap()
}

pub fn finish(child: Child) -> Finished {
    let output = child.wait_with_output().unwrap();
    Finished {
        status: output.status.code().unwrap(),
        out: String::from_utf8_lossy(&output.stdout).into(),
        bytes: output.stdout,
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn piped(folder: &TempDir, flags: &[&str], stdin: &str) -> Finished {
    let mut child = start(folder, flags);
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    finish(child)
}

pub fn tamis(folder: &TempDir, flags: &[&str]) -> Finished {
    piped(folder, flags, "")
}

/// The rows of a script that must succeed.
pub fn rows(folder: &TempDir, script: &str) -> String {
    let done = tamis(folder, &["-e", script]);
    assert_eq!(done.status, 0, "{}\n{script}", done.err);
    done.out
}

/// Every file below `directory`, in order.
pub fn files_in(directory: &Path) -> Vec<std::path::PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

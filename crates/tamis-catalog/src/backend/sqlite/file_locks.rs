//! Keeps SQLite's locks on the catalog, whatever else this process does with its files.
//!
//! SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor
//! of it. Another process may then delete the log under it, and commits are lost. That happens when a
//! program copies the warehouse with a cursor open, and when one thread closes a connection just as
//! another opens one.
//!
//! Linux also has locks that belong to an open file (`F_OFD_SETLK`), and that conflict with POSIX
//! ones. SQLite lets its system calls be replaced, and here they take those locks instead. All of a
//! process's locks on a file go through one descriptor that nothing else has, which is closed with
//! SQLite's last. Other databases in the process are left alone.
//!
//! A child that is forked while a catalog is open inherits SQLite's belief that it has the locks, and
//! would lose its commits. It is refused that catalog.

#![allow(
    unsafe_code,
    reason = "SQLite's system calls can be replaced only through its C interface"
)]

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::{File, Metadata};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rusqlite::ffi;
use tamis_model::{Error, Result};

use super::idle::{self, IdleConnections};

/// The names of the files that SQLite locks.
const LOCKED_NAMES: [&str; 2] = ["catalog.sqlite", "catalog.sqlite-shm"];

/// One of those files, while SQLite has it open.
struct LockedFile {
    /// Its device and inode.
    identity: (u64, u64),
    /// SQLite's descriptors of it.
    descriptors: Vec<c_int>,
    /// What the locks are taken on. `None` in a forked child, since they are its parent's.
    holder: Option<File>,
}

/// The list of every [`LockedFile`], locked.
type LockedFiles = MutexGuard<'static, Vec<LockedFile>>;

fn locked_files() -> LockedFiles {
    static FILES: Mutex<Vec<LockedFile>> = Mutex::new(Vec::new());
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// It must be called before SQLite opens anything, since another thread may be in the calls that it replaces.
pub(super) fn install_once() -> Result<()> {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    let is_installed = IS_INSTALLED.get_or_init(install);
    is_installed
        .then_some(())
        .ok_or_else(|| Error::internal("SQLite's system calls could not be replaced"))
}

/// It must be called before a catalog is opened.
pub(super) fn prepare(catalog: &Path) -> Result<()> {
    install_once()?;
    let wanted = identity(&catalog.metadata().map_err(Error::io("open", catalog))?);
    if locked_files().iter().any(|file| file.identity == wanted && file.holder.is_none()) {
        return Err(Error::unsupported(
            "this process was forked while a statement was open on the warehouse, so it cannot use \
             it; close every cursor before forking, or start the process with spawn",
        ));
    }
    Ok(())
}

/// Says whether it succeeded.
fn install() -> bool {
    let calls = [
        (c"close", close as *const ()),
        (c"fcntl", fcntl as *const ()),
        (c"open", open as *const ()),
    ];
    // SAFETY: a VFS that SQLite finds lives as long as the process. Each function has the arguments
    // with which SQLite calls the one of that name, and SQLite casts it back before it does.
    let replace = |(name, call): (&CStr, *const ())| unsafe {
        let vfs = ffi::sqlite3_vfs_find(c"unix".as_ptr());
        let call = std::mem::transmute::<*const (), ffi::sqlite3_syscall_ptr>(call);
        let set = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall);
        set.is_some_and(|set| set(vfs, name.as_ptr(), call) == ffi::SQLITE_OK)
    };
    // SAFETY: the child's handler only closes descriptors and unlocks a mutex.
    let watches_forks =
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    watches_forks == 0 && calls.into_iter().all(replace)
}

thread_local! {
    /// Held across a fork, so that the child gets the lists whole.
    static FORKING: Cell<Option<(LockedFiles, IdleConnections)>> = const { Cell::new(None) };
}

/// An idle connection would bar the child from its catalog.
extern "C" fn before_fork() {
    let mut idle = idle::all();
    idle.clear();
    FORKING.set(Some((locked_files(), idle)));
}

extern "C" fn in_parent() {
    FORKING.set(None);
}

/// Closes the child's copy of each holder. It would keep a killed parent's locks alive.
extern "C" fn in_child() {
    if let Some((mut files, _idle)) = FORKING.take() {
        files.iter_mut().for_each(|file| file.holder = None);
    }
}

/// Fails as a system call does.
fn fail(code: c_int) -> c_int {
    // SAFETY: the C library gives each thread its own `errno`.
    unsafe { *libc::__errno_location() = code };
    -1
}

/// Notes that SQLite has opened `path` as `opened`.
fn register(path: &Path, opened: &File, is_writable: bool) -> io::Result<()> {
    let identity_opened = identity(&opened.metadata()?);
    let mut files = locked_files();
    if let Some(known) = files.iter_mut().find(|file| file.identity == identity_opened) {
        known.descriptors.push(opened.as_raw_fd());
        return Ok(());
    }
    // Not a duplicate: a child that inherits SQLite's mapping of the file would keep that one open.
    let holder = File::options().read(true).write(is_writable).open(path)?;
    if identity(&holder.metadata()?) != identity_opened {
        return Err(io::Error::from_raw_os_error(libc::ESTALE));
    }
    let descriptors = vec![opened.as_raw_fd()];
    files.push(LockedFile { identity: identity_opened, descriptors, holder: Some(holder) });
    Ok(())
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string.
    let descriptor = unsafe { libc::open(path, flags, mode) };
    // SAFETY: the same string, which outlives this call.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    if descriptor < 0 || !LOCKED_NAMES.iter().any(|name| path.ends_with(name)) {
        return descriptor;
    }
    // SAFETY: it has just been opened, and is closed here only if SQLite is not given it.
    let opened = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    match register(path, &opened, flags & libc::O_ACCMODE != libc::O_RDONLY) {
        Ok(()) => descriptor,
        Err(error) => {
            drop(ManuallyDrop::into_inner(opened));
            fail(error.raw_os_error().unwrap_or(libc::EIO))
        }
    }
}

/// SQLite calls it as a variadic function. On the targets that this module is built for, those get
/// their integer and pointer arguments in the same registers as any other.
unsafe extern "C" fn fcntl(descriptor: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SQLite is built without lock timeouts, so it never waits in `F_SETLKW`.
    if let libc::F_GETLK | libc::F_SETLK = command
        && let Some(file) =
            locked_files().iter().find(|file| file.descriptors.contains(&descriptor))
    {
        let Some(holder) = &file.holder else {
            return fail(libc::EBADF);
        };
        let command = if command == libc::F_GETLK { libc::F_OFD_GETLK } else { libc::F_OFD_SETLK };
        // SAFETY: the argument of those two commands is a `flock` that SQLite lets the call change.
        return unsafe {
            (*argument.cast::<libc::flock>()).l_pid = 0;
            libc::fcntl(holder.as_raw_fd(), command, argument)
        };
    }
    // SAFETY: this is the call that SQLite made.
    unsafe { libc::fcntl(descriptor, command, argument) }
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    locked_files().retain_mut(|file| {
        file.descriptors.retain(|known| *known != descriptor);
        if let ([], Some(holder)) = (&file.descriptors[..], &file.holder) {
            unlock(holder);
        }
        !file.descriptors.is_empty()
    });
    // SAFETY: the descriptor is SQLite's to close.
    unsafe { libc::close(descriptor) }
}

/// Closing would not be enough while a process that is being spawned has a copy of the holder.
fn unlock(holder: &File) {
    let whole_file = libc::flock {
        l_type: libc::F_UNLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the command takes a `flock`.
    unsafe { libc::fcntl(holder.as_raw_fd(), libc::F_OFD_SETLK, &raw const whole_file) };
}

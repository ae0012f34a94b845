//! Keeps SQLite's locks on the catalog when other code in this process opens and closes its files.
//!
//! SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor
//! of it. So a program that copied the warehouse with a cursor open would let another process delete
//! the log under it, and corrupt the catalog.
//!
//! Linux also has locks that belong to an open file (`F_OFD_SETLK`), and that conflict with POSIX
//! ones. SQLite lets three of its system calls be replaced, and here they take those locks instead.
//! SQLite still gets the rules that it expects: all its locks on one file go through one descriptor,
//! and all end when it closes any. Other databases in the process are left alone.

#![allow(
    unsafe_code,
    reason = "SQLite's system calls can be replaced only through its C interface"
)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rusqlite::ffi;
use tamis_model::{Error, Result};

/// The ends of the paths of the files that SQLite locks.
const LOCKED_FILES: [&[u8]; 2] = [b"/catalog.sqlite", b"/catalog.sqlite-shm"];

/// A descriptor that SQLite has open on one of [`LOCKED_FILES`].
#[derive(Clone, Copy)]
struct Descriptor {
    number: c_int,
    /// The file's device and inode.
    file: (u64, u64),
    /// A forked child shares its parent's open files, and must not touch their locks.
    process: u32,
}

/// In order of opening.
fn descriptors() -> MutexGuard<'static, Vec<Descriptor>> {
    static OPEN: Mutex<Vec<Descriptor>> = Mutex::new(Vec::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The descriptor that takes the locks asked of `number`: the oldest of the same file. It changes only
/// at a close, when no lock is left. `None` if the file is no catalog's.
fn lock_holder(open: &[Descriptor], number: c_int) -> Option<c_int> {
    let process = std::process::id();
    let ours = || open.iter().filter(|known| known.process == process);
    let file = ours().find(|known| known.number == number)?.file;
    ours().find(|known| known.file == file).map(|holder| holder.number)
}

/// Replaces the calls, once. It must come before any catalog is opened.
pub(super) fn install() -> Result<()> {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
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
    if *IS_INSTALLED.get_or_init(|| calls.into_iter().all(replace)) {
        Ok(())
    } else {
        Err(Error::internal("SQLite's system calls could not be replaced"))
    }
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string, and `fstat` has filled `status` when it gives 0.
    unsafe {
        let number = libc::open(path, flags, mode);
        let path = CStr::from_ptr(path).to_bytes();
        let mut status = MaybeUninit::<libc::stat>::uninit();
        if number >= 0
            && LOCKED_FILES.iter().any(|end| path.ends_with(end))
            && libc::fstat(number, status.as_mut_ptr()) == 0
        {
            let status = status.assume_init();
            let file = (status.st_dev, status.st_ino);
            descriptors().push(Descriptor { number, file, process: std::process::id() });
        }
        number
    }
}

/// SQLite calls it as a variadic function. On the targets that this module is built for, those get
/// their integer and pointer arguments in the same registers as any other.
unsafe extern "C" fn fcntl(number: c_int, command: c_int, argument: *mut c_void) -> c_int {
    let of_open_file = match command {
        libc::F_GETLK => Some(libc::F_OFD_GETLK),
        libc::F_SETLK => Some(libc::F_OFD_SETLK),
        libc::F_SETLKW => Some(libc::F_OFD_SETLKW),
        _ => None,
    };
    let replaced =
        of_open_file.and_then(|command| Some((lock_holder(&descriptors(), number)?, command)));
    // SAFETY: the argument of those three commands is a `flock` that SQLite lets the call change.
    // The holder stays open, since SQLite closes no descriptor of a file while it is locking it.
    unsafe {
        let Some((holder, command)) = replaced else {
            return libc::fcntl(number, command, argument);
        };
        (*argument.cast::<libc::flock>()).l_pid = 0;
        libc::fcntl(holder, command, argument)
    }
}

unsafe extern "C" fn close(number: c_int) -> c_int {
    let mut open = descriptors();
    if let Some(holder) = lock_holder(&open, number) {
        let whole_file = libc::flock {
            l_type: libc::F_UNLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        // SAFETY: the holder is open while it is listed.
        unsafe { libc::fcntl(holder, libc::F_OFD_SETLK, &raw const whole_file) };
    }
    open.retain(|known| known.number != number);
    drop(open);
    // SAFETY: the descriptor is SQLite's to close.
    unsafe { libc::close(number) }
}

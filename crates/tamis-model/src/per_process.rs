//! A static that has threads of its own. A child that is forked has none of its parent's threads, so it makes another.

use std::sync::{Mutex, PoisonError};

/// One value for each process. It is never dropped, which in a child would wait for its parent's threads.
#[derive(Debug)]
pub struct PerProcess<T: 'static>(Mutex<Option<(u32, &'static T)>>);

impl<T> PerProcess<T> {
    pub const fn empty() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&'static T, E> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match *current {
            Some((process, own)) if process == std::process::id() => Ok(own),
            _ => Ok(current.insert((std::process::id(), Box::leak(Box::new(make()?)))).1),
        }
    }
}

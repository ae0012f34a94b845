//! What a statement tells its user besides its rows.

use parking_lot::Mutex;

/// A statement's warnings, in order and once each.
#[derive(Debug, Default)]
pub(crate) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn add(&self, warning: String) {
        let mut warnings = self.0.lock();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(super) fn to_vec(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

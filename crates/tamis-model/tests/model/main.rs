#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod buckets;
mod key_filters;

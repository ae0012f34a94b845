//! The parser alone: no catalog, and no engine.

mod parameters;
mod scripts;
mod statements;
mod support;

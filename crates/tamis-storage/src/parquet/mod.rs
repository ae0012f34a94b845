//! Parquet files, and the keyed read.
//!
//! `k` scattered keys touch about `1 - exp(-k * page_rows / rows)` of a sorted file's pages, so
//! sorted files get small pages, and the reader works hard to fetch nothing else. In each file:
//!
//! 1. The footer's bounds rule out row groups.
//! 2. In a row group that is left, the key column's page index rules out pages. Indexes are read
//!    for one column of one row group at a time: together they outweigh the pages of a lookup.
//! 3. The key pages that are left are decoded, and their rows tested. In a file that is sorted
//!    by the key, that is a merge with the sorted keys, which for text is done within the page.
//! 4. Of every other column, only the pages that hold a passing row are fetched. Neighbouring
//!    pages share a read, so dense keys turn into long runs by themselves.
//!
//! A read with no filter takes the same path, and skips straight to step 4 with every row.

mod chunk;
mod column;
mod column_encoding;
mod encodings;
mod footer;
mod gather;
mod legacy;
mod pages;
mod prefix;
mod read;
mod search;
mod selection;
mod sink;
mod values;
mod write;

pub(crate) use footer::Footer;
pub(crate) use read::read;
pub(crate) use write::ParquetWriter;

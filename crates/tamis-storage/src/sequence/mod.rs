//! Hadoop's SequenceFile, as Hive uses it: each key is empty, and each value is a row of text.
//!
//! ```text
//! header   SEQ 6, key class, value class, is compressed, is blocked, [codec], metadata, sync
//! record   length of both, length of key, key, value       the value may be compressed
//! block    -1, sync, count, then compressed: key lengths, keys, value lengths, values
//! ```
//!
//! Between records, -1 and the sync may stand at any point. The sync is 16 random bytes, so a
//! thread can find one from any offset. It reads from the first in its part of the file to the
//! first after it.

mod read;
mod write;

pub(crate) use self::read::blocks;
pub(crate) use self::write::SequenceEncoder;

const MAGIC: &[u8] = b"SEQ\x06";
const VALUE_CLASS: &str = "org.apache.hadoop.io.Text";

/// A sync marker: a record length of -1, and then the file's 16 random bytes.
type Marker = [u8; 20];

//! Files on S3. Their paths are URLs, `s3://bucket/key`, and every call here blocks.

mod client;
mod object;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tamis_model::{Error, Result, fail_point};
use twox_hash::XxHash64;

use self::client::{Address, wait};
pub(crate) use self::object::Object;
use crate::FileMeta;

/// Requests that one call keeps in flight.
const AT_ONCE: usize = 16;
const UPLOADS_AT_ONCE: usize = 6;
const PART_BYTES: u64 = 8 << 20;
/// S3's limit.
const MAX_PARTS: u64 = 10_000;

/// The URL as it is stored, if `written` is one for S3. Hadoop's `s3a:` and `s3n:` are the same.
pub fn url(written: &str) -> Result<Option<String>> {
    let Some(rest) =
        ["s3://", "s3a://", "s3n://"].iter().find_map(|scheme| written.strip_prefix(scheme))
    else {
        return Ok(None);
    };
    let bucket = rest.split('/').next().unwrap_or_default();
    if rest.split_once('@').is_some_and(|(user, _)| bucket.contains([':', '@']) && !user.is_empty())
    {
        return Err(Error::invalid(
            "an S3 path cannot hold keys; put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_allowed) {
        return Err(Error::invalid(format!("'{written}' has no bucket's name after s3://")));
    }
    Ok(Some(format!("s3://{}", rest.trim_end_matches('/'))))
}

/// Stands for an object's time of writing. Its ETag tells apart two writes in the same second.
fn stamp(object: &ObjectMeta) -> i64 {
    let of_tag =
        |tag: &String| XxHash64::oneshot(0, tag.trim_matches('"').as_bytes()).cast_signed();
    object.e_tag.as_ref().map_or(object.last_modified.timestamp(), of_tag)
}

fn meta(near: &Address, object: &ObjectMeta) -> FileMeta {
    let path = near.url_of(&object.location);
    FileMeta { modified: Some(stamp(object)), ..FileMeta::plain(path, object.size) }
}

/// Some servers list objects without their ETags.
async fn metas(near: &Address, objects: Vec<ObjectMeta>) -> Result<Vec<FileMeta>> {
    let complete = |object: ObjectMeta| async move {
        Ok(meta(
            near,
            &match object.e_tag {
                Some(_) => object,
                None => near.store.head(&object.location).await.map_err(near.failed("list"))?,
            },
        ))
    };
    stream::iter(objects).map(complete).buffered(AT_ONCE).try_collect().await
}

pub(crate) fn head(url: &Path) -> Result<FileMeta> {
    let at = Address::of(url)?;
    wait(async { Ok(meta(&at, &at.store.head(&at.key).await.map_err(at.failed("open"))?)) })
}

/// The files and the directories in a directory.
pub(crate) fn list(url: &Path) -> Result<(Vec<FileMeta>, Vec<PathBuf>)> {
    let at = Address::of(url)?;
    wait(async {
        let found = at.store.list_with_delimiter(Some(&at.key)).await;
        let mut found = found.map_err(at.failed("list"))?;
        // Consoles and Hadoop stand an empty object in for a directory.
        found.objects.retain(|object| {
            object.location != at.key && !object.location.as_ref().ends_with("_$folder$")
        });
        let directories = found.common_prefixes.iter().map(|key| at.url_of(key)).collect();
        Ok((metas(&at, found.objects).await?, directories))
    })
}

/// Copies each file on this machine to its URL. An object appears whole, or not at all.
pub fn upload(files: &[(PathBuf, String)]) -> Result<()> {
    let each = stream::iter(files).map(|(from, to)| upload_one(from, Path::new(to)));
    wait(each.buffer_unordered(UPLOADS_AT_ONCE).try_collect())
}

async fn upload_one(from: &Path, to: &Path) -> Result<()> {
    fail_point::step("upload a file").map_err(Error::io("write", to))?;
    let at = Address::of(to)?;
    let unreadable = Error::io("read", from);
    let file = File::open(from).map_err(&unreadable)?;
    let failed = at.failed("write");
    let size = file.metadata().map_err(&unreadable)?.len();
    let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
    let part = |start: u64| {
        let mut bytes = vec![0; part_bytes.min(size - start) as usize];
        file.read_exact_at(&mut bytes, start).map(|()| bytes.into()).map_err(&unreadable)
    };
    if size <= part_bytes {
        return at.store.put(&at.key, part(0)?).await.map(drop).map_err(failed);
    }
    let mut upload = at.store.put_multipart(&at.key).await.map_err(&failed)?;
    let sent = async {
        for start in (0..size).step_by(part_bytes as usize) {
            upload.put_part(part(start)?).await.map_err(&failed)?;
        }
        upload.complete().await.map(drop).map_err(&failed)
    };
    let outcome = sent.await;
    if outcome.is_err() {
        // The first failure is the one to report.
        let _ = upload.abort().await;
    }
    outcome
}

/// An object that is already gone counts as removed.
pub fn remove(urls: &[String]) -> Result<()> {
    let each = stream::iter(urls).map(|url| async move {
        let at = Address::of(Path::new(url))?;
        match at.store.delete(&at.key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(at.failed("remove")),
        }
    });
    wait(each.buffer_unordered(AT_ONCE).try_collect())
}

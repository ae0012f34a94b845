//! The stores across a network: S3, those that speak its protocol, and HDFS.

mod aws_profile;
mod client;
mod disk_cache;
mod object;
mod s3;
mod throttling;
mod unfinished;
mod upload;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tamis_model::{ErrorKind, Result, Uri};
use twox_hash::XxHash64;

use self::client::Address;
pub use self::client::{CANCELLED_BY, block_on_requests};
use self::object::Object;
pub use self::upload::PendingUpload;
use self::upload::Upload;
use super::{Access, Listing, NewFile, RangeReader, Store, copy_out, is_hidden, parse_pattern};
use crate::FileMeta;

/// Requests that one call keeps in flight.
const CONCURRENT_REQUESTS: usize = 16;

/// Older Hadoops mark a directory with an empty object beside it, whose name ends so.
const OLD_MARKER: &str = "_$folder$";

/// Stands for an object's time of writing. Its ETag tells apart two writes in the same second.
fn stamp(object: &ObjectMeta) -> i64 {
    let of_tag =
        |tag: &String| XxHash64::oneshot(0, tag.trim_matches('"').as_bytes()).cast_signed();
    object.e_tag.as_ref().map_or(object.last_modified.timestamp(), of_tag)
}

fn file_meta(near: &Address, object: &ObjectMeta) -> FileMeta {
    let path = near.uri_of(&object.location);
    FileMeta { modified: Some(stamp(object)), ..FileMeta::plain(path, object.size) }
}

/// Some servers list objects without their ETags.
async fn file_metas(near: &Address, objects: Vec<ObjectMeta>) -> Result<Vec<FileMeta>> {
    let complete = |object: ObjectMeta| async move {
        Ok(file_meta(
            near,
            &match object.e_tag {
                Some(_) => object,
                None => near.request("list", near.store.head(&object.location)).await?,
            },
        ))
    };
    stream::iter(objects).map(complete).buffered(CONCURRENT_REQUESTS).try_collect().await
}

/// The store of every URL.
pub(super) struct RemoteStore;

/// As [`Store::list`], with hidden names. Also says whether an empty object marks the directory, as S3's consoles and Hadoop do.
fn list_all(directory: &Uri) -> Result<(Listing, bool)> {
    let address = Address::of(directory)?;
    block_on_requests(async {
        let found =
            address.request("list", address.store.list_with_delimiter(Some(&address.key))).await?;
        let mut directories: BTreeSet<_> =
            found.common_prefixes.iter().map(|key| address.uri_of(key)).collect();
        let (mut objects, mut is_marked) = (Vec::new(), false);
        for object in found.objects {
            match object.location.as_ref().strip_suffix(OLD_MARKER) {
                Some(marked) => {
                    directories.extend(Key::parse(marked).map(|key| address.uri_of(&key)))
                }
                None if object.location == address.key => is_marked = true,
                None => objects.push(object),
            }
        }
        directories.remove(directory);
        Ok((
            Listing {
                files: file_metas(&address, objects).await?,
                directories: Vec::from_iter(directories),
            },
            is_marked,
        ))
    })
}

impl Store for RemoteStore {
    fn forget_cached(&self, file: &FileMeta) {
        if let Ok(Some(cache)) = disk_cache::DiskCache::of_process() {
            cache.object(file).forget();
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn head(&self, file: &Uri) -> Result<FileMeta> {
        let address = Address::of(file)?;
        let object = block_on_requests(address.request("open", address.store.head(&address.key)))?;
        Ok(file_meta(&address, &object))
    }

    fn list(&self, directory: &Uri) -> Result<Listing> {
        let (mut listing, _) = list_all(directory)?;
        listing.files.retain(|file| !is_hidden(&file.uri));
        listing.directories.retain(|uri| !is_hidden(uri));
        Ok(listing)
    }

    fn list_names(&self, directory: &Uri) -> Result<Vec<Uri>> {
        let (Listing { files, directories }, _) = list_all(directory)?;
        Ok(files.into_iter().map(|file| file.uri).chain(directories).collect())
    }

    fn list_below(&self, directory: &Uri) -> Result<Vec<(Uri, u64)>> {
        let address = Address::of(directory)?;
        let objects: Vec<_> = match block_on_requests(
            address.request("list", address.store.list(Some(&address.key)).try_collect()),
        ) {
            Err(error) if error.kind == ErrorKind::NotFound && directory.scheme().is_hadoop() => {
                Vec::new()
            }
            listed => listed?,
        };
        Ok(objects
            .iter()
            .filter(|object| object.location != address.key)
            .map(|object| (address.uri_of(&object.location), object.size))
            .collect())
    }

    fn is_directory(&self, uri: &Uri) -> Result<bool> {
        let (listing, is_marked) = list_all(uri)?;
        if is_marked || listing.files.len() + listing.directories.len() > 0 {
            return Ok(true);
        }
        let Some(parent) = uri.parent().filter(|parent| !parent.path().as_os_str().is_empty())
        else {
            return Ok(false);
        };
        // On HDFS a directory may be empty.
        if uri.scheme().is_hadoop() {
            return Ok(list_all(&parent)?.0.directories.contains(uri));
        }
        // Some keys may not ask about what is outside a table's own directory.
        Ok(self.head(&parent.join(&format!("{}{OLD_MARKER}", uri.file_name()))).is_ok())
    }

    /// Lists the directories that the pattern may reach, from the last one that it names in full.
    fn glob(&self, pattern: &Uri) -> Result<Listing> {
        let text = &*pattern.path().to_string_lossy();
        let mut found = Listing::default();
        let first_wildcard = text.find(['*', '?', '[']);
        // A name may hold `[` itself. One that holds `*` is too rare to be worth two more requests of every pattern.
        if !text.contains('*') {
            match self.head(pattern) {
                Ok(file) => return Ok(Listing { files: vec![file], ..found }),
                Err(_) if self.is_directory(pattern)? => {
                    return Ok(Listing { directories: vec![pattern.clone()], ..found });
                }
                Err(error) if first_wildcard.is_none() || error.kind != ErrorKind::NotFound => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        let (compiled, first_wildcard) =
            (parse_pattern(pattern)?, first_wildcard.unwrap_or_default());
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let matches = |uri: &Uri| compiled.matches_path_with(uri.path(), options);
        let depth = |uri: &Uri| uri.path().iter().count();
        let start = &text[..text[..first_wildcard].rfind('/').unwrap_or(first_wildcard)];
        let mut pending = vec![Uri::new(pattern.scheme(), start)];
        while let Some(next) = pending.pop() {
            let Listing { files, directories } = self.list(&next)?.sorted();
            found.files.extend(files.into_iter().filter(|file| matches(&file.uri)));
            found.directories.extend(directories.iter().filter(|uri| matches(uri)).cloned());
            let may_hold_matches = |uri: &Uri| text.contains("**") || depth(uri) < depth(pattern);
            pending.extend(directories.into_iter().rev().filter(may_hold_matches));
        }
        Ok(found)
    }

    fn open(&self, file: &FileMeta) -> Result<Box<dyn RangeReader>> {
        Ok(Box::new(Object::new(file)?))
    }

    fn create(&self, file: &Uri, _: Access) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Upload::new(file)?))
    }

    fn receive(&self, from: &FileMeta, to: &Uri) -> Result<()> {
        let mut upload = Upload::new(to)?;
        copy_out(from, &mut upload, to.io_error("write"))?;
        upload.finish().map_err(to.io_error("write"))?.wait()
    }

    fn write_whole(&self, file: &Uri, bytes: &[u8]) -> Result<()> {
        let address = Address::of(file)?;
        block_on_requests(
            address.request("write", address.store.put(&address.key, bytes.to_vec().into())),
        )
        .map(drop)
    }

    fn abort_uploads(&self, directory: &Uri, is_abandoned: &dyn Fn(&Uri) -> bool) -> Result<()> {
        let address = Address::of(directory)?;
        let Some(bucket) = &address.bucket else {
            return Ok(());
        };
        let uploads =
            block_on_requests(address.request("list", bucket.uploads_below(&address.key)))?;
        for (key, id) in uploads.iter().filter(|(key, _)| is_abandoned(&address.uri_of(key))) {
            match block_on_requests(
                address.request("remove an unfinished upload in", bucket.abort(key, id)),
            ) {
                Err(error) if error.kind == ErrorKind::NotFound => {}
                aborted => aborted?,
            }
        }
        Ok(())
    }

    fn copy(&self, from: &Uri, to: &Uri) -> Result<()> {
        let (source, target) = (Address::of(from)?, Address::of(to)?);
        block_on_requests(target.request("write", target.store.copy(&source.key, &target.key)))
    }

    fn rename(&self, from: &Uri, to: &Uri) -> Result<()> {
        let (source, target) = (Address::of(from)?, Address::of(to)?);
        block_on_requests(target.request("write", target.store.rename(&source.key, &target.key)))
    }

    fn remove(&self, files: &[Uri]) -> Result<()> {
        let removals = stream::iter(files).map(|file| async move {
            let address = Address::of(file)?;
            match address.request("remove", address.store.delete(&address.key)).await {
                Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
                removed => removed,
            }
        });
        block_on_requests(removals.buffer_unordered(CONCURRENT_REQUESTS).try_collect())
    }
}

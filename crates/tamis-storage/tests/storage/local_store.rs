//! The store for this machine's disks.

use std::sync::atomic::Ordering::Relaxed;

use tamis_model::{Scheme, Uri};
use tamis_storage::{ReadMetrics, store};

use crate::Outcome;

#[test]
fn a_listing_leaves_out_what_hive_hides() -> Outcome {
    let directory = tempfile::tempdir()?;
    for name in ["b.csv", "a.csv", "a.json", "_SUCCESS", ".a.csv.crc"] {
        std::fs::write(directory.path().join(name), "")?;
    }
    std::fs::create_dir(directory.path().join("day=1"))?;
    let root = Uri::new(Scheme::File, directory.path());
    let store = store::of(&root);
    let names = |listing: &store::Listing| {
        Vec::from_iter(listing.files.iter().map(|file| file.uri.file_name().to_string()))
    };

    let listing = store.list(&root)?.sorted();
    assert_eq!(names(&listing), ["a.csv", "a.json", "b.csv"]);
    assert_eq!(listing.directories, [root.join("day=1")]);
    assert_eq!(names(&store.glob(&root.join("*.csv"))?.sorted()), ["a.csv", "b.csv"]);
    assert!(store.list(&root.join("absent"))?.files.is_empty());
    Ok(())
}

#[test]
fn a_file_is_copied_read_and_removed() -> Outcome {
    let directory = tempfile::tempdir()?;
    let root = Uri::new(Scheme::File, directory.path());
    let [draft, name] = ["draft", "final"].map(|name| root.join(name));
    std::fs::write(draft.path(), "0123456789")?;
    store::copy_all(&[(store::of(&draft).head(&draft)?, name.clone())])?;

    let store = store::of(&root);
    let meta = store.head(&name)?;
    let metrics = ReadMetrics::default();
    let mut bytes = [0; 3];
    store.open(&meta)?.read_at(&mut bytes, 4, &metrics)?;
    assert_eq!((&bytes, metrics.bytes.load(Relaxed)), (b"456", 3));

    std::fs::write(name.path(), "changed")?;
    assert!(store.open(&meta).is_err());
    store.remove(&[name.clone(), name.clone()])?;
    assert!(store.head(&name).is_err());
    Ok(())
}

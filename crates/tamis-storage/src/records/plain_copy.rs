//! Makes plain text on this machine, in UTF-8, of a file that is not so already.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;

use encoding_rs::UTF_8;
use tamis_model::{Codec, Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};
use zip::ZipArchive;

use super::options::ZIP;
use super::{FileFormat, FileOptions, workbook};
use crate::file::OpenFile;
use crate::{FileMeta, codec, store};

/// A file that can be read by its offsets.
pub(super) struct PlainFile {
    pub meta: FileMeta,
    /// The copy that `meta` names, if one was needed.
    pub copy: Option<TempPath>,
    /// The file itself, unless the copy has other bytes.
    pub original: Option<FileMeta>,
    /// With this file's own format.
    pub options: FileOptions,
}

fn copied(mut bytes: impl Read) -> io::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut bytes, &mut copy)?;
    copy.rewind().map(|()| copy)
}

pub(super) fn open(meta: FileMeta, options: &FileOptions) -> Result<PlainFile> {
    let named = |error: Error| error.within(&meta.shown);
    let failed = |cause: io::Error| match Error::find_in(&cause) {
        Some(ours) => ours.clone(),
        None => {
            Error::wrap(ErrorKind::Invalid, format_args!("cannot unpack {}", meta.shown), cause)
        }
    };
    let mut name = meta.uri.file_name().to_lowercase();
    let is_archive = name.ends_with(ZIP);
    if options.member.is_some() && !is_archive {
        return Err(named(Error::invalid(
            "leave out the option member: it is only for a zip file",
        )));
    }
    let mut bytes: Box<dyn Read + Send> =
        Box::new(Arc::new(OpenFile::open(&meta, &Arc::default())?).stream(0..meta.bytes));
    if is_archive {
        let archive = copied(bytes).map_err(failed)?;
        let (member_name, member) = unzip(archive.as_file(), options).map_err(named)?;
        (name, bytes) = (member_name, Box::new(member));
    }
    let options = options.for_file(&name).map_err(named)?;
    let codec = Codec::of_file(&name);
    if let Some(codec) = codec {
        bytes = codec::decompress(codec, BufReader::new(bytes)).map_err(failed)?;
    }
    let is_plain = options.format != FileFormat::Workbook
        && options.encoding == UTF_8
        && !is_archive
        && codec.is_none();
    let original = is_plain.then(|| meta.clone());
    let copy = if options.format == FileFormat::Workbook {
        workbook::to_csv(copied(bytes).map_err(failed)?.as_file(), &options).map_err(named)?
    } else if options.encoding != UTF_8 {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        copied(decoder.encoding(Some(options.encoding)).bom_override(true).build(bytes))
            .map_err(failed)?
    } else if !is_plain || store::of(&meta.uri).is_remote() {
        copied(bytes).map_err(failed)?
    } else {
        return Ok(PlainFile { meta, copy: None, original, options });
    };
    let size = copy.as_file().metadata().map_err(failed)?.len();
    let meta = FileMeta { shown: meta.shown, ..FileMeta::plain(copy.path().into(), size) };
    Ok(PlainFile { meta, copy: Some(copy.into_temp_path()), original, options })
}

/// The name and the bytes of an archive's one file, or of the one that the options name.
fn unzip(archive: &File, options: &FileOptions) -> Result<(String, NamedTempFile)> {
    let failed =
        |cause: zip::result::ZipError| Error::wrap(ErrorKind::Invalid, "cannot unzip it", cause);
    let mut archive = ZipArchive::new(archive).map_err(failed)?;
    let mut members = Vec::new();
    for number in 0..archive.len() {
        let member = archive.by_index_raw(number).map_err(failed)?;
        // A name that is not UTF-8 is in the encoding of the machine that made it, as the text is.
        let raw = member.name_raw();
        let name = str::from_utf8(raw).map_or_else(|_| options.encoding.decode(raw).0, Into::into);
        let is_hidden = name.split('/').any(|part| part.starts_with('.') || part == "__MACOSX");
        members.extend((!member.is_dir() && !is_hidden).then(|| (number, name.into_owned())));
    }
    let is_wanted = |(_, name): &&(usize, String)| {
        options.member.as_ref().is_none_or(|wanted| {
            wanted == name || glob::Pattern::new(wanted).is_ok_and(|pattern| pattern.matches(name))
        })
    };
    let [(number, name)] = members.iter().filter(is_wanted).collect::<Vec<_>>()[..] else {
        let names: Vec<_> = members.iter().take(20).map(|(_, name)| name.as_str()).collect();
        return Err(Error::invalid(match names[..] {
            [] => "it holds no file".into(),
            _ => format!("it holds {}; name one with (member => '...')", names.join(", ")),
        }));
    };
    let bytes = copied(archive.by_index(*number).map_err(failed)?);
    Ok((name.to_lowercase(), bytes.map_err(|cause| failed(cause.into()))?))
}

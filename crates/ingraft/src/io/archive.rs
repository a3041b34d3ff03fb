//! The bytes of a file that may be gzipped or zipped, and the members of zip archives.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

use super::inflate::{check_size, inflate_stream};
use super::{Parsed, require};
use crate::graph::limits;

pub(super) trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

/// A zip archive whose members are checked against the size limits before they are inflated.
pub(super) struct Archive(ZipArchive<Box<dyn Seekable>>);

impl Archive {
    pub fn new(source: impl Seekable + 'static) -> Parsed<Self> {
        let archive = ZipArchive::new(Box::new(source) as Box<dyn Seekable>);
        Ok(Self(archive.map_err(|_| "is not a complete zip archive; save or download it again")?))
    }

    /// The archive at `path` itself, without unpacking any outer compression.
    pub fn open_file(path: &Path) -> Parsed<Self> {
        Self::new(BufReader::new(File::open(path)?))
    }

    /// The archive that is the content of `path`, which may be compressed once more.
    pub fn open_content(path: &Path) -> Parsed<Self> {
        match is_compressed(path) {
            true => Self::new(Cursor::new(read_bytes(path)?)),
            false => Self::open_file(path),
        }
    }

    /// The names of its files, without directories and macOS's metadata.
    pub fn list_members(&self) -> Vec<String> {
        let is_metadata = |part: &str| part == "__MACOSX" || part == ".DS_Store";
        let names = self.0.file_names().flatten();
        let files = names.filter(|name| !name.ends_with('/') && !name.split('/').any(is_metadata));
        files.map(String::from).collect()
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.0.index_for_name(name).is_some()
    }

    /// At most `max_length` bytes from the start of a member.
    pub fn read_prefix(&mut self, name: &str, max_length: u64) -> Parsed<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.by_name(name)?.take(max_length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn read_member(&mut self, name: &str) -> Parsed<Vec<u8>> {
        let member = self.0.by_name(name)?;
        let (compressed_size, size) = (member.compressed_size(), member.size());
        drop(member);
        check_size(compressed_size as usize, size)?;
        // Requesting one more byte reaches the end of the stream, where the checksum is verified.
        self.read_prefix(name, size + 1)
    }

    /// Fails if all members together inflate beyond the limit for `archive_size` bytes.
    pub fn check_total_size(&mut self, archive_size: usize) -> Parsed<()> {
        let mut total: u64 = 0;
        for index in 0..self.0.len() {
            total = total.saturating_add(self.0.by_index_raw(index)?.size());
        }
        check_size(archive_size, total)
    }

    /// Extracts every file below `directory`.
    fn extract_files(&mut self, directory: &Path) -> Parsed<()> {
        for name in self.list_members() {
            let member = self.0.by_name(&name)?;
            let relative = member.enclosed_name().ok_or(format!("has an unsafe path {name:?}"))?;
            let (path, size) = (directory.join(relative), member.size());
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            io::copy(&mut member.take(size + 1), &mut File::create_new(path)?)?;
        }
        Ok(())
    }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(suffix))
}

fn is_compressed(path: &Path) -> bool {
    has_suffix(path, "gz") || has_suffix(path, "zip")
}

/// The content of a file, which may be gzipped or the only member of a `.zip`.
pub(super) fn read_bytes(path: &Path) -> Parsed<Vec<u8>> {
    if has_suffix(path, "zip") {
        let mut archive = Archive::open_file(path)?;
        let names = archive.list_members();
        require!(names.len() == 1, "holds {} files, expected 1; unzip it", names.len());
        return archive.read_member(&names[0]);
    }
    require!(path.metadata()?.len() <= limits::ARRAY_BYTES as u64, "exceeds the limit of 8 GiB");
    let bytes = fs::read(path)?;
    match bytes.starts_with(&[0x1f, 0x8b]) {
        true => inflate_stream(bytes.len(), || MultiGzDecoder::new(&bytes[..])),
        false => Ok(bytes),
    }
}

/// Extracts the archive at `path` below `directory`, and returns its single top-level file or
/// directory if it has one, or else `directory`.
pub(super) fn extract_archive(path: &Path, directory: &Path) -> Parsed<PathBuf> {
    let mut archive = Archive::open_file(path)?;
    archive.check_total_size(path.metadata()?.len() as usize)?;
    archive.extract_files(directory)?;
    let entries = directory.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    Ok(if let [only] = &entries[..] { only.path() } else { directory.to_owned() })
}

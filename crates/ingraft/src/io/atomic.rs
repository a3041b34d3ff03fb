//! Atomic writes: a file appears complete or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::DirectoryLock;
use crate::Result;
use crate::error::InFile;

/// Files in a temporary directory, which a commit moves to the target directory. Dropping it
/// without a commit deletes them.
pub(crate) struct Staging {
    temporary: TempDir,
    directory: PathBuf,
    files: Vec<PathBuf>,
}

fn write_synced(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut writer = BufWriter::new(File::create(path)?);
    write(&mut writer)?;
    writer.into_inner()?.sync_all()
}

fn move_path(source: &Path, target: &Path) -> io::Result<()> {
    let target: PathBuf = target.components().collect();
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(source, &target)
}

impl Staging {
    pub fn new(directory: &Path) -> Result<Self> {
        let directory = std::path::absolute(Path::new(".").join(directory)).in_file(directory)?;
        // A rename only works within one file system.
        let parent = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
        let temporary = tempfile::Builder::new().prefix(".ingraft-").tempdir_in(parent);
        let temporary = temporary.map_err(|error| {
            format!("cannot be written to ({}); choose another --out", error.kind())
        });
        Ok(Self { temporary: temporary.in_file(&directory)?, directory, files: Vec::new() })
    }

    fn get_staged_path(&self, file: &Path) -> PathBuf {
        self.temporary.path().join("new").join(file)
    }

    /// Writes `file`, a path relative to the target directory.
    pub fn write_file(
        &mut self,
        file: &Path,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        write_synced(&self.get_staged_path(file), write).in_file(&self.directory.join(file))?;
        self.files.push(file.to_owned());
        Ok(())
    }

    /// Commits, unless that would replace a file that has other content.
    pub fn commit_new(&self) -> Result<()> {
        self.commit_checked(|| {
            self.files.iter().try_for_each(|file| {
                let path = self.directory.join(file);
                let read_bytes = |path: &Path| fs::read(path).in_file(path);
                if path.symlink_metadata().is_ok()
                    && read_bytes(&path)? != read_bytes(&self.get_staged_path(file))?
                {
                    return Err("exists already, with other content; choose another --out")
                        .in_file(&path);
                }
                Ok(())
            })
        })
    }

    /// Moves the files to the target directory. A new directory appears in one rename. An existing
    /// one is locked, must pass `check_directory`, and receives the files in the order written.
    pub fn commit_checked(&self, check_directory: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.directory.exists() {
            let result = move_path(&self.get_staged_path("".as_ref()), &self.directory);
            // The rename fails if another process has created the directory since the test.
            if result.is_ok() || !self.directory.exists() {
                return result.in_file(&self.directory);
            }
        }
        let _lock = DirectoryLock::lock_for_writing(&self.directory)?;
        check_directory()?;
        self.files.iter().try_for_each(|file| {
            let target = self.directory.join(file);
            move_path(&self.get_staged_path(file), &target).in_file(&target)
        })
    }
}

/// Replaces one file that only this process writes. A killed process leaves a `.part` file, which
/// the next attempt reuses.
pub(crate) fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let partial_path = path.with_added_extension("part");
    let result = write_synced(&partial_path, write).and_then(|()| fs::rename(&partial_path, path));
    result.inspect_err(|_| drop(fs::remove_file(&partial_path))).in_file(path)
}

/// Writes one file, unless `path` exists with other content.
pub(crate) fn write_new(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let (directory, name) =
        path.parent().zip(path.file_name()).ok_or("is not a file name").in_file(path)?;
    let mut staging = Staging::new(directory)?;
    staging.write_file(name.as_ref(), write)?;
    staging.commit_new()
}

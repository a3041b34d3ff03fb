//! Advisory locks that serialise the processes that write to one directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::Result;
use crate::error::InFile;

/// Held exclusively from the check of a directory's content to the end of the write.
const WRITE_LOCK: &str = ".ingraft-write.lock";
/// Held in shared mode by every process that runs a directory's grid.
const USAGE_LOCK: &str = ".ingraft-grid.lock";

/// A lock on a file in a directory. The last holder deletes the file, and the operating system
/// releases the lock of a killed process.
#[derive(Debug)]
pub(crate) struct DirectoryLock {
    handle: Handle,
    path: PathBuf,
}

impl DirectoryLock {
    /// Blocks until no other process writes to `directory`.
    pub fn lock_for_writing(directory: &Path) -> Result<Self> {
        Self::acquire_lock(directory.join(WRITE_LOCK), File::lock).in_file(directory)
    }

    /// Registers this process as a user of `directory`. Call it with the write lock held.
    pub fn register_user(directory: &Path) -> Result<Self> {
        Self::acquire_lock(directory.join(USAGE_LOCK), File::lock_shared).in_file(directory)
    }

    /// Whether `directory` has a registered user. Call it with the write lock held.
    pub fn has_users(directory: &Path) -> bool {
        let file = File::options().write(true).open(directory.join(USAGE_LOCK));
        file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    fn acquire_lock(path: PathBuf, lock_file: fn(&File) -> io::Result<()>) -> io::Result<Self> {
        loop {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            // Some cluster file systems have no locks, and must remain usable.
            if let Err(error) = lock_file(&file)
                && error.kind() != io::ErrorKind::Unsupported
            {
                return Err(error);
            }
            let lock = Self { handle: Handle::from_file(file)?, path: path.clone() };
            // The previous holder may have deleted the file while this process waited.
            if lock.is_linked() {
                return Ok(lock);
            }
        }
    }

    fn is_linked(&self) -> bool {
        Handle::from_path(&self.path).is_ok_and(|current| current == self.handle)
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        let file = self.handle.as_file();
        let is_shared =
            file.unlock().is_ok() && matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if !is_shared && self.is_linked() {
            // A leftover lock file is harmless: the next holder reuses it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

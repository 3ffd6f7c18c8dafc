//! Reading and writing, with errors that name the file.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decoding::TextReader;
use super::text::natural_order;
use crate::{Error, Result};

const LONGEST_TEXT: u64 = 1 << 24;
pub const OR_NAME_IT: &str = ", or name its encoding in `data.encoding`, as in windows-1252";
const PARTIAL: &str = ".fedken-part";

pub fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| Error::io("read", path, &error))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::io("read", path, &error))
}

pub fn size(path: &Path) -> Result<u64> {
    Ok(path.metadata().map_err(|error| Error::io("read", path, &error))?.len())
}

/// Reads a small text file, such as settings or a list of names.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_as(path, None, LONGEST_TEXT)
}

/// Reads a whole file as a [`TextReader`] does.
pub fn read_text_as(path: &Path, encoding: Option<&str>, most_bytes: u64) -> Result<String> {
    check_size(path, most_bytes)?;
    let (mut text, remedy) = (String::new(), if most_bytes > LONGEST_TEXT { OR_NAME_IT } else { "" });
    let filled = TextReader::new(open(path)?, encoding, most_bytes, remedy).fill(&mut text, usize::MAX);
    filled.map(|_| text).map_err(|error| error.within(path.display()))
}

pub fn check_size(path: &Path, most_bytes: u64) -> Result<()> {
    match size(path)? > most_bytes {
        true => Err(Error::in_file(path, format!("is over the limit of {most_bytes} bytes"))),
        false => Ok(()),
    }
}

/// A file's first bytes, or none if it cannot be read.
pub fn start(path: &Path, count: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(count).read_to_end(&mut bytes));
    }
    bytes
}

/// Where downloaded weights, computed features and images that do not fit in memory are kept.
pub fn cache_folder() -> PathBuf {
    let chosen = std::env::var_os("FEDKEN_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache").join("fedken"))
}

/// The folder that `dataset:NAME` stands for, in `$FEDKEN_DATA` or in `~/.cache/fedken-data`.
pub fn fetched_folder(name: &str) -> PathBuf {
    let chosen = std::env::var_os("FEDKEN_DATA").filter(|root| !root.is_empty()).map(PathBuf::from);
    chosen.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache").join("fedken-data")).join(name)
}

/// An unnamed file, which disappears however the process ends. It is in the cache folder, since the system's folder for
/// temporary files is often in memory.
pub fn scratch_file() -> std::io::Result<File> {
    fs::create_dir_all(cache_folder()).and_then(|()| tempfile::tempfile_in(cache_folder()))
}

pub fn scratch_failed(what: &str, key: &str, error: &std::io::Error) -> Error {
    Error::system(format!(
        "cannot keep {what} on disk, in {} ({error}); free some space there, set FEDKEN_CACHE to another folder, or raise `{key}`",
        cache_folder().display()
    ))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read(path)?).map_err(|error| Error::in_file(path, format!("is damaged ({error})")))
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| Error::io("create the folder", path, &error))
}

/// Creates a folder, and locks out other processes until the returned file is dropped.
pub fn lock(folder: &Path, wait: bool) -> Result<File> {
    create_folder(folder)?;
    let path = folder.join(".lock");
    let file = owner_only().open(&path).map_err(|error| Error::io("write", &path, &error))?;
    match if wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() } {
        Err(TryLockError::WouldBlock) => {
            Err(Error::in_file(folder, "is in use by another fedken; wait for it, or give another folder"))
        }
        // Some network file systems have no locks, which should not prevent a run.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

/// Removes what a killed [`write`] left in a folder that the caller has locked.
pub fn remove_partial(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if name(&path).starts_with('.') && name(&path).ends_with(PARTIAL) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Nearly all that fedken writes holds something of a site's data, so a new file is for its owner alone.
pub fn owner_only() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true);
    options
}

/// Adds a line to a log.
pub fn append(path: &Path, line: &str) -> Result<()> {
    let written =
        owner_only().append(true).open(path).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    written.map_err(|error| Error::io("write", path, &error))
}

/// Replaces a file atomically, and creates its parent folders.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(&mut owner_only(), path, bytes)
}

/// [`write`] with default permissions, for a cache of public files that other accounts may share.
pub fn write_public(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(File::options().create(true).write(true), path, bytes)
}

fn write_with(options: &mut OpenOptions, path: &Path, bytes: &[u8]) -> Result<()> {
    create_folder(path.parent().unwrap_or(Path::new("")))?;
    let temporary = path.with_file_name(format!(".{}.{}{PARTIAL}", name(path), std::process::id()));
    let written = options
        .truncate(true)
        .open(&temporary)
        .and_then(|mut file| put(&mut file, path, bytes).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&temporary, path));
    written.map_err(|error| {
        let _ = fs::remove_file(&temporary);
        Error::io("write", path, &error)
    })
}

/// The one place where a run's bytes reach a file, so that tests can simulate a full disk at each write.
#[cfg_attr(not(test), expect(unused_variables))]
pub fn put(file: &mut File, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    #[cfg(test)]
    if crate::testing::disk_is_full(path) {
        return file.write_all(&bytes[..bytes.len() / 2]).and(Err(std::io::ErrorKind::StorageFull.into()));
    }
    file.write_all(bytes)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|error| Error::system(error.to_string()))?;
    write(path, (text + "\n").as_bytes())
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The extension in lower case, or nothing.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A folder's entries in natural order, without what operating systems and editors leave there.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    const LITTER: [&str; 7] =
        ["__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "lost+found"];
    let mut found = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>())
        .map_err(|error| Error::io("read the folder", folder, &error))?;
    found.retain(|path| {
        let name = name(path).to_lowercase();
        !name.starts_with('.') && !name.starts_with("~$") && !LITTER.contains(&name.as_str())
    });
    found.sort_by_cached_key(|path| natural_order(&name(path)));
    Ok(found)
}

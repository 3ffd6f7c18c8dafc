//! A repository on Hugging Face, through the cache that its own libraries use.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::source::WEIGHTS;
use crate::support::download::{Downloader, PATIENCE, header, is_refusal};
use crate::support::files;
use crate::support::monitor::Monitor;
use crate::support::text::{hex, short_hash};
use crate::{Error, Result};

const MOST_REDIRECTS: usize = 5;
const COMMIT_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn folder_in(name: &str) -> Option<PathBuf> {
    let text = variable(name)?;
    Some(text.strip_prefix("~/").zip(std::env::home_dir()).map_or(PathBuf::from(&text), |(rest, home)| home.join(rest)))
}

fn home() -> PathBuf {
    let caches =
        || folder_in("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    folder_in("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

/// Whoever names a cache for fedken alone expects it to hold all that an offline machine needs.
fn cache() -> PathBuf {
    let own = variable("FEDKEN_CACHE").filter(|_| variable("HF_HOME").is_none()).map(|_| files::cache_folder());
    folder_in("HF_HUB_CACHE").unwrap_or_else(|| own.unwrap_or_else(home).join("hub"))
}

fn token() -> Option<String> {
    let stored = || files::read_text(&folder_in("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))).ok();
    variable("HF_TOKEN").or_else(|| Some(stored()?.trim().to_owned())).filter(|token| !token.is_empty())
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One revision of a repository. Once it is in the cache, it is not looked up again.
pub struct Snapshot<'a> {
    repository: &'a str,
    revision: &'a str,
    folder: PathBuf,
    /// The commit that all files come from, whatever is pushed in the meantime. Some mirrors name none.
    commit: Option<String>,
    monitor: &'a Monitor,
}

impl<'a> Snapshot<'a> {
    pub fn new(repository: &'a str, revision: &'a str, monitor: &'a Monitor) -> Self {
        let folder = cache().join(format!("models--{}", repository.replace('/', "--")));
        let named = files::read_text(&folder.join("refs").join(revision)).unwrap_or(revision.to_owned());
        let commit = Some(named.trim().to_owned()).filter(|commit| is_hex(commit, COMMIT_DIGITS));
        Self { repository, revision, folder, commit, monitor }
    }

    fn place(&self, kind: &str, name: &str) -> PathBuf {
        self.folder.join(kind).join(self.commit.clone().unwrap_or_else(|| short_hash(&self.revision))).join(name)
    }

    /// A file's content, or nothing if the repository has no such file.
    pub fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let (path, repository) = (self.place("snapshots", name), self.repository);
        let is_offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        if path.is_file() {
            // A large file is a link to one that is named after its SHA-256.
            let (bytes, blob) = (files::read(&path)?, path.canonicalize().unwrap_or(path.clone()));
            if is_sound(name, &bytes, &files::name(&blob)) {
                return Ok(Some(bytes));
            }
            if is_offline {
                let problem = "is damaged, and HF_HUB_OFFLINE is set; unset that to download it again";
                return Err(Error::in_file(&path, problem));
            }
            self.monitor.tell(&[format!("{} is damaged, and is downloaded again", path.display())]);
        } else if self.place(".no_exist", name).exists() {
            return Ok(None);
        } else if is_offline && name != WEIGHTS {
            if self.place("snapshots", WEIGHTS).exists() {
                self.monitor.tell(&[format!("the cache lacks {name} of `hf:{repository}`, and HF_HUB_OFFLINE is set; if the model has that file, its features differ without it")]);
            }
            return Ok(None);
        } else if is_offline {
            refuse!(
                "`hf:{repository}` is not in {}, and HF_HUB_OFFLINE is set; give `model.weights` a folder",
                cache().display()
            );
        }
        self.download(name).map_err(|error| match error.kind() {
            crate::ErrorKind::System => error.followed_by(
                "Without a network, give `model.weights` a folder, or set HF_HUB_OFFLINE=1 to use what the cache has",
            ),
            _ => error,
        })
    }

    fn download(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let patience = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u16>().ok());
        let patience = patience.map_or(PATIENCE, |seconds| Duration::from_secs(seconds.max(1).into()));
        let downloader = Downloader::new(token(), patience, self.monitor);
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let address = |own: &Self| {
            let revision = own.commit.clone().unwrap_or(own.revision.replace('/', "%2F"));
            format!("{}/{}/resolve/{revision}/{name}", endpoint.trim_end_matches('/'), own.repository)
        };
        // A repository that was renamed leads to its new name.
        let mut about = downloader.head(&address(self))?;
        for _ in 0..MOST_REDIRECTS {
            let moved = header(&about, "Location")
                .filter(|place| place.starts_with('/') && header(&about, "X-Repo-Commit").is_none());
            let Some(place) = moved else { break };
            about = downloader
                .head(&format!("{}{place}", endpoint.splitn(4, '/').take(3).collect::<Vec<_>>().join("/")))?;
        }
        if let Some(commit) =
            header(&about, "X-Repo-Commit").filter(|commit| self.commit.is_none() && is_hex(commit, COMMIT_DIGITS))
        {
            files::write_public(&self.folder.join("refs").join(self.revision), commit.as_bytes())?;
            self.commit = Some(commit.to_owned());
        }
        let lacking = |own: &Self| match own.place("snapshots", "").exists() && about.status() == 404 && name != WEIGHTS
        {
            true => files::write_public(&own.place(".no_exist", name), b"").map(|()| None),
            false => Ok(None),
        };
        if is_refusal(&about) {
            return lacking(self);
        }
        let tag = header(&about, "X-Linked-ETag").or(header(&about, "ETag")).filter(|_| about.status().as_u16() < 400);
        let tag = tag.unwrap_or_default().trim_start_matches("W/").trim_matches('"');
        let _lock = files::lock(&cache().join(".locks").join(files::name(&self.folder)), true)?;
        // A partial file is named after its tag, so that bytes of other content are never added to it.
        let partial = self.folder.join("blobs").join(format!("{}.incomplete", short_hash(&format!("{name}{tag}"))));
        if tag.is_empty() {
            let _ = fs::remove_file(&partial);
        }
        if !downloader.get(&address(self), &partial)? {
            return lacking(self);
        }
        let bytes = files::read(&partial)?;
        if !is_sound(name, &bytes, tag) {
            let _ = fs::remove_file(&partial);
            return Err(Error::system(format!("the download of {name} is damaged; try again")));
        }
        let is_small = name != WEIGHTS && is_hex(tag, COMMIT_DIGITS);
        self.keep(&partial, name, &if is_small { tag.to_owned() } else { hex(&Sha256::digest(&bytes)) })?;
        Ok(Some(bytes))
    }

    fn keep(&self, partial: &Path, name: &str, blob: &str) -> Result<()> {
        let path = self.place("snapshots", name);
        files::create_folder(path.parent().unwrap_or(&path))?;
        let _ = fs::remove_file(&path);
        #[cfg(unix)]
        let is_linked =
            std::os::unix::fs::symlink(format!("{}blobs/{blob}", "../".repeat(1 + name.split('/').count())), &path)
                .is_ok();
        #[cfg(not(unix))]
        let is_linked = false;
        let target = if is_linked { partial.with_file_name(blob) } else { path };
        fs::rename(partial, &target).map_err(|error| Error::io("write", &target, &error))
    }
}

/// Whether a file matches its SHA-256, or where none is known, is at least no error page of a proxy.
fn is_sound(name: &str, bytes: &[u8], tag: &str) -> bool {
    match name.ends_with(".json") {
        _ if is_hex(tag, SHA256_DIGITS) => hex(&Sha256::digest(bytes)).eq_ignore_ascii_case(tag),
        true => serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok(),
        false => safetensors::SafeTensors::deserialize(bytes).is_ok(),
    }
}

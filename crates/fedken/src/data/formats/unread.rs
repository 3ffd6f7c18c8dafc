//! The files of a source that no reader took. Each is named, and one that could be a site's data stops the run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::kind::Kind;
use super::{Collected, table};
use crate::Result;
use crate::support::files;
use crate::support::text::{counted, listed};

const MOST_NAMED: usize = 5;

/// Names each of `all`, the files below `root`, that was not read, and stops at one that could be a site's data.
pub fn account_for_labelled(root: &Path, all: &[(PathBuf, Kind)], collected: &mut Collected) -> Result<()> {
    let top =
        |file: &Path| Path::new(file.strip_prefix(root).unwrap_or(file).iter().next().unwrap_or_default()).to_owned();
    let stem = |name: &Path| name.file_prefix().unwrap_or_default().to_ascii_lowercase();
    let (read, unread): (Vec<_>, Vec<_>) = all.iter().partition(|(file, _)| collected.has_opened(file));
    let heard: BTreeSet<_> = read.iter().map(|(file, _)| stem(&top(file))).chain([stem(root)]).collect();
    let among_folders = read.iter().any(|(_, kind)| *kind == Kind::Image);
    let mut silent: BTreeMap<PathBuf, Vec<&(PathBuf, Kind)>> = BTreeMap::new();
    for entry in unread.iter().filter(|(file, _)| !heard.contains(&stem(&top(file)))) {
        silent.entry(top(&entry.0)).or_default().push(entry);
    }
    let mut named = BTreeSet::new();
    for (name, inside) in &silent {
        let folders: BTreeSet<_> =
            inside.iter().filter(|(_, kind)| *kind == Kind::Image).map(|(file, _)| file.parent()).collect();
        let could_be_site = |(file, kind): &&&(PathBuf, Kind)| match kind {
            Kind::Archive => true,
            // A file beside folders of images most often describes them.
            _ if among_folders && file.parent() == Some(root) => false,
            Kind::Foreign(_) => true,
            Kind::Arrays => files::extension(file) == "npz",
            Kind::Image => folders.len() > 1,
            Kind::Table(_) | Kind::Text => table::labelled_rows(file, collected.settings) > 0,
            Kind::Other => false,
        };
        if let Some((file, kind)) = inside.iter().find(could_be_site) {
            let what = match kind {
                Kind::Archive | Kind::Foreign(_) => kind.why_unread(),
                _ => "of another kind than the other sites' files".into(),
            };
            collected.skip(file, format!("nothing of `{}` was read: this file is {what}", name.display()))?;
            named.insert(file);
        }
    }
    note(root, unread.into_iter().filter(|(file, _)| !named.contains(file)), collected);
    Ok(())
}

pub fn account_for_inputs(root: &Path, all: &[(PathBuf, Kind)], collected: &mut Collected) {
    let unread: Vec<_> = all.iter().filter(|(file, _)| !collected.has_opened(file)).collect();
    note(root, unread.into_iter(), collected);
}

fn note<'a>(root: &Path, unread: impl Iterator<Item = &'a (PathBuf, Kind)>, collected: &mut Collected) {
    let mut by_reason: BTreeMap<String, Vec<&Path>> = BTreeMap::new();
    unread.for_each(|(file, kind)| {
        by_reason.entry(kind.why_unread()).or_default().push(file.strip_prefix(root).unwrap_or(file))
    });
    for (reason, files) in by_reason {
        let names = listed(files.iter().take(MOST_NAMED).map(|file| file.display()));
        let such_as = if files.len() > MOST_NAMED { "such as " } else { "" };
        let (count, each) = (counted(files.len(), "file"), if files.len() > 1 { "each" } else { "it" });
        collected.notes.push(format!("ignored {count} ({such_as}{names}): {each} is {reason}"));
    }
}

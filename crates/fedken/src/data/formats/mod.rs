//! The readers, one file per format, and the choice among them.

mod cifar;
mod collected;
mod folders;
mod idx;
mod npy;
pub mod npz;
mod picture;
mod stack;
mod stl10;
mod svhn;
mod table;
mod unlabelled;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use collected::Collected;
use collected::Label;
use stack::Stack;
pub use unlabelled::Unlabelled;

use super::Part;
use crate::support::error::refuse;
use crate::support::files;
use crate::{Error, Result, Runtime};

/// Takes what the reader of a packed format finds.
struct Sink<'a, 's> {
    collected: &'a mut Collected<'s>,
    site: Option<String>,
}

impl Sink<'_, '_> {
    fn add(&mut self, file: &Path, part: Part, stack: &Stack, classes: Vec<String>) -> Result<()> {
        let added = stack.append_to(self.collected).and_then(|()| self.label(part, classes));
        added.map_err(|error| error.within(file.display()))
    }

    /// Labels the samples that were just added.
    fn label(&mut self, part: Part, classes: Vec<String>) -> Result<()> {
        let samples = self.collected.len() - self.collected.labels.len();
        if samples != classes.len() {
            refuse!("it has {samples} samples for {} labels", classes.len());
        }
        let label = |class| Label { site: self.site.clone(), part, class, group: None };
        self.collected.labels.extend(classes.into_iter().map(label));
        Ok(())
    }
}

/// Reads a format that packs many labelled images into a file.
type Reader = fn(&Path, &mut Sink) -> Result<()>;

/// Whether a file of this name belongs to a format.
type IsMember = fn(&str) -> bool;

fn packed_reader(path: &Path) -> Result<Option<Reader>> {
    if !path.is_dir() {
        return Ok((files::extension(path) == "npz").then_some(npz::read_file));
    }
    let readers: [(IsMember, Reader); 5] = [
        (cifar::is_member, cifar::read),
        (idx::is_member, idx::read),
        (stl10::is_member, stl10::read),
        (svhn::is_member, svhn::read),
        (npz::is_loose_member, npz::read_loose),
    ];
    let names: Vec<String> = files::entries(path)?.iter().map(|entry| files::name(entry)).collect();
    Ok(readers.into_iter().find(|(is_member, _)| names.iter().any(|name| is_member(name))).map(|(_, reader)| reader))
}

pub fn read_labelled(path: &Path, collected: &mut Collected, runtime: &Runtime) -> Result<()> {
    check_exists(path)?;
    runtime.stage("reading", 0);
    if let Some(read) = packed_reader(path)? {
        return read(path, &mut Sink { collected, site: None });
    }
    if table::is_table(path) {
        return table::read(path, (None, Part::Train), collected, runtime);
    }
    if !path.is_dir() {
        return Err(Error::in_file(path, why_not_data(path)).without_labels());
    }
    let (mut packed, mut other_folders) = (Vec::new(), Vec::new());
    for entry in files::entries(path)? {
        match packed_reader(&entry)? {
            Some(read) => packed.push((entry, read)),
            None if entry.is_dir() => other_folders.push(entry),
            None => {}
        }
    }
    let Some((first, _)) = packed.first() else { return read_loose_files(path, collected, runtime) };
    for folder in other_folders {
        if !folders::find_images(&folder)?.images.is_empty() {
            let problem = format!(
                "holds both {} and a folder of images, {}; move one out",
                files::name(first),
                files::name(&folder)
            );
            return Err(Error::in_file(path, problem));
        }
    }
    // Archives unpack into a folder of their own, which is no client.
    let is_wrapper = packed.len() == 1 && first.is_dir();
    for (entry, read) in &packed {
        runtime.check_stop()?;
        let name = if entry.is_dir() { entry.file_name() } else { entry.file_stem() };
        let site = name.filter(|_| !is_wrapper).map(|name| name.to_string_lossy().into_owned());
        read(entry, &mut Sink { collected, site })?;
    }
    Ok(())
}

/// Images in folders, or else tables that are named after clients and parts.
fn read_loose_files(root: &Path, collected: &mut Collected, runtime: &Runtime) -> Result<()> {
    let found = folders::find_images(root)?;
    let tables: Vec<&PathBuf> = found.others.iter().filter(|file| table::is_table(file)).collect();
    // Images in a single folder have no classes but those that a manifest gives them.
    if tables.is_empty() || found.images.iter().map(|file| file.parent()).collect::<BTreeSet<_>>().len() > 1 {
        return folders::read(root, found, collected, runtime);
    }
    let words = |file: &Path| -> Vec<String> {
        let inside = file.strip_prefix(root).unwrap_or(file).with_extension("");
        inside.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    };
    let part_of = |file: &Path| words(file).iter().rev().find_map(|word| Part::named(word));
    let are_parts = tables.iter().all(|file| part_of(file).is_some());
    let site_of = |file: &Path| words(file).into_iter().find(|word| !are_parts || Part::named(word).is_none());
    let has_sites = tables.iter().map(|file| site_of(file)).collect::<BTreeSet<_>>().len() > 1;
    for file in tables {
        runtime.check_stop()?;
        let (site, part) =
            (site_of(file).filter(|_| has_sites), part_of(file).filter(|_| are_parts || words(file).len() > 1));
        table::read(file, (site.as_deref(), part.unwrap_or(Part::Train)), collected, runtime)?;
    }
    if collected.labels.iter().map(|label| label.site.is_some()).collect::<BTreeSet<_>>().len() > 1 {
        return Err(Error::in_file(
            root,
            "only some of its tables say which client their rows are of; give all the same columns",
        ));
    }
    Ok(())
}

fn check_exists(path: &Path) -> Result<()> {
    let Err(error) = path.metadata() else { return Ok(()) };
    let error = Error::io("read", path, &error);
    Err(match super::fetch::how_to_get(path) {
        Some(advice) => Error::input(format!("{error}; {advice}")),
        None => error,
    })
}

fn why_not_data(file: &Path) -> &'static str {
    let name = files::name(file);
    match files::extension(file).as_str() {
        _ if idx::is_member(&name) || cifar::is_member(&name) || stl10::is_member(&name) || svhn::is_member(&name) => {
            "is one file of a data set; give the folder that holds it"
        }
        "npy" => "has no labels; give a folder with x_train.npy and y_train.npy, or a .npz file with both",
        "zip" | "tar" | "gz" | "tgz" | "7z" => "is an archive; unpack it and give the folder",
        _ => table::why_not_read(file).unwrap_or(
            "is not data that fedken reads; give a folder of images, a table, a .npz file, or a .toml file of settings",
        ),
    }
}

/// The names of numbered classes: the lines of `listing` or of `classes.txt`, or else the numbers.
fn class_names(folder: &Path, listing: &str, numbers: impl Iterator<Item = u8>) -> Result<Vec<String>> {
    let Some(file) = [listing, "classes.txt"].map(|name| folder.join(name)).into_iter().find(|file| file.is_file())
    else {
        return Ok(numbers.map(|number| number.to_string()).collect());
    };
    let text = files::read_text(&file)?;
    let names: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let missing =
        |number| Error::in_file(&file, format!("names {} classes, but the data has the label {number}", names.len()));
    numbers
        .map(|number| names.get(usize::from(number)).map(|&name| name.to_owned()).ok_or_else(|| missing(number)))
        .collect()
}

/// The files of a folder whose names pass `is_member`.
fn members(folder: &Path, is_member: IsMember) -> Result<Vec<PathBuf>> {
    Ok(files::entries(folder)?.into_iter().filter(|file| is_member(&files::name(file))).collect())
}

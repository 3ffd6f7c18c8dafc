//! Image files in folders that are named after clients, parts and classes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::labels::Label;
use super::{Collected, picture};
use crate::data::Part;
use crate::data::limits::FOLDER_DEPTH;
use crate::data::settings::Grouping;
use crate::support::files;
use crate::support::text::{counted, listed};
use crate::{Error, Result};

#[derive(Default)]
pub struct Found {
    pub images: Vec<PathBuf>,
    /// Files that are not meant as images.
    pub others: Vec<PathBuf>,
}

/// Everything below a folder, in natural order.
pub fn find_images(root: &Path) -> Result<Found> {
    fn walk(folder: &Path, depth: usize, found: &mut Found) -> Result<()> {
        if depth > FOLDER_DEPTH {
            return Err(Error::in_file(
                folder,
                format!("is over {FOLDER_DEPTH} folders deep; remove any link that leads in a circle"),
            ));
        }
        for entry in files::entries(folder)? {
            if entry.is_dir() {
                walk(&entry, depth + 1, found)?;
            } else if picture::is_meant_as_image(&entry) {
                found.images.push(entry);
            } else {
                found.others.push(entry);
            }
        }
        Ok(())
    }
    let mut found = Found::default();
    walk(root, 0, &mut found)?;
    Ok(found)
}

/// Decodes files in parallel and in order, and gives the tags of those that it could read.
pub fn decode_all<T: Send>(tagged: Vec<(PathBuf, Result<T, String>)>, collected: &mut Collected) -> Result<Vec<T>> {
    collected.announce(tagged.len());
    collected.has_photos = true;
    let (bit_depth, mut tags) = (collected.settings.bit_depth, Vec::new());
    let decode = |(file, tag): (PathBuf, Result<T, String>)| match tag
        .and_then(|tag| Ok((tag, picture::decode(&file, bit_depth)?)))
    {
        Ok((tag, (image, depth))) => (Some(image), Ok((tag, depth))),
        Err(reason) => (None, Err((file, reason))),
    };
    collected.add_images(tagged.into_iter(), 1, decode, |collected, decoded| match decoded {
        Ok((tag, depth)) => {
            collected.depths.extend(depth);
            tags.push(tag);
            Ok(())
        }
        Err((file, reason)) => collected.skip(&file, reason),
    })?;
    Ok(tags)
}

/// [`decode_all`], with each file's path as its tag.
pub fn decode_named(files: Vec<PathBuf>, collected: &mut Collected) -> Result<Vec<String>> {
    decode_all(files.into_iter().map(|file| (file.clone(), Ok(file.display().to_string()))).collect(), collected)
}

/// The folders between the root and one image, apart from the one that names its part.
struct Place {
    file: PathBuf,
    part: Part,
    folders: Vec<String>,
}

/// Finds each image's folders. A folder names a part only if all beside it do too, so a class may be
/// called `train` and a client `test`.
fn places(root: &Path, images: Vec<PathBuf>) -> Result<Vec<Place>> {
    let folders_of = |file: &Path| -> Vec<String> {
        let inside = file.parent().and_then(|parent| parent.strip_prefix(root).ok()).unwrap_or(Path::new(""));
        inside.iter().map(|name| name.to_string_lossy().into_owned()).collect()
    };
    let mut children: BTreeMap<Vec<String>, BTreeSet<String>> = BTreeMap::new();
    for folders in images.iter().map(|file| folders_of(file)).collect::<BTreeSet<_>>() {
        (0..folders.len()).for_each(|depth| {
            _ = children.entry(folders[..depth].to_vec()).or_default().insert(folders[depth].clone())
        });
    }
    let mut parted = BTreeSet::new();
    for (parent, names) in &children {
        let parts: BTreeSet<Part> = names.iter().filter_map(|name| Part::named(name)).collect();
        let has_folders =
            |name: &String| children.contains_key(&[parent.as_slice(), std::slice::from_ref(name)].concat());
        match names.iter().find(|name| Part::named(name).is_none()) {
            None if parts.len() > 1 || (names.len() == 1 && names.iter().all(has_folders)) => _ = parted.insert(parent),
            Some(odd) if parts.len() > 1 && names.len() <= parts.len() + 2 => {
                let problem =
                    "lies beside the folders of training and test data; name it train, val or test, or move it out";
                return Err(Error::in_file(&root.join(parent.join("/")).join(odd), problem));
            }
            _ => {}
        }
    }
    let place = |file: PathBuf| {
        let mut folders = folders_of(&file);
        let depth = (0..folders.len()).find(|&depth| parted.contains(&folders[..depth].to_vec()));
        let part = depth.and_then(|depth| Part::named(&folders.remove(depth))).unwrap_or(Part::Train);
        Place { file, part, folders }
    };
    Ok(images.into_iter().map(place).collect())
}

pub fn read(root: &Path, found: Found, collected: &mut Collected) -> Result<()> {
    let (Found { images, mut others }, settings) = (found, collected.settings);
    let (beside_folders, images): (Vec<_>, Vec<_>) = images.into_iter().partition(|file| file.parent() == Some(root));
    let mut places = places(root, images)?;
    if places.iter().all(|place| place.folders.is_empty()) {
        let problem = "holds no images in class folders; lay them out as CLIENT/CLASS/*.jpg or CLASS/*.jpg, or give \
                       tables, or .npz, IDX, CIFAR binary, STL-10 binary or SVHN files";
        return Err(Error::in_file(root, problem).without_labels());
    }
    others.extend(beside_folders);
    if !others.is_empty() {
        let names = others.iter().take(3).map(|file| file.strip_prefix(root).unwrap_or(file).display());
        collected.notes.push(format!(
            "ignored {} with no image of a class, such as {}",
            counted(others.len(), "file"),
            listed(names)
        ));
    }

    // A folder of groups is one level more, which says nothing of the layout.
    let by_folder = matches!(settings.grouping, Grouping::Folder);
    let innermost = 1 + usize::from(by_folder);
    drop_wrappers(&mut places, innermost);
    let deep = places.iter().filter(|place| place.folders.len() > innermost).count();
    let clients = settings.client_folders.unwrap_or(2 * deep > places.len());
    if !clients && deep > 0 && settings.client_folders.is_none() {
        collected.notes.push(format!(
            "the top folders were read as classes, though {} lie deeper; if they are clients, set `data.layout` to \"clients\"",
            counted(deep, "image")
        ));
    }
    let nested: BTreeSet<String> = places
        .iter()
        .filter(|place| clients && place.folders.len() > innermost + 1)
        .map(|place| place.folders[..2].join("/"))
        .collect();
    if !nested.is_empty() {
        collected
            .notes
            .push(format!("these were read as CLIENT/CLASS, each with all of its subfolders (if those are patients or cameras, set `data.group_folder`): {}", listed(nested)));
    }
    let tagged = places.into_iter().map(|Place { file, part, folders }| {
        let group = |below: &[String]| match below.first() {
            None if by_folder => Err("it is in no folder below its class's, as `data.group_folder` needs".to_owned()),
            Some(folder) if by_folder => Ok(Some(folder.clone())),
            _ => collected.group_in_name(&file),
        };
        let label = |site: Option<&String>, class: &String, below| {
            Ok(Label { site: site.cloned(), part, class: class.clone(), group: group(below)? })
        };
        let label = match (clients, folders.as_slice()) {
            (true, [site, class, below @ ..]) => label(Some(site), class, below),
            (false, [class, below @ ..]) => label(None, class, below),
            _ => Err("it is in no class folder".to_owned()),
        };
        (file, label)
    });
    let labels = decode_all(tagged.collect(), collected)?;
    labels.into_iter().for_each(|label| collected.labels.push(label));
    Ok(())
}

/// Removes levels that every image has in common, as in `amazon/images/bike`.
fn drop_wrappers(places: &mut [Place], innermost: usize) {
    for level in [0, 0, 1] {
        let name = places[0].folders.get(level).cloned();
        let common =
            places.iter().all(|place| place.folders.len() > innermost + 1 && place.folders.get(level) == name.as_ref());
        if common {
            places.iter_mut().for_each(|place| drop(place.folders.remove(level)));
        }
    }
}

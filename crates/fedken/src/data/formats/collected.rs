//! What the readers fill, and its way into a data set.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use crate::data::dataset::Record;
use crate::data::settings::{Grouping, Wanted};
use crate::data::{Dataset, Images, Inputs, Part, ReadSettings, Skipped, Table, limits};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::{counted, folded, listed, natural_order};
use crate::{Error, Result, Runtime};

/// Where a sample belongs, by name.
#[derive(Clone, Debug)]
pub struct Label {
    pub site: Option<String>,
    pub part: Part,
    pub class: String,
    pub group: Option<String>,
}

pub struct Collected<'a> {
    pub settings: &'a ReadSettings,
    pub images: Images,
    pub has_photos: bool,
    /// The bits that 16-bit images were taken to use.
    pub depths: BTreeSet<u32>,
    table: Table,
    pub labels: Vec<Label>,
    /// By class name.
    pub superclasses: BTreeMap<String, usize>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

impl<'a> Collected<'a> {
    pub fn new(settings: &'a ReadSettings) -> Self {
        let (table, labels, superclasses, skipped, notes) = Default::default();
        let images = Images::new(settings.framing.image_size, settings.memory);
        Self {
            settings,
            images,
            has_photos: false,
            depths: BTreeSet::new(),
            table,
            labels,
            superclasses,
            skipped,
            notes,
        }
    }

    pub fn len(&self) -> usize {
        self.images.len() + self.table.digests.len()
    }

    pub fn add_rows(&mut self, rows: Table) -> Result<()> {
        limits::check_table((self.len() + rows.digests.len()) as u64, rows.columns.len())?;
        self.table.append(rows)
    }

    /// Lists a bad file or row, or stops at it, as the settings say.
    pub fn skip(&mut self, file: &Path, reason: String) -> Result<()> {
        if !self.settings.skip_bad_files {
            return Err(Error::in_file(
                file,
                format!(
                    "{reason}. Mend, move or remove it, or set `data.on_bad_file` to \"skip\", which lists all such"
                ),
            ));
        }
        self.skipped.push(Skipped { path: file.display().to_string(), reason });
        Ok(())
    }

    /// The group that a file's name gives, if groups come from names.
    pub fn group_in_name(&self, file: &Path) -> Result<Option<String>, String> {
        let Grouping::Pattern(pattern) = &self.settings.grouping else { return Ok(None) };
        let name = files::name(file);
        let found = pattern.captures(&name).and_then(|found| found.get(1).or(found.get(0)));
        found
            .map(|group| Some(group.as_str().to_owned()))
            .ok_or("`data.group_pattern` finds no group in its name".into())
    }

    /// What was read, as the model takes it.
    pub fn take_inputs(&mut self, runtime: &Runtime) -> Result<Inputs> {
        let images = std::mem::replace(&mut self.images, Images::new(1, 0));
        let (table, settings) = (std::mem::take(&mut self.table), self.settings);
        match (images.len(), table.digests.len(), &settings.wanted, &settings.body) {
            (1.., 1.., ..) => refuse!("it holds both images and rows of a table; move one kind out"),
            (1.., _, Wanted::Columns(_), _) => {
                refuse!("it holds images, and the model takes rows of a table or vectors")
            }
            (_, 1.., Wanted::Images, _) | (_, 1.., _, Some(_)) => {
                refuse!("it holds rows of a table or vectors, and the model takes images")
            }
            (_, 1.., ..) => Ok(Inputs::Table(table)),
            (.., Some(body)) => Ok(Inputs::Table(body.features(&images, runtime)?)),
            _ => Ok(Inputs::Images(images)),
        }
    }

    /// Numbers the sites and the classes. Classes are matched by name, so none shifts where a site lacks one.
    pub fn into_dataset(mut self, runtime: &Runtime) -> Result<Dataset> {
        let needs = match self.settings.grouping {
            Grouping::None => None,
            Grouping::Column(_) => Some("`data.group_column` needs a table"),
            Grouping::Folder => Some("`data.group_folder` needs images in folders"),
            Grouping::Pattern(_) => Some("`data.group_pattern` needs image files"),
        };
        if let Some(needs) = needs.filter(|_| self.labels.iter().all(|label| label.group.is_none())) {
            refuse!("{needs}, and no sample here has a group");
        }
        let (are_images, inputs) = (self.images.len() > 0, self.take_inputs(runtime)?);
        // A name seeds its client's random streams, and macOS spells accents in another way than the rest.
        for name in self.labels.iter_mut().flat_map(|label| label.site.iter_mut().chain([&mut label.class])) {
            if !name.is_ascii() {
                *name = name.nfc().collect();
            }
        }
        self.unify_spellings();
        self.unify_sites()?;
        if self.depths.len() > 1 {
            let depths = listed(&self.depths);
            self.notes.push(format!("16-bit images were taken to use {depths} bits, each by its brightest pixel; `data.bit_depth` sets one depth for all"));
        }
        let (sites, site_index) = numbered(self.labels.iter().filter_map(|label| label.site.as_deref()));
        let (classes, class_index) = numbered(self.labels.iter().map(|label| label.class.as_str()));
        let (_, group_index) = numbered(self.labels.iter().filter_map(|label| label.group.as_deref()));
        let records = self.labels.iter().map(|label| Record {
            site: label.site.as_deref().map_or(0, |site| site_index[site]),
            part: label.part,
            class: class_index[label.class.as_str()],
            group: label.group.as_deref().map(|group| group_index[group]),
        });
        Ok(Dataset {
            records: records.collect(),
            superclasses: classes.iter().map(|class| self.superclasses.get(class).copied()).collect(),
            inputs,
            are_images,
            are_photos: self.has_photos,
            classes,
            sites,
            skipped: self.skipped,
            notes: self.notes,
        })
    }

    /// Files may spell a client in different ways. It gets the first.
    fn unify_sites(&mut self) -> Result<()> {
        if self.labels.iter().map(|label| label.site.is_some()).collect::<BTreeSet<_>>().len() > 1 {
            refuse!(
                "only some of its files say which client their samples are of; give all the same columns or arrays"
            );
        }
        let (mut usual, mut seen) = (BTreeMap::new(), BTreeMap::<String, String>::new());
        for site in self.labels.iter_mut().filter_map(|label| label.site.as_mut()) {
            if !seen.contains_key(site) {
                let first: &String = usual.entry(folded(site)).or_insert_with(|| site.clone());
                self.notes.extend((first != site).then(|| format!("the client `{site}` was read as `{first}`")));
                seen.insert(site.clone(), first.clone());
            }
            site.clone_from(&seen[site]);
        }
        Ok(())
    }

    /// Names that differ only in case and spaces are one class, unless they stand side by side
    /// somewhere, as `A` and `a` do among letters.
    fn unify_spellings(&mut self) {
        let mut places: BTreeMap<&str, Vec<(Option<&str>, Part)>> = BTreeMap::new();
        for label in &self.labels {
            places.entry(&label.class).or_default().push((label.site.as_deref(), label.part));
        }
        let mut spellings: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        places.keys().for_each(|name| spellings.entry(folded(name)).or_default().push(name));

        let mut renamed = BTreeMap::new();
        for names in spellings.values().filter(|names| names.len() > 1) {
            let each: Vec<BTreeSet<_>> = names.iter().map(|name| places[name].iter().collect()).collect();
            if each.iter().flatten().collect::<BTreeSet<_>>().len() < each.iter().map(BTreeSet::len).sum() {
                self.notes.push(format!(
                    "`{}` are kept as different classes, since one client has both",
                    names.join("` and `")
                ));
                continue;
            }
            let usual = names.iter().max_by_key(|name| (name.trim() == **name, places[*name].len())).unwrap_or(&"");
            for name in names.iter().filter(|name| *name != usual) {
                self.notes.push(format!(
                    "the class `{name}` was read as `{usual}` ({})",
                    counted(places[name].len(), "sample")
                ));
                renamed.insert(name.to_string(), usual.to_string());
            }
        }
        for label in &mut self.labels {
            if let Some(usual) = renamed.get(&label.class) {
                label.class.clone_from(usual);
            }
        }
    }
}

/// The distinct names in natural order, and the index of each.
fn numbered<'a>(names: impl Iterator<Item = &'a str>) -> (Vec<String>, BTreeMap<&'a str, usize>) {
    let mut names: Vec<&str> = names.collect::<BTreeSet<_>>().into_iter().collect();
    names.sort_by_cached_key(|name| natural_order(name));
    (names.iter().map(|&name| name.to_owned()).collect(), names.into_iter().zip(0..).collect())
}

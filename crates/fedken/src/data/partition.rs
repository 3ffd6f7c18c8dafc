//! The kinds of partition: who the simulated clients are, and their claims to each class.

use std::path::PathBuf;

use super::dealing::Deck;
use super::{Dataset, Part};
use crate::Result;
use crate::config::{Config, Options};
use crate::support::random::Random;
use crate::support::text::{counted, listed, natural_order};

const DEFAULT_CLIENTS: usize = 10;

#[derive(Clone, Debug)]
pub enum Kind {
    Iid,
    Classes(usize),
    Dirichlet {
        alpha: f64,
        capped: bool,
    },
    Pachinko(f64, f64),
    /// Each client's name and classes.
    Explicit(Vec<(String, Vec<String>)>),
    Saved(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub struct PartitionSettings {
    pub kind: Option<Kind>,
    pub clients: Option<usize>,
}

/// One client's samples, each still in the part that the data gave it.
#[derive(Clone, Debug)]
pub struct Hand {
    pub name: String,
    pub samples: Vec<usize>,
}

impl PartitionSettings {
    pub fn read(config: &Config) -> Result<Self> {
        let options = Options::new(config, "partition.");
        let mut lists = options.table("classes", |key| options.list(key))?;
        lists.sort_by_key(|(name, _)| natural_order(name));
        let hints = [
            ("file", "saved"),
            ("classes_per_client", "classes"),
            ("beta", "pachinko"),
            ("alpha", "dirichlet"),
            ("capped", "dirichlet"),
        ];
        let hinted =
            hints.into_iter().find(|(key, _)| config.is_given(&format!("partition.{key}"))).map(|(_, kind)| kind);
        let names = ["iid", "classes", "dirichlet", "pachinko", "explicit", "saved"].map(|name| (name, name));
        let named = options.optional("kind", |key| options.choice(key, &names))?;
        let kind = match named.or((!lists.is_empty()).then_some("explicit")).or(hinted) {
            None => None,
            Some("iid") => Some(Kind::Iid),
            Some("classes") => Some(Kind::Classes(options.count("classes_per_client", 1..)?)),
            Some("dirichlet") => {
                Some(Kind::Dirichlet { alpha: options.number("alpha", 1e-9..)?, capped: options.flag("capped")? })
            }
            Some("pachinko") => Some(Kind::Pachinko(options.number("alpha", 1e-9..)?, options.number("beta", 1e-9..)?)),
            Some("saved") => Some(Kind::Saved(options.path("file")?)),
            Some(_) if lists.is_empty() => {
                let problem = "no classes are listed; add partition.classes.CLIENT = [\"CLASS\", ...]";
                return Err(options.invalid("kind", problem));
            }
            Some(_) => Some(Kind::Explicit(lists)),
        };
        let clients = options.optional("clients", |key| options.count(key, 1..))?;
        if let (Some(Kind::Explicit(lists)), Some(clients)) = (&kind, clients)
            && lists.len() != clients
        {
            let problem = format!("`partition.classes` lists {}", counted(lists.len(), "client"));
            return Err(options.invalid("clients", problem));
        }
        Ok(Self { kind, clients })
    }

    pub fn file(&self) -> Option<&PathBuf> {
        if let Some(Kind::Saved(file)) = &self.kind { Some(file) } else { None }
    }

    /// Whether this partition depends on a key.
    pub fn reads(&self, key: &str) -> bool {
        matches!(
            (&self.kind, if key.starts_with("partition.classes.") { "lists" } else { key }),
            (_, "partition.kind" | "partition.clients")
                | (Some(Kind::Explicit(_)), "lists")
                | (Some(Kind::Saved(_)), "partition.file")
                | (Some(Kind::Classes(_)), "partition.classes_per_client")
                | (Some(Kind::Dirichlet { .. } | Kind::Pachinko(..)), "partition.alpha")
                | (Some(Kind::Dirichlet { .. }), "partition.capped")
                | (Some(Kind::Pachinko(..)), "partition.beta")
        )
    }

    /// Deals `samples`. Every part of the data is dealt with the same shares.
    pub fn deal(
        &self,
        dataset: &Dataset,
        samples: &[usize],
        random: &mut Random,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Hand>> {
        let mut by_site = vec![Vec::new(); dataset.sites.len().max(1)];
        samples.iter().for_each(|&sample| by_site[dataset.records[sample].site].push(sample));
        let are_sites = !dataset.sites.is_empty() && self.clients.is_none_or(|clients| clients == by_site.len());
        if self.kind.is_none() && are_sites {
            let sites = dataset.sites.iter().cloned().zip(by_site);
            return Ok(sites.map(|(name, samples)| Hand { name, samples }).collect());
        }
        let kind = self.kind.clone().unwrap_or(Kind::Dirichlet { alpha: 0.3, capped: false });
        let names = self.names(&kind, dataset, samples.len())?;
        let clients = counted(names.len(), "client");
        if self.kind.is_none() && names.len() > 1 {
            notes.push(format!("the data is dealt to {clients} by Dirichlet 0.3; `[partition]` changes that"));
        }

        let present: Vec<Vec<bool>> = by_site.iter().map(|samples| trained_classes(dataset, samples)).collect();
        let named_after_sites = names.iter().map(|name| dataset.sites.iter().position(|site| site == name)).collect();
        let sites: Vec<usize> = match (&kind, named_after_sites) {
            (Kind::Explicit(_), Some(sites)) => sites,
            _ if names.len() < by_site.len() => {
                refuse!("the partition has {clients}, but the data has {} of its own", by_site.len())
            }
            _ => (0..names.len()).map(|client| client * by_site.len() / names.len()).collect(),
        };
        let available: Vec<&[bool]> = sites.iter().map(|&site| present[site].as_slice()).collect();
        let weights = kind.weights(dataset, &available, random)?;

        let mut hands: Vec<Hand> = names.into_iter().map(|name| Hand { name, samples: Vec::new() }).collect();
        let mut raised = 0;
        for (site, samples) in by_site.iter().enumerate() {
            let members: Vec<usize> = (0..hands.len()).filter(|&client| sites[client] == site).collect();
            // Where sites stay whole each keeps just its drawn share, or there would be no skew at all.
            let keeps_share = hands.len() == by_site.len()
                && hands.len() > 1
                && matches!(kind, Kind::Dirichlet { .. } | Kind::Pachinko(..));
            let mut deck = Deck::new(dataset, samples, members.len());
            match kind {
                Kind::Iid => deck.deal_evenly(random),
                _ => {
                    let mut shares: Vec<Vec<f64>> =
                        weights.iter().map(|row| members.iter().map(|&client| row[client]).collect()).collect();
                    if matches!(kind, Kind::Dirichlet { capped: true, .. }) {
                        deck.cap(&mut shares);
                    }
                    deck.deal_by_shares(&shares, !keeps_share, random);
                    raised += deck.raise_smallest(&shares);
                }
            }
            members.iter().zip(deck.into_hands()).for_each(|(&client, samples)| hands[client].samples = samples);
        }
        let unused = samples.len() - hands.iter().map(|hand| hand.samples.len()).sum::<usize>();
        if unused > 0 {
            notes.push(format!("the partition gives {unused} of the {} samples to no client", samples.len()));
        }
        if raised > 0 {
            let raised = counted(raised, "client");
            notes.push(format!("{raised} drew almost nothing, and got a few samples from the largest"));
        }
        Ok(hands)
    }

    fn names(&self, kind: &Kind, dataset: &Dataset, samples: usize) -> Result<Vec<String>> {
        let own = dataset.sites.len();
        let clients = self.clients.unwrap_or(if own > 0 { own } else { DEFAULT_CLIENTS });
        Ok(match kind {
            Kind::Explicit(lists) => lists.iter().map(|(name, _)| name.clone()).collect(),
            _ if clients > samples => {
                refuse!("`partition.clients` is {clients}, but the data has only {samples} samples")
            }
            _ if clients == own => dataset.sites.clone(),
            _ => (0..clients).map(|client| client.to_string()).collect(),
        })
    }
}

fn trained_classes(dataset: &Dataset, samples: &[usize]) -> Vec<bool> {
    let mut present = vec![false; dataset.classes.len()];
    let records = samples.iter().map(|&sample| dataset.records[sample]);
    records.filter(|record| record.part == Part::Train).for_each(|record| present[record.class] = true);
    present
}

impl Kind {
    /// For each class, each client's claim to it. `available` says which classes a client's site has.
    fn weights(&self, dataset: &Dataset, available: &[&[bool]], random: &mut Random) -> Result<Vec<Vec<f64>>> {
        let (classes, clients) = (dataset.classes.len(), available.len());
        let mut weights = vec![vec![0.0; clients]; classes];
        match *self {
            Self::Iid | Self::Saved(_) => {}
            Self::Dirichlet { alpha, .. } => weights.fill_with(|| random.dirichlet(alpha, clients)),
            Self::Classes(count) => {
                let mut holders = vec![0; classes];
                for (client, available) in available.iter().enumerate() {
                    let mut choice: Vec<usize> = (0..classes).filter(|&class| available[class]).collect();
                    if count > choice.len() {
                        refuse!(
                            "`partition.classes_per_client` is {count}, but there are only {} to choose from",
                            choice.len()
                        );
                    }
                    random.shuffle(&mut choice);
                    choice.sort_by_key(|&class| holders[class]);
                    for &class in &choice[..count] {
                        holders[class] += 1;
                        weights[class][client] = 0.4 + 0.2 * random.uniform();
                    }
                }
            }
            Self::Pachinko(alpha, beta) => {
                let Some(superclasses) = &dataset.superclasses else {
                    refuse!(
                        "the partition `pachinko` needs superclasses, which only CIFAR-100 binary has; use `dirichlet`"
                    );
                };
                let groups = superclasses.iter().max().map_or(0, |last| last + 1);
                weights.iter_mut().for_each(Vec::clear);
                for _ in 0..clients {
                    for (group, share) in random.dirichlet(alpha, groups).into_iter().enumerate() {
                        let inside: Vec<usize> = (0..classes).filter(|&class| superclasses[class] == group).collect();
                        let within = random.dirichlet(beta, inside.len());
                        inside.iter().zip(within).for_each(|(&class, within)| weights[class].push(share * within));
                    }
                }
                for row in &mut weights {
                    let total = row.iter().sum::<f64>().max(f64::MIN_POSITIVE);
                    row.iter_mut().for_each(|weight| *weight /= total);
                }
            }
            Self::Explicit(ref lists) => {
                for (client, (name, list)) in lists.iter().enumerate() {
                    for wanted in list {
                        let Some(class) = dataset.find_class(wanted).filter(|&class| available[client][class]) else {
                            let choice =
                                dataset.classes.iter().zip(available[client]).filter(|(_, is_there)| **is_there);
                            let choice = listed(choice.map(|(class, _)| class));
                            refuse!(
                                "`partition.classes.{name}` lists `{wanted}`; the classes to train on are {choice}"
                            );
                        };
                        weights[class][client] = 1.0;
                    }
                }
            }
        }
        Ok(weights)
    }
}

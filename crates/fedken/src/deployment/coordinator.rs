//! The coordinator: agreement and rounds. It never reads a site's data.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::protocol::{Introduction, Reply, Request, Task, common_keys, pack};
use super::roll_call::{Question, RollCall};
use super::{Transport, check, without_data};
use crate::config::{Config, Settings};
use crate::engine::{Tensors, archive};
use crate::evaluation::{ClientSummary, Summary};
use crate::federation::message::{Hello, Member};
use crate::federation::{Agreement, Blueprint, History, Inbox, Server, Trace};
use crate::run::{Folder, check_same_settings};
use crate::support::error::refuse;
use crate::support::text::{folded, listed, natural_order};
use crate::{Error, Event, Result, Runtime};

const STATE: &str = "coordinator.safetensors";
/// For replies that are JSON alone, and on top of the tensors of the others.
pub(super) const MOST_JSON_BYTES: usize = 1 << 24;
/// No weight or mean that training gives comes near this, and no variance near its square.
const LARGEST_WEIGHT: f32 = 1e6;

/// All that a restarted coordinator needs, apart from the server's tensors.
#[derive(Serialize, Deserialize)]
pub(super) struct Ledger {
    pub run: String,
    pub members: Vec<Member>,
    pub agreement: Agreement,
    /// Whether some site must borrow calibration scores.
    pub pools_scores: bool,
    pub history: History,
    /// The best validation accuracy and its round, if that round is the one to keep.
    pub best: Option<(f64, usize)>,
    /// What sites sent after the rounds; none until that is all done.
    pub closing_bytes: Option<u64>,
    pub results: BTreeMap<String, ClientSummary>,
}

pub(super) struct Coordinator<'a> {
    pub folder: Folder,
    pub blueprint: Arc<Blueprint>,
    pub ledger: Ledger,
    latest: Server,
    best: Option<Server>,
    pub roll: RollCall<'a>,
}

/// Trains with the named sites, and keeps the run in `out`, without their models. A run that was
/// stopped there goes on. One that finished without some sites gives them their models now.
pub fn coordinate(
    config: &Config,
    sites: &[String],
    out: impl AsRef<Path>,
    transport: &mut dyn Transport,
    runtime: &Runtime,
) -> Result<Summary> {
    let (folder, settings) = (Folder(out.as_ref().to_owned()), Settings::load(&without_data(config), runtime)?);
    check(&settings)?;
    let mut names = sites.to_vec();
    names.sort_by_cached_key(|name| natural_order(name));
    names.dedup();
    if names.len() < sites.len().max(settings.training.clients_per_round.unwrap_or(1)) {
        refuse!("the sites must have different names, and be no fewer than `training.clients_per_round`");
    }
    let _lock = folder.lock(false)?;
    if folder.is_started() {
        check_same_settings(&settings, &folder)?
    } else {
        folder.check_free()?
    }
    if folder.is_finished() && folder.summary()?.rounds != settings.training.rounds {
        return Err(Error::in_file(
            &folder.0,
            "holds a finished deployment, which cannot be extended; start a new one",
        ));
    }
    let mut roll = RollCall { transport, sites: &names, log: folder.0.join("faults.jsonl"), runtime };
    let path = folder.state_path().join(STATE);
    let (ledger, tensors) =
        if path.exists() { archive::load(&path)? } else { (agree(&settings, &mut roll)?, Tensors::new()) };
    if !ledger.members.iter().map(|member| &member.name).eq(&names) {
        let before = listed(ledger.members.iter().map(|member| &member.name));
        return Err(Error::in_file(&folder.0, format!("holds a run of other sites: {before}")));
    }
    let blueprint = Arc::new(Blueprint::new(&settings, ledger.agreement.clone())?);
    let server = |prefix: &str, round: usize| {
        let mut server = Server::new(blueprint.clone(), ledger.members.clone());
        if round > 0 {
            server.restore(round, &archive::under(prefix, &tensors))?;
            (0..names.len()).try_for_each(|site| {
                server.restore_published(site, archive::under(&format!("{prefix}/{site}"), &tensors))
            })?;
        }
        Ok::<_, Error>(server)
    };
    let (latest, best) = (
        server("latest", ledger.history.traces.len())?,
        ledger.best.map(|(_, round)| server("best", round)).transpose()?,
    );
    folder.write_config(&settings.config)?;
    let mut coordinator = Coordinator { folder, blueprint, ledger, latest, best, roll };
    coordinator.run_rounds()?;
    coordinator.close()
}

/// Every site must introduce itself, since the classes and columns come from all.
fn agree(settings: &Settings, roll: &mut RollCall) -> Result<Ledger> {
    let run = format!("{:016x}", RandomState::new().hash_one(0));
    let request = Request {
        version: env!("CARGO_PKG_VERSION").into(),
        run: run.clone(),
        agreement: None,
        best_round: None,
        task: Task::Hello,
    };
    let (sites, request, own) = (roll.sites, pack(&request, &[])?, common_keys(settings));
    roll.runtime.stage("waiting for every site", 0);
    let requests = (0..sites.len()).map(|site| (site, request.clone())).collect();
    let question = Question {
        step: "the introduction",
        requests,
        quorum: sites.len(),
        timeout: settings.deployment.timeout,
        most_bytes: MOST_JSON_BYTES,
    };
    let introductions = roll.ask(question, |site, reply, _| {
        let Reply::Hello(Introduction { hello, settings, borrows }) = reply else { refuse!("it is no introduction") };
        if let Some(key) = own.keys().chain(settings.keys()).find(|key| own.get(*key) != settings.get(*key)) {
            let [there, here] = [&settings, &own].map(|all| all.get(key).map_or("unset", String::as_str));
            refuse!("its `{key}` is {there}, and the coordinator's {here}; give all the same settings");
        }
        if hello.member.name != sites[site] || hello.member.samples == 0 || hello.member.classes.is_empty() {
            refuse!("it is from `{}`, with {} training samples", hello.member.name, hello.member.samples);
        }
        Ok((hello, borrows))
    })?;
    let pools_scores = introductions.iter().any(|(_, (_, borrows))| *borrows);
    let mut hellos: Vec<Hello> = introductions.into_iter().map(|(_, (hello, _))| hello).collect();
    unify_spellings(&mut hellos, roll.runtime);
    let (agreement, members) =
        (Agreement::of(settings, &hellos)?, hellos.into_iter().map(|hello| hello.member).collect());
    let (history, results) = Default::default();
    Ok(Ledger { run, members, agreement, pools_scores, history, best: None, closing_bytes: None, results })
}

/// Classes that differ only in case and spaces get the spelling of most sites, unless one site has both.
fn unify_spellings(hellos: &mut [Hello], runtime: &Runtime) {
    let (mut spellings, mut distinct) = (BTreeMap::<String, BTreeMap<String, usize>>::new(), BTreeSet::new());
    for hello in hellos.iter() {
        let mut own = BTreeSet::new();
        for class in &hello.member.classes {
            *spellings.entry(folded(class)).or_default().entry(class.clone()).or_insert(0) += 1;
            distinct.extend(own.replace(folded(class)));
        }
    }
    for Member { name, classes, .. } in hellos.iter_mut().map(|hello| &mut hello.member) {
        for class in classes.iter_mut().filter(|class| !distinct.contains(&folded(class))) {
            let usual =
                spellings[&folded(class)].iter().max_by_key(|&(spelling, sites)| (spelling.trim() == spelling, *sites));
            if let Some((usual, _)) = usual.filter(|(usual, _)| *usual != class) {
                runtime.tell(&[format!("the class `{class}` of `{name}` was read as `{usual}`")]);
                class.clone_from(usual);
            }
        }
    }
}

impl Coordinator<'_> {
    pub fn kept(&self) -> &Server {
        self.best.as_ref().unwrap_or(&self.latest)
    }

    pub fn save(&self) -> Result<()> {
        let mut tensors = Tensors::new();
        for (prefix, server) in
            [("latest", &self.latest)].into_iter().chain(self.best.iter().map(|best| ("best", best)))
        {
            tensors.extend(archive::nested(prefix, &server.state()));
            for site in 0..self.ledger.members.len() {
                tensors.extend(archive::nested(&format!("{prefix}/{site}"), &server.published(site)?));
            }
        }
        archive::save(&self.folder.state_path().join(STATE), &self.ledger, &tensors)
    }

    pub fn request(&self, task: Task, payloads: &[&[u8]]) -> Result<Vec<u8>> {
        let Ledger { run, agreement, best, .. } = &self.ledger;
        let (version, best_round) = (env!("CARGO_PKG_VERSION").into(), best.map(|(_, round)| round));
        pack(&Request { version, run: run.clone(), agreement: Some(agreement.clone()), best_round, task }, payloads)
    }

    pub fn question<'q>(&self, step: &'q str, requests: Vec<(usize, Vec<u8>)>, tensor_values: usize) -> Question<'q> {
        let deployment = self.blueprint.settings.deployment;
        let (quorum, most_bytes) =
            (deployment.quorum_of(requests.len()), size_of::<f32>() * tensor_values + MOST_JSON_BYTES);
        Question { step, requests, quorum, timeout: deployment.timeout, most_bytes }
    }

    pub fn to_all(&self, request: &[u8]) -> Vec<(usize, Vec<u8>)> {
        (0..self.ledger.members.len()).map(|site| (site, request.to_vec())).collect()
    }

    /// The state is stored before each round, so a restart repeats at most the one that was under way.
    fn run_rounds(&mut self) -> Result<()> {
        let (blueprint, runtime) = (self.blueprint.clone(), self.roll.runtime);
        let (rounds, evaluation) = (blueprint.settings.training.rounds, &blueprint.settings.evaluation);
        self.save()?;
        let mut log = self.folder.log(&self.ledger.history.traces)?;
        runtime.stage("training", rounds);
        runtime.emit(Event::Advanced(self.latest.round as u64));
        for round in self.latest.round + 1..=rounds {
            let mut trace = self.train_round(&format!("round {round}"))?;
            if let Some(testing) = evaluation.after(round, rounds) {
                self.validate(&mut trace, testing)?;
            }
            if let Some(accuracy) = trace.validation_accuracy {
                runtime.emit(Event::Validated(accuracy));
                if evaluation.keep_best && self.ledger.best.is_none_or(|(record, _)| accuracy > record) {
                    (self.ledger.best, self.best) = (Some((accuracy, round)), Some(self.latest.clone()));
                }
            }
            self.ledger.history.traces.push(trace.clone());
            self.save()?;
            log(&trace)?;
            runtime.advance()?;
        }
        Ok(())
    }

    fn train_round(&mut self, step: &str) -> Result<Trace> {
        let (start, server, declaration) = (Instant::now(), &self.latest, &self.blueprint.declaration);
        let request = |site| Ok((site, self.request(Task::Train, &[&server.download(site)?])?));
        let question = self.question(
            step,
            server.draw_clients().into_iter().map(request).collect::<Result<_>>()?,
            declaration.outgoing_values(),
        );
        let uploads = self.roll.ask(question, |site, _, upload| {
            let upload = server.check(site, upload)?;
            for entry in &declaration.entries {
                let Some(matrix) = upload.tensors.get(&entry.name) else { continue };
                let limit = LARGEST_WEIGHT.powi(if entry.is_variance() { 2 } else { 1 });
                if matrix.read(|values| values.iter().any(|value| value.abs() > limit)) {
                    refuse!("its tensor `{}` holds values beyond {limit}", entry.name);
                }
            }
            Ok(upload)
        })?;
        let mut inbox = Inbox::default();
        for (site, upload) in uploads {
            self.ledger.history.count_upload(site, upload.bytes);
            server.receive(&mut inbox, site, upload)?;
        }
        let trace = self.latest.end_round(inbox).map_err(|error| error.within(step))?;
        Ok(Trace { seconds: start.elapsed().as_secs_f64(), ..trace })
    }

    fn validate(&mut self, trace: &mut Trace, testing: bool) -> Result<()> {
        let step = format!("the validation of round {}", trace.round);
        let requests = self.to_all(&self.request(Task::Validate { testing }, &[&self.latest.result()?])?);
        let question = self.question(&step, requests, 0);
        let tallies = self.roll.ask(question, |_, reply, _| match reply {
            Reply::Tallies(tallies)
                if tallies.iter().all(|tally| tally.correct <= tally.total && tally.total < 1 << 30) =>
            {
                Ok(tallies)
            }
            _ => refuse!("it holds no counts of correct answers"),
        })?;
        trace.add_tallies(&tallies.into_iter().map(|(_, tallies)| tallies).collect::<Vec<_>>(), testing);
        Ok(())
    }
}

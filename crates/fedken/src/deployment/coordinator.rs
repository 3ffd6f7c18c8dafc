//! The backend that carries a federation's steps to real sites, and the run that it keeps. It never reads a site's data.

use std::path::{Path, PathBuf};

use super::roll_call::{Call, RollCall};
use super::run_state::RunState;
use super::wire::{Request, Task, VERSION, pack};
use super::{Transport, check, key_ring, without_data};
use crate::client::SharedState;
use crate::config::Config;
use crate::evaluation::{ClientSummary, Details, Summary, Tabulation};
use crate::federation::protected::{Journal, KeyRing};
use crate::federation::{Attendance, Backend, Program, Progress, Question, Receiver, Step};
use crate::privacy::{Privacy, secret_bytes};
use crate::protocol::DeclaredStep;
use crate::report;
use crate::settings::Settings;
use crate::store::{Fingerprint, Folder, Manifest};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::{hex, listed, natural_order};
use crate::{Error, Result, Runtime};

const STATE: &str = "coordinator.safetensors";
/// The run's name, until the state has it. Sites that were asked under another would spend their budget again.
const NAME: &str = ".run-name.json";
const JOURNALS: &str = ".secure-sums";
/// On top of an answer's tensors.
const MOST_JSON_BYTES: usize = 1 << 24;
/// For an exchange that does not declare its tensors.
const MOST_UNDECLARED_BYTES: usize = 1 << 30;

struct Coordinator<'a> {
    settings: &'a Settings,
    roll: RollCall<'a>,
    run: String,
    /// Of the secure sums since the state was last stored.
    journals: PathBuf,
    best_round: Option<usize>,
    /// Whether the run has ended once, so that the last step is only for the sites that missed it.
    has_results: bool,
}

impl Backend for Coordinator<'_> {
    fn sites(&self) -> usize {
        self.roll.sites.len()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn privacy(&self) -> &Privacy {
        &self.settings.privacy
    }

    fn key_ring(&self) -> Result<KeyRing> {
        Ok(key_ring(&self.settings.privacy, &self.run).0)
    }

    fn needed(&self, attendance: Attendance, asked: usize) -> usize {
        match attendance {
            Attendance::Everyone => asked,
            Attendance::Quorum => self.settings.deployment.quorum_of(asked),
            Attendance::AtLeast(fewest) => fewest,
        }
    }

    fn journal(&self, name: &str) -> Result<Journal> {
        let path = self.journals.join(format!("{name}.json"));
        if path.exists() { files::read_json(&path) } else { Ok(Journal::default()) }
    }

    fn keep_journal(&mut self, name: &str, journal: &Journal) -> Result<()> {
        files::write_json(&self.journals.join(format!("{name}.json")), journal)
    }

    fn ask(&mut self, step: &Step, receive: &mut Receiver) -> Result<()> {
        let Settings { deployment, evaluation, training, .. } = step.plan.map_or(self.settings, |plan| &plan.settings);
        let (mut requests, mut round, mut is_last) = (Vec::new(), None, false);
        for &site in &step.sites {
            let question = (step.question)(site)?;
            (round, is_last) = (question.round(), matches!(question, Question::Finish(_)));
            let (task, payload) = Task::of(&question)?;
            // Settings that cannot work for one kind of data give nothing, and a site with that kind says why.
            let common = |is_table| match task {
                Task::Hello => self.settings.common_to_sites(is_table, &self.roll.runtime.registry).unwrap_or_default(),
                _ => Default::default(),
            };
            let request = Request {
                version: VERSION.into(),
                run: self.run.clone(),
                agreement: step.plan.map(|plan| plan.agreement()),
                best_round: self.best_round,
                settings: common(false),
                table_settings: common(true),
                task,
                letters: if let Question::Masked(_, letters) = question { Some(letters) } else { None },
            };
            requests.push((site, pack(&request, payload.as_deref())?));
        }
        let quorum = if is_last && self.has_results { 0 } else { self.needed(step.attendance, requests.len()) };
        let declared = step.declared.between_real_sites();
        // In the last step a site may train alone as well, for all the rounds in one go.
        let rounds = if is_last && evaluation.alone != Some(false) { training.rounds } else { 0 };
        let (timeout, tensor_bytes) = (deployment.timeout.saturating_mul(rounds as u32 + 1), declared.tensor_bytes());
        let most_bytes = MOST_JSON_BYTES + tensor_bytes.unwrap_or(MOST_UNDECLARED_BYTES);
        let answers =
            self.roll.ask(Call { step: &step.label, requests, quorum, timeout, most_bytes }, |site, bytes| {
                let message = declared.open(bytes, round)?;
                if !declared.is_protected() {
                    (step.screen)(site, &message)?;
                }
                Ok((message, bytes.len() as u64))
            })?;
        answers.into_iter().try_for_each(|(site, (message, bytes))| receive(site, message, bytes))
    }

    fn end_round(&mut self, progress: &Progress) -> Result<()> {
        self.best_round = progress.best.as_ref().map(|(_, best)| best.round);
        Ok(())
    }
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
    let (folder, given) = (Folder(out.as_ref().to_owned()), without_data(config));
    let afresh = Settings::new(&given, &runtime.registry)?;
    check(&afresh)?;
    let mut names = sites.to_vec();
    names.sort_by_cached_key(|name| natural_order(name));
    names.dedup();
    if names.len() < sites.len().max(afresh.training.clients_per_round.unwrap_or(1)) {
        refuse!("the sites must have different names, and be no fewer than `training.clients_per_round`");
    }
    afresh.check_sites(names.len())?;
    if afresh.privacy.secure_sum && key_ring(&afresh.privacy, "").1 != names {
        refuse!("`privacy.roster` must hold the public key of each site and of no other; `fedken deploy` writes it");
    }
    let _lock = folder.lock(false)?;
    let settings = &Settings::load(&folder.config_for(&given, true, runtime)?.0, runtime)?;
    if folder.is_finished() && !folder.has_reached(settings.training.rounds)? {
        return Err(Error::in_file(
            &folder.0,
            "holds a finished deployment, which cannot be extended; start a new one",
        ));
    }
    let roll = RollCall { transport, sites: &names, log: folder.0.join("faults.jsonl"), runtime };
    let (path, journals) = (folder.state_path().join(STATE), folder.0.join(JOURNALS));
    let run = if settings.privacy.is_on() { lasting_name(&folder)? } else { new_name()? };
    let mut coordinator =
        Coordinator { settings, roll, run, journals: journals.clone(), best_round: None, has_results: false };
    let save = |state: &mut RunState, progress: &Progress| {
        state.save(&path, progress).map(|()| _ = std::fs::remove_dir_all(&journals))
    };
    let (mut state, program, mut progress) = if path.exists() {
        RunState::load(&path, settings)?
    } else {
        runtime.monitor.stage("waiting for every site", 0);
        let program = Program::agree(&mut coordinator, settings, &names, runtime)?;
        (RunState::new(coordinator.run.clone(), &program.roster), program.clone(), program.start())
    };
    if !state.members.iter().map(|member| &member.name).eq(&names) {
        let before = listed(state.members.iter().map(|member| &member.name));
        return Err(Error::in_file(&folder.0, format!("holds a run of other sites: {before}")));
    }
    (coordinator.run, coordinator.has_results) = (state.run.clone(), names.iter().any(|name| state.has_finished(name)));
    coordinator.end_round(&progress)?;
    // With the algorithm that suits the sites' data.
    let settings = &program.plan.settings;
    if !folder.is_finished() {
        folder.write_config(&settings.config)?;
    }

    // The state is stored after each round, so a restart repeats at most the one that was under way.
    state.save(&path, &progress)?;
    let mut log = folder.log(&progress.history.traces)?;
    program.run_rounds(&mut coordinator, &mut progress, "training", runtime, |progress| {
        save(&mut state, progress).and_then(|()| progress.history.traces.last().map_or(Ok(()), &mut log))
    })?;
    if state.closing_bytes.is_none() {
        let gathered = program.gather(&mut coordinator, progress.kept().result()?, &mut progress.history, runtime)?;
        (state.shared, state.closing_bytes) =
            (Some(gathered.shared.save(&folder.shared_path())?), Some(gathered.bytes));
        save(&mut state, &progress)?;
    }
    let shared = SharedState::load(&folder.shared_path(), state.shared.as_ref())?;
    let waiting: Vec<usize> = (0..names.len()).filter(|&site| !state.has_finished(&names[site])).collect();
    if !waiting.is_empty() {
        let collect = |site: usize, results| _ = state.results.insert(names[site].clone(), results);
        let done = program.finish(&mut coordinator, &shared.header, waiting, collect, runtime)?;
        state.silent.extend(done.into_iter().filter(|_| settings.privacy.is_on()).map(|site| names[site].clone()));
        save(&mut state, &progress)?;
    }

    let summary = summary(&program, &progress, &state, &shared.header);
    runtime.tell(&summary.notes);
    folder.reopen(&settings.config)?;
    settings.model.pretrained.iter().try_for_each(|pretrained| pretrained.save(&folder.pretrained_path()))?;
    report::write_run(&folder, &summary, &Details::default(), &[])?;
    let manifest = Manifest::new(Fingerprint::of_deployment(settings), shared.checksum, None);
    folder.finish(&summary, &Details::default(), manifest).map(|()| summary)
}

fn new_name() -> Result<String> {
    Ok(hex(&secret_bytes()?[..8]))
}

fn lasting_name(folder: &Folder) -> Result<String> {
    let path = folder.0.join(NAME);
    if !path.exists() {
        files::write_json(&path, &new_name()?)?;
    }
    files::read_json(&path)
}

fn summary(program: &Program, progress: &Progress, state: &RunState, shared: &SharedState) -> Summary {
    let (settings, history, sites) = (&program.plan.settings, &progress.history, &program.roster.members);
    let steps = program
        .declarations()
        .iter()
        .map(DeclaredStep::between_real_sites)
        .filter(|step| !step.sends.is_empty())
        .collect();
    let mut summary = Summary::of_training(&program.plan, history, progress.kept().round).with_steps(steps);
    summary.privacy = program.guarantee(true);
    summary.cost.detector_bytes_uploaded = state.closing_bytes.unwrap_or(0);
    summary.cost.wall_seconds = summary.cost.train_wall_seconds;
    let asked = settings.training.clients_per_round.unwrap_or(sites.len());
    let short = listed(history.traces.iter().filter(|trace| trace.clients < asked).map(|trace| trace.round));
    let absent = listed(sites.iter().map(|site| &site.name).filter(|name| !state.has_finished(name)));
    let notes = [
        (!short.is_empty()).then(|| format!("some sites are missing from the rounds {short}; see faults.jsonl")),
        (!absent.is_empty())
            .then(|| format!("no model yet at {absent}; start the coordinator again once they are back")),
    ];
    summary.notes.extend(notes.into_iter().flatten().chain(program.notes(shared)));
    let results = sites.iter().enumerate().filter_map(|(index, site)| {
        Some(ClientSummary { bytes_uploaded: history.bytes_of(index), ..state.results.get(&site.name)?.clone() })
    });
    let summary = Tabulation::of(results).finish(summary, &settings.detection).0;
    if summary.results_stay_at_sites() { Summary { weights_sha256: String::new(), ..summary } } else { summary }
}

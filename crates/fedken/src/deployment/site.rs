//! A real site. All that it remembers between requests is on its disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::site_log::record;
use super::site_store::Store;
use super::site_vault::{SUMS, SiteVault};
use super::wire::{Payload, Reply, Request, Task, VERSION, pack, unpack};
use crate::client::{Client, OutlierSamples, RunPlan};
use crate::config::Config;
use crate::data::{ClientData, Dataset, Division};
use crate::evaluation::{ClientSummary, Guarantee, Summary, Tabulation, TestSets};
use crate::federation::protected::Vault;
use crate::federation::steps::hello::check_data;
use crate::federation::{Participant, Premises, Program, Question};
use crate::predictor::{Fitted, SiteModel};
use crate::protocol::DeclaredStep;
use crate::run::{advice, alone_at_site, divide_site};
use crate::settings::Settings;
use crate::store::settings_file::{self, StoredSettings};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::memo::Memo;
use crate::support::text::short_hash;
use crate::{ErrorKind, Result, Runtime};

const DATA: &str = "data";
const SETTINGS: &str = "config.toml";
const MODEL: &str = "model.safetensors";

/// One site of a deployment. Its own settings decide what it sends; a request cannot change them.
pub struct Site {
    name: String,
    folder: PathBuf,
    settings: Settings,
}

impl Site {
    /// `config` holds the common settings and the site's own `data.path`. In `folder` it keeps its
    /// state and a record of what it sends, and at the end `model.safetensors` and `summary.json`.
    pub fn new(config: &Config, name: &str, folder: impl AsRef<Path>, runtime: &Runtime) -> Result<Self> {
        let mut config = config.clone();
        config.entries.retain(|key, _| !key.starts_with("partition."));
        let settings = Settings::load(&config, runtime)?;
        super::check(&settings)?;
        Ok(Self { name: name.to_owned(), folder: folder.as_ref().to_owned(), settings })
    }

    /// The reply to a request; the same request always gets the same. A failure is told to the
    /// runtime's listener in full, and to the coordinator only in general words.
    pub fn answer(&self, request: &[u8], runtime: &Runtime) -> Result<Vec<u8>> {
        // The process of an earlier request may still be at work.
        let _lock = files::lock(&self.folder.join("state"), true)?;
        let failure = |cause: &str| Ok((None, pack(&Reply::Failed(cause.to_owned()), None)?));
        let version = unpack::<serde_json::Value>(request)?.0["version"].take();
        let read = (version == VERSION).then(|| unpack::<Request>(request)).transpose()?;
        let task = read.as_ref().map_or("unknown", |(request, _)| request.task.name());
        let (declared, reply) = match &read {
            None => failure(&format!("it has fedken {VERSION}; install the same version everywhere")),
            Some((request, _))
                if let [Some(difference), Some(_)] =
                    [false, true].map(|is_table| self.difference(request, is_table, runtime)) =>
            {
                failure(&difference)
            }
            Some((request, frame)) => match runtime.install(|| self.work(request, *frame, runtime)) {
                Ok((declared, sealed)) => Ok((Some(declared), pack(&Reply::Tensors, Some(&sealed))?)),
                Err(error) => {
                    runtime.tell(&[format!("cannot {task}: {error}")]);
                    match error.kind() {
                        ErrorKind::Interrupted => Err(error),
                        _ if error.is_past_ceiling() => {
                            failure("its privacy budget does not allow it; its own log has the cause")
                        }
                        // These say nothing of its data.
                        ErrorKind::Input if matches!(request.task, Task::Keys(_)) => {
                            failure(&error.to_string().replace(&*self.folder.to_string_lossy(), ""))
                        }
                        _ if error.is_divergence() => failure("its training diverged; lower `training.learning_rate`"),
                        ErrorKind::Input => failure("its data or its settings are at fault; its own log has the cause"),
                        _ => failure("its machine failed, as with a full disk; its own log has the cause"),
                    }
                }
            },
        }?;
        record(&self.folder, task, declared.as_ref(), &reply).map(|()| reply)
    }

    /// Which of the settings that all must have alike is not, if this is the first request.
    fn difference(&self, request: &Request, is_table: bool, runtime: &Runtime) -> Option<String> {
        let Task::Hello = request.task else { return None };
        let own = self.settings.common_to_sites(is_table, &runtime.registry).ok()?;
        let theirs = if is_table { &request.table_settings } else { &request.settings };
        let key = own.keys().chain(theirs.keys()).find(|key| own.get(*key) != theirs.get(*key))?;
        let [here, there] = [&own, theirs].map(|all| all.get(key).map_or("unset", String::as_str));
        Some(format!("its `{key}` is {here}, and the coordinator's {there}; give all the same settings"))
    }

    fn work(&self, request: &Request, frame: Option<&[u8]>, runtime: &Runtime) -> Result<(DeclaredStep, Vec<u8>)> {
        let (store, payload) = (Store::open(&self.folder, &request.run)?, request.task.read(frame)?);
        let (name, folder, run) = (&*self.name, &*self.folder, &*request.run);
        let (settings, division) = match &request.task {
            Task::Hello => self.begin(request, &store, runtime)?,
            Task::Keys(call) => {
                let settings = &Settings::new(&self.settings_of_run(&store, runtime)?, &runtime.registry)?;
                return Ok((
                    call.stage.declare(),
                    call.answer(settings, &SiteVault { name, folder, store: &store, settings, run })?,
                ));
            }
            _ => self.go_on(request, &store, runtime)?,
        };
        let vault = &SiteVault { name, folder, store: &store, settings: &settings, run };
        let ledger = vault.ledger()?;
        if let Task::Hello = request.task {
            ledger.iter().try_for_each(|ledger| ledger.check_room())?;
            settings.privacy.secure_sum.then(|| vault.identity()).transpose()?;
        }
        let plan = request
            .agreement
            .clone()
            .map(|agreement| {
                RunPlan::new(&settings, agreement).map(|plan| Arc::new(plan.fitted_to(&division.dataset.inputs)))
            })
            .transpose()?;
        let result =
            if let Payload::Shared(shared) = &payload { short_hash(&shared.download.encode()?) } else { String::new() };
        let (best_round, memo) = (request.best_round, Memo::new(0));
        let premises = &OnDisk {
            site: self,
            settings: &settings,
            plan: plan.as_ref(),
            division,
            store: &store,
            vault,
            best_round,
            result,
            memo,
            runtime,
        };
        let (question, site) = (
            request.task.question(&payload)?,
            Participant { premises, vault, settings: &settings, plan: plan.as_ref(), runtime },
        );
        let question = request
            .letters
            .iter()
            .fold(question, |question, letters| Question::Masked(Box::new(question), letters.clone()));
        let declared = question.declared_by(&site)?;
        question.answer(&declared, &site).map(|sealed| (declared, sealed))
    }

    /// Reads the data, once for the whole run. Later changes to the files do not reach it.
    fn begin(&self, request: &Request, store: &Store, runtime: &Runtime) -> Result<(Settings, Division)> {
        let dataset = self.settings.reader().site(&self.settings.data.path, &self.name, runtime)?;
        let is_table = dataset.inputs.table().is_some();
        if let Some(difference) = self.difference(request, is_table, runtime) {
            refuse!("for this kind of data, {difference}");
        }
        let settings = self.settings.clone().suited_to(is_table, &runtime.registry)?;
        let division = divide_site(&settings, &self.name, dataset, runtime)?;
        check_data(&division.clients[0], &settings)?;
        runtime.tell(&test_sets(&settings, &division, runtime)?.1);
        if store.path(SUMS).exists() {
            let is_same = StoredSettings::read(&store.path(SETTINGS))?.check_same(&settings, None).is_ok();
            if !is_same || Dataset::stored(&store.path(DATA))?.inputs.digests() != division.dataset.inputs.digests() {
                refuse!(
                    "this site's data or settings have changed since it gave its first sums in this run; put them back, or \
                     start a new run by moving the coordinator's `run` folder away"
                );
            }
        }
        settings_file::write(&store.path(SETTINGS), &settings.config)?;
        division.dataset.store(&store.path(DATA)).map(|()| (settings, division))
    }

    /// With the defaults that the run began with.
    fn settings_of_run(&self, store: &Store, runtime: &Runtime) -> Result<Config> {
        let (path, given) = (store.path(SETTINGS), self.settings.config.only(|key| self.settings.config.is_given(key)));
        let stored = match path.exists() {
            true => StoredSettings::read(&path)?,
            false if self.settings.privacy.is_on() => refuse!("this site has not been introduced to that run"),
            false => StoredSettings::unwritten(&given, &runtime.registry)?,
        };
        Ok(stored.continued(&given, &runtime.registry))
    }

    /// The settings and the data that the run began with.
    fn go_on(&self, request: &Request, store: &Store, runtime: &Runtime) -> Result<(Settings, Division)> {
        let settings = Settings::load(&self.settings_of_run(store, runtime)?, runtime)?;
        // By leaving classes out in turn, a coordinator could find which ones the site has.
        let public = settings.data.reading.classes.as_ref();
        if request.agreement.as_ref().zip(public).is_some_and(|(agreement, public)| agreement.classes != *public) {
            refuse!("the request's classes are not those of `data.classes`");
        }
        let mut dataset = Dataset::stored(&store.path(DATA))?;
        request.agreement.iter().for_each(|agreement| dataset.adopt_spellings(&agreement.classes));
        let division = divide_site(&settings, &self.name, dataset, runtime)?;
        if let Some(agreement) = &request.agreement {
            if !agreement.preprocessing.is_sound() {
                refuse!("the request does not say what the sites agreed on");
            }
            if let Some(class) =
                division.clients[0].own_class_names().iter().find(|class| !agreement.classes.contains(class))
            {
                refuse!("the class `{class}` is not among those that the sites agreed on");
            }
        }
        Ok((settings, division))
    }
}

/// With the notes on the data.
fn test_sets(settings: &Settings, division: &Division, runtime: &Runtime) -> Result<(TestSets, Vec<String>)> {
    let reader = settings.reader().beside(&division.dataset.inputs);
    let test_sets = TestSets::new(&settings.detection, division, &reader, &settings.random(), runtime)?;
    let skipped = test_sets.skipped.iter().map(ToString::to_string).collect();
    let notes = [
        division.dataset.notes.clone(),
        skipped,
        advice::about_samples(division, &test_sets),
        advice::about_columns(division),
        advice::about_wild_cells(division, settings.data.scales_robustly).into_iter().collect(),
    ];
    Ok((test_sets, notes.concat()))
}

/// A site while it answers one request.
struct OnDisk<'a> {
    site: &'a Site,
    settings: &'a Settings,
    plan: Option<&'a Arc<RunPlan>>,
    division: Division,
    store: &'a Store,
    vault: &'a SiteVault<'a>,
    best_round: Option<usize>,
    /// A hash of the weights that its model is made of.
    result: String,
    memo: Memo,
    runtime: &'a Runtime,
}

impl Premises for OnDisk<'_> {
    fn data(&self) -> &ClientData {
        &self.division.clients[0]
    }

    fn client(&self, plan: &Arc<RunPlan>, rounds_done: usize) -> Result<Arc<Client>> {
        let mut client =
            Client::new(plan.clone(), self.data().clone(), OutlierSamples::given(self.division.outliers.clone()));
        self.store.restore(&mut client, rounds_done).map(|()| Arc::new(client))
    }

    fn train(
        &self,
        plan: &Arc<RunPlan>,
        rounds_done: usize,
        train: &mut dyn FnMut(&mut Client) -> Result<()>,
    ) -> Result<()> {
        self.store.check_not_past(rounds_done)?;
        let mut client = Arc::unwrap_or_clone(self.client(plan, rounds_done)?);
        train(&mut client)?;
        self.store.keep(&client, rounds_done + 1, self.best_round)
    }

    fn model(&self, plan: &RunPlan, make: &dyn Fn() -> Result<SiteModel>, needed_again: bool) -> Result<SiteModel> {
        let path = self.store.path(&format!("personal-{}.safetensors", self.result));
        if path.exists() {
            return SiteModel::read(&path, self.settings.model.frozen_body(), &self.runtime.registry);
        }
        let model = make()?;
        if needed_again && plan.settings.training.rounds > 0 {
            model.write(&path, false)?;
        }
        Ok(model)
    }

    fn memo(&self) -> &Memo {
        &self.memo
    }

    fn settle(&self, model: &SiteModel, detectors: &[Fitted], own_weight: Option<f64>) -> Result<ClientSummary> {
        let Self { settings, division, runtime, .. } = self;
        let (test_sets, mut notes) = test_sets(settings, division, runtime)?;
        notes.extend(model.warning());
        notes.extend(self.plan.and_then(|plan| advice::about_mistaken_columns(plan, division)));
        let client = self.plan.map(|plan| self.client(plan, model.rounds)).transpose()?;
        let rounds_trained = client.map_or(0, |client| client.site.rounds_trained);
        if rounds_trained == 0 && settings.training.rounds > 0 {
            notes.push(
                "this site took part in no round, or has lost its `state` folder; any private layers are untrained"
                    .into(),
            );
            runtime.tell(&notes[notes.len() - 1..]);
        }
        let results = ClientSummary {
            own_weight,
            alone_accuracy: alone_at_site(settings, division, rounds_trained, runtime)?,
            ..test_sets.score(0, (model, detectors), self.data(), runtime)?
        };
        if let Some(ledger) = self.vault.ledger()? {
            notes.push(ledger.note());
            runtime.tell(&notes[notes.len() - 1..]);
        }
        let privacy = self.plan.and_then(|plan| {
            let (sites, columns) = (
                plan.sites.unwrap_or(settings.privacy.roster.len()),
                division.dataset.inputs.rows().map(|(width, _)| width),
            );
            Guarantee::of(settings, &Program::steps_of(plan, columns, false), sites, true)
        });
        let training = Summary { notes, privacy, skipped: test_sets.skipped, ..Summary::of_model(model) };
        let (summary, _) = Tabulation::of([results.clone()]).finish(training, &settings.detection);
        // A later run replaces the files at the top, so each run keeps its own too.
        for folder in [self.store.path(""), self.site.folder.clone()] {
            model.save(folder.join(MODEL))?;
            files::write_json(&folder.join("summary.json"), &summary)?;
        }
        runtime.tell(&[format!("this site's model is {}", self.site.folder.join(MODEL).display())]);
        Ok(results)
    }
}

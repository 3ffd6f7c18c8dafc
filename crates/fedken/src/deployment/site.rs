//! A real site. All that it remembers between requests is on its disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::site_log::record;
use super::site_premises::{OnDisk, test_sets};
use super::site_store::{DATA, EARLIER, SETTINGS, Store};
use super::site_vault::{SUMS, SiteVault};
use super::update::updating;
use super::wire::{Payload, Reply, Request, Task, VERSION, pack, unpack};
use crate::client::{Agreement, RunPlan, train_newcomer};
use crate::config::{Config, Meaning};
use crate::data::{ClientData, Dataset, Division, Part};
use crate::federation::protected::Vault;
use crate::federation::steps::hello::check_data;
use crate::federation::{Participant, Question};
use crate::protocol::DeclaredStep;
use crate::run::{advice, divide_site};
use crate::settings::{Earlier, Settings};
use crate::store::Inheritance;
use crate::store::settings_file::{self, StoredSettings};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::memo::Memo;
use crate::support::text::short_hash;
use crate::{ErrorKind, Result, Runtime};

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
        let (of_run, mut payload) = (&Store::open(&self.folder, &request.run)?, request.task.read(frame)?);
        let (name, folder, run, fold) = (&*self.name, &*self.folder, &*request.run, request.fold);
        let (store, changed) = (&of_run.of_fold(fold), &*request.changed);
        let (settings, mut division) = match &request.task {
            Task::Hello if fold.is_none() => self.begin(request, of_run, runtime)?,
            Task::Keys(call) => {
                let settings = Settings::new(&self.settings_of_run(of_run, runtime)?, &runtime.registry)?;
                let settings = &in_fold(of_run.completed(settings, runtime)?, fold, runtime)?;
                let vault = &SiteVault { name, folder, of_run, store, settings, run, fold, changed };
                return Ok((call.stage.declare(), call.answer(settings, vault)?));
            }
            _ => self.go_on(request, of_run, runtime)?,
        };
        if let Some(Agreement { classes, admission, .. }) = &request.agreement {
            if settings.privacy.budget.is_some()
                && (admission.left_out.len() + admission.delayed.len() > 0 || admission.fewest_in_part > 1)
            {
                refuse!("under a budget no class is left out");
            }
            division.admit_late(classes, admission, settings.privacy.min_count.0);
            check_classes(request, &division.clients[0], classes)?;
        }
        let vault = &SiteVault { name, folder, of_run, store, settings: &settings, run, fold, changed };
        let ledger = vault.ledger()?;
        if let Task::Hello = request.task {
            ledger.iter().try_for_each(|ledger| ledger.check_room())?;
            if settings.privacy.secure_sum {
                fold.map_or_else(|| vault.totals().begin(&division.clients[0]), |_| Ok(()))?;
                vault.identity()?;
            }
        }
        let mut plan = request
            .agreement
            .clone()
            .map(|agreement| {
                RunPlan::new(&settings, agreement).map(|plan| Arc::new(plan.fitted_to(&division.dataset.inputs)))
            })
            .transpose()?;
        let mut newcomer = None;
        if let (true, Task::Finish, Payload::Shared(shared)) = (request.joins, &request.task, &mut payload) {
            let (own_plan, client) = train_newcomer(&settings, shared, &division, runtime)?;
            (plan, newcomer) = (Some(own_plan), Some(Arc::new(client)));
        }
        let result =
            if let Payload::Shared(shared) = &payload { short_hash(&shared.download.encode()?) } else { String::new() };
        let (best_round, memo) = (request.best_round, Memo::new(0));
        let premises = &OnDisk {
            folder,
            newcomer,
            settings: &settings,
            plan: plan.as_ref(),
            division,
            store,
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
        let mut settings = self.settings.clone().suited_to(is_table, &runtime.registry)?;
        let before = request.earlier.as_ref().map(|earlier| Store::open(&self.folder, &earlier.run)).transpose()?;
        if let Some((earlier, before)) = request.earlier.clone().zip(before.as_ref()) {
            let placement = before.placement(&self.name, &earlier, &settings, runtime)?;
            settings = updating(settings, Earlier { placement, ..earlier }, runtime)?;
        }
        let dataset = before.iter().try_fold(dataset, |now, before| before.updated_data(&self.name, now, &settings))?;
        let division = divide_site(&settings, &self.name, dataset, runtime)?;
        runtime.tell(division.changes().map(advice::about_changes).as_slice());
        check_data(&division.clients[0], &settings)?;
        runtime.tell(&test_sets(&settings, &division, runtime)?.1);
        if files::entries(&store.path(""))?
            .iter()
            .map(|path| files::name(path))
            .any(|name| name == SUMS || name.starts_with("fold-"))
        {
            let began = store.completed(settings.clone(), runtime)?.earlier.filter(|_| store.path(EARLIER).exists());
            let [began, now] = [&began, &settings.earlier].map(|earlier| earlier.as_ref().map(|earlier| &earlier.run));
            let is_same =
                began == now && StoredSettings::read(&store.path(SETTINGS))?.check_same(&settings, None).is_ok();
            if !is_same || Dataset::stored(&store.path(DATA))?.inputs.digests() != division.dataset.inputs.digests() {
                refuse!(
                    "this site's data or settings have changed since it gave its first sums in this run; put them back, or \
                     start a new run by moving the coordinator's `run` folder away"
                );
            }
            return self.go_on(request, store, runtime);
        }
        match settings.earlier.as_deref().zip(before) {
            Some((earlier, before)) => {
                store.take_over(&before, earlier.round)?;
                Inheritance { earlier: earlier.clone(), result: None }.save(&store.path(EARLIER))?;
            }
            None if store.path(EARLIER).exists() => refuse!("that run began as an update"),
            None => {}
        }
        settings_file::write(&store.path(SETTINGS), &settings.config)?;
        division.dataset.store(&store.path(DATA))?;
        if settings.evaluation.folds.is_some() {
            self.folds(&settings, Dataset::stored(&store.path(DATA))?, runtime)?;
        }
        Ok((settings, division))
    }

    /// Each takes its own shots from all that the site has.
    fn folds(&self, settings: &Settings, dataset: Dataset, runtime: &Runtime) -> Result<Vec<Division>> {
        let (mut whole, count) = (settings.clone(), settings.evaluation.folds.unwrap_or(0));
        whole.data.shots = None;
        match divide_site(&whole, &self.name, dataset, runtime)?.folds(count, &settings.data, &settings.random()) {
            folds if folds.len() == count => Ok(folds),
            _ => refuse!("some fold leaves this site nothing to train on; lower `evaluation.folds`, or leave it out"),
        }
    }

    /// With the defaults that the run began with.
    fn settings_of_run(&self, store: &Store, runtime: &Runtime) -> Result<Config> {
        let (path, given) = (store.path(SETTINGS), self.settings.config.only(|key| self.settings.config.is_given(key)));
        let stored = match path.exists() {
            true => StoredSettings::read(&path)?,
            false if self.settings.privacy.is_on() => refuse!("this site has not been introduced to that run"),
            false => StoredSettings::unwritten(&given, &runtime.registry)?,
        };
        let config = stored.continued(&given, &runtime.registry);
        // A coordinator could name an old run, whose answers are paid for, and get them again under looser rules.
        let rules =
            |config: &Config| config.only(|key| key.starts_with("privacy.") && !Meaning::PerSite.of(key)).texts();
        if rules(&config) != rules(&stored.config) {
            refuse!("the settings under `privacy` have changed since that run began; start a new run");
        }
        Ok(config)
    }

    /// The settings and the data that the run began with.
    fn go_on(&self, request: &Request, store: &Store, runtime: &Runtime) -> Result<(Settings, Division)> {
        let settings = Settings::load(&self.settings_of_run(store, runtime)?, runtime)?;
        let settings = in_fold(store.completed(settings, runtime)?, request.fold, runtime)?;
        // By leaving classes out in turn, a coordinator could find which ones the site has.
        let public = settings.data.reading.classes.as_ref();
        let are_public = |(classes, public): (&Vec<String>, &Vec<String>)| {
            classes.len() == public.len() && public.iter().all(|class| classes.contains(class))
        };
        if !request.agreement.as_ref().map(|agreement| &agreement.classes).zip(public).is_none_or(are_public) {
            refuse!("the request's classes are not those of `data.classes`");
        }
        let mut dataset = Dataset::stored(&store.path(DATA))?;
        request.agreement.iter().for_each(|agreement| dataset.adopt_spellings(&agreement.classes));
        let division = match request.fold {
            Some(fold) => self.folds(&settings, dataset, runtime)?.swap_remove(fold),
            None => divide_site(&settings, &self.name, dataset, runtime)?,
        };
        if request.agreement.as_ref().is_some_and(|agreement| !agreement.preprocessing.is_sound()) {
            refuse!("the request does not say what the sites agreed on");
        }
        Ok((settings, division))
    }
}

/// Only a site that comes late may bring classes that the others did not agree on.
fn check_classes(request: &Request, data: &ClientData, agreed: &[String]) -> Result<()> {
    let may_add = matches!(request.task, Task::Hello) || (request.joins && matches!(request.task, Task::Finish));
    if let Some(class) = data.own_class_names().iter().find(|class| !may_add && !agreed.contains(class)) {
        refuse!("the class `{class}` is not among those that the sites agreed on");
    }
    if data.part(Part::Train).is_empty() {
        refuse!("all of this site's training samples are of classes with too few people under `privacy.min_count`");
    }
    Ok(())
}

fn in_fold(settings: Settings, fold: Option<usize>, runtime: &Runtime) -> Result<Settings> {
    match fold {
        None => Ok(settings),
        Some(fold) if settings.evaluation.folds.is_some_and(|count| fold < count) => {
            settings.for_accuracy(&runtime.registry)
        }
        Some(_) => refuse!("under this site's settings there is no such fold"),
    }
}

//! A site's answer to each request. All that it remembers is on its disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::protocol::{Introduction, Reply, Request, Task, common_keys, pack, unpack};
use super::site_store::{Store, record};
use crate::config::{Config, Settings};
use crate::data::{Dataset, Division};
use crate::engine::{Tensors, archive};
use crate::evaluation::{Common, Exam, Material, ScoreGroups, SiteModel, Summary};
use crate::federation::message::Download;
use crate::federation::{Blueprint, Client, OutlierSamples};
use crate::run::{advice, alone_at_site, divide_site};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::short_hash;
use crate::{ErrorKind, Result, Runtime};

const DATA: &str = "data";
const MODEL: &str = "model.safetensors";

/// One site of a deployment. Its own settings decide what it sends; a request cannot change them.
pub struct Site {
    name: String,
    folder: PathBuf,
    settings: Settings,
}

/// A client with what it was made from.
struct Party {
    client: Client,
    division: Division,
    store: Store,
    rounds_done: usize,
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
        let (request, frames): (Request, _) = unpack(request)?;
        let own_version = env!("CARGO_PKG_VERSION");
        let failure = |cause: &str| pack(&Reply::Failed(cause.to_owned()), &[]);
        let reply = match request.version == own_version {
            false => failure(&format!("it has fedken {own_version}; install the same version everywhere")),
            true => runtime.install(|| self.work(&request, &frames, runtime)).or_else(|error| {
                runtime.tell(&[format!("cannot {}: {error}", request.task.name())]);
                match error.kind() {
                    ErrorKind::Interrupted => Err(error),
                    _ if error.is_divergence() => failure("its training diverged; lower `training.learning_rate`"),
                    ErrorKind::Input => failure("its data or its settings are at fault; its own log has the cause"),
                    _ => failure("its machine failed, as with a full disk; its own log has the cause"),
                }
            }),
        }?;
        record(&self.folder, request.task.name(), &reply).map(|()| reply)
    }

    fn work(&self, request: &Request, frames: &[&[u8]], runtime: &Runtime) -> Result<Vec<u8>> {
        let store = Store::open(&self.folder, &request.run)?;
        let Some(&result) = frames.first() else { return pack(&Reply::Hello(self.introduce(&store, runtime)?), &[]) };
        let mut party = self.party(request, store, result, runtime)?;
        let (detection, random) = (&self.settings.detection, self.settings.random());
        let extra = || {
            frames.get(1).map_or(Ok(Tensors::new()), |frame| archive::decode::<()>(frame).map(|(_, tensors)| tensors))
        };
        match &request.task {
            Task::Hello => refuse!("a first request has no weights"),
            Task::Train => {
                party.store.check_not_past(party.rounds_done)?;
                let upload = party.client.train(result, runtime)?;
                party.store.keep(&party.client, party.rounds_done + 1, request.best_round)?;
                pack(&Reply::Tensors, &[&upload])
            }
            Task::Validate { testing } => {
                let testing = *testing && self.settings.evaluation.test_from_round.is_some();
                pack(&Reply::Tallies(party.client.accuracy(result, testing, runtime)?), &[])
            }
            Task::Share { exchange, round } => {
                let Some(exchange) = detection.exchanges().remove(exchange) else {
                    refuse!("this site does not share {exchange}")
                };
                let material = Material::gather(
                    detection,
                    &self.personal_model(&party, result, runtime)?,
                    &party.client.data,
                    &random,
                    runtime,
                )?;
                pack(&Reply::Tensors, &[&archive::encode(round, &material.share(&*exchange, *round, &extra()?)?)?])
            }
            Task::Calibrate { .. } if !detection.pool_small_sites => refuse!("this site does not share its scores"),
            Task::Calibrate { exchanges } => {
                let (model, data) = (self.personal_model(&party, result, runtime)?, &party.client.data);
                let fit = detection.fit_client(
                    &model,
                    data,
                    &Common::unpack(exchanges.clone(), &extra()?, ScoreGroups::new()),
                    &random,
                    runtime,
                )?;
                pack(&Reply::Scores(detection.known_scores(&model, data, &fit.detectors, runtime)?), &[])
            }
            Task::Finish { exchanges, pool } => {
                let mut summary =
                    self.finish(&party, result, &Common::unpack(exchanges.clone(), &extra()?, pool.clone()), runtime)?;
                pack(&Reply::Results(Box::new(summary.clients.remove(0))), &[])
            }
        }
    }

    /// Reads the data, once for the whole run. Later changes to the files do not reach it.
    fn introduce(&self, store: &Store, runtime: &Runtime) -> Result<Introduction> {
        let settings = &self.settings;
        let dataset = Dataset::read_site(&settings.data.path, &self.name, &settings.data.reading, runtime)?;
        let division = divide_site(settings, &self.name, dataset, runtime)?;
        runtime.tell(&self.exam(&division, runtime)?.1);
        division.dataset.store(&store.path(DATA))?;
        let data = &division.clients[0];
        Ok(Introduction {
            hello: Client::hello(data),
            settings: common_keys(settings),
            borrows: settings.detection.borrows(data),
        })
    }

    /// With the notes on its data.
    fn exam(&self, division: &Division, runtime: &Runtime) -> Result<(Exam, Vec<String>)> {
        let Settings { detection, data, .. } = &self.settings;
        let exam = Exam::new(
            detection,
            division,
            &data.reading.beside(&division.dataset.inputs),
            &self.settings.random(),
            runtime,
        )?;
        let skipped = exam.skipped.iter().map(ToString::to_string).collect();
        let notes = [
            division.dataset.notes.clone(),
            skipped,
            advice::about_samples(division, &exam),
            advice::about_columns(division),
        ];
        Ok((exam, notes.concat()))
    }

    fn party(&self, request: &Request, store: Store, result: &[u8], runtime: &Runtime) -> Result<Party> {
        let Some(agreement) = request.agreement.clone().filter(|agreement| agreement.preprocessing.is_sound()) else {
            refuse!("the request does not say what the sites agreed on");
        };
        let mut dataset = Dataset::stored(&store.path(DATA))?;
        dataset.adopt_spellings(&agreement.classes);
        let division = divide_site(&self.settings, &self.name, dataset, runtime)?;
        let data = division.clients[0].clone();
        if let Some(class) = data.own_class_names().iter().find(|class| !agreement.classes.contains(class)) {
            refuse!("the class `{class}` is not among those that the sites agreed on");
        }
        let blueprint = Arc::new(Blueprint::new(&self.settings, agreement)?);
        let mut client = Client::new(blueprint, data, OutlierSamples::given(division.outliers.clone()))?;
        let rounds_done = archive::decode_header::<Download>(result)?.round;
        store.restore(&mut client, rounds_done)?;
        Ok(Party { client, division, store, rounds_done })
    }

    /// Several requests need it, and fine-tuning is costly.
    fn personal_model(&self, party: &Party, result: &[u8], runtime: &Runtime) -> Result<SiteModel> {
        let path = party.store.path(&format!("personal-{}.safetensors", short_hash(&result)));
        if !path.exists() {
            party.client.finish(result, runtime)?.store(&path)?;
        }
        SiteModel::read(&path, self.settings.model.frozen_body(), &runtime.registry)
    }

    fn finish(&self, party: &Party, result: &[u8], common: &Common, runtime: &Runtime) -> Result<Summary> {
        let (exam, notes) = self.exam(&party.division, runtime)?;
        let (model, mut summary) = exam.complete(
            self.personal_model(party, result, runtime)?,
            &party.client.data,
            common,
            &self.settings.random(),
            runtime,
        )?;
        summary.notes = notes.into_iter().chain(model.warning()).collect();
        if party.client.site.rounds_trained == 0 {
            let note =
                "this site took part in no round, or has lost its `state` folder; any private layers are untrained";
            runtime.tell(&[note.to_owned()]);
            summary.notes.push(note.to_owned());
        }
        if let Some(tally) = alone_at_site(&self.settings, &party.division, party.client.site.rounds_trained, runtime)?
        {
            summary.add_alone(&[tally]);
        }
        // A later run replaces the files at the top, so each run keeps its own too.
        for folder in [party.store.path(""), self.folder.clone()] {
            model.save(folder.join(MODEL))?;
            files::write_json(&folder.join("summary.json"), &summary)?;
        }
        runtime.tell(&[format!("this site's model is {}", self.folder.join(MODEL).display())]);
        Ok(summary)
    }
}

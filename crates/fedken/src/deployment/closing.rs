//! The coordinator after the rounds: statistics → calibration → each site's results.

use super::coordinator::Coordinator;
use super::protocol::{Reply, Task};
use super::roll_call::Question;
use crate::Result;
use crate::engine::{Matrix, Tensors, archive};
use crate::evaluation::{Common, Summary, Sums, Tally};
use crate::model::Classifier;
use crate::report::{self, Details};
use crate::run::{Fingerprint, SharedState};
use crate::support::error::refuse;
use crate::support::random::Random;
use crate::support::text::listed;
use crate::unknown::detector::{Exchange, Profile};

impl Coordinator<'_> {
    pub fn close(mut self) -> Result<Summary> {
        let result = self.kept().result()?;
        if self.ledger.closing_bytes.is_none() {
            let (mut common, mut bytes) = (Common::default(), 0);
            self.roll.runtime.stage("gathering statistics", 0);
            self.run_exchanges(&result, &mut common, &mut bytes)?;
            if self.ledger.pools_scores {
                self.pool_scores(&result, &mut common, &mut bytes)?;
            }
            SharedState::save(&self.folder.shared_path(), self.blueprint.agreement(), &result, &common)?;
            self.ledger.closing_bytes = Some(bytes);
            self.save()?;
        }
        self.roll.runtime.stage("finishing", 0);
        self.collect_results(&result, &SharedState::load(&self.folder.shared_path())?.common)?;
        self.save()?;

        let (summary, settings) = (self.summary(), &self.blueprint.settings);
        self.roll.runtime.tell(&summary.notes);
        self.folder.reopen(&settings.config)?;
        settings.model.pretrained.iter().try_for_each(|pretrained| pretrained.save(&self.folder.pretrained_path()))?;
        report::write_run(&self.folder, &summary, &Details::default(), &[])?;
        self.folder.finish(&summary, &Details::default(), Fingerprint::of_deployment(settings)).map(|()| summary)
    }

    fn run_exchanges(&mut self, result: &[u8], common: &mut Common, bytes: &mut u64) -> Result<()> {
        let blueprint = self.blueprint.clone();
        let detection = &blueprint.settings.detection;
        for (description, exchange) in
            detection.exchanges().into_iter().filter(|_| detection.share_statistics && blueprint.declaration.averages())
        {
            let (model, mut last) = (self.model_share(&*exchange)?, Tensors::new());
            for round in 0..exchange.rounds() {
                let task = Task::Share { exchange: description.clone(), round };
                let (step, requests) = (
                    format!("sharing {description}"),
                    self.to_all(&self.request(task, &[result, &archive::encode(&(), &last)?])?),
                );
                let question =
                    self.question(&step, requests, model.values().map(|matrix| matrix.rows() * matrix.columns()).sum());
                let shares = self.roll.ask(question, |_, _, message| {
                    let (of_round, share): (usize, Tensors) = archive::decode(message)?;
                    if let Some((name, _)) =
                        share.iter().find(|(name, matrix)| model.get(*name).map(Matrix::shape) != Some(matrix.shape()))
                    {
                        refuse!("its tensor `{name}` does not belong there, or has the wrong shape");
                    }
                    let mut alone = Sums::default();
                    alone.add(share.clone());
                    if of_round != round
                        || !alone.combine(&*exchange)?.unwrap_or_default().values().all(Matrix::is_finite)
                    {
                        refuse!("it is of another round, or gives no finite result");
                    }
                    Ok((share, message.len() as u64))
                })?;
                let mut sums = Sums::default();
                for (_, (share, size)) in shares {
                    *bytes += if share.is_empty() { 0 } else { size };
                    sums.add(share);
                }
                let Some(next) = sums.combine(&*exchange)? else { break };
                last = next;
            }
            common.results.insert(description, last);
        }
        Ok(())
    }

    /// The share of a made-up site with every class, which has every name and shape that a real share may.
    fn model_share(&self, exchange: &dyn Exchange) -> Result<Tensors> {
        let (network, classes, random) = (&self.blueprint.initial, self.blueprint.classes.clone(), &mut Random::new(0));
        let (rows, width) = (2 * classes.len(), network.input().size());
        let classifier = Classifier { members: vec![network.clone()], own: (0..classes.len()).collect(), vote: None };
        let [features, descriptors] = classifier.features_and_descriptors(&Matrix::filled(1, width, 0.0));
        let one = [features, descriptors, Matrix::filled(1, classes.len(), 0.0)];
        let [features, descriptors, logits] = one
            .map(|row| Matrix::new(rows, row.columns(), (0..rows * row.columns()).map(|_| random.normal()).collect()));
        let profile = Profile {
            counts: vec![2; classes.len()],
            labels: (0..rows).map(|row| row / 2).collect(),
            head: network.out_layer().0.stack(network.out_layer().1),
            classes,
            features,
            descriptors,
            logits,
        };
        exchange.contribute(&profile, &Tensors::new(), true, random.stream("share"))
    }

    fn pool_scores(&mut self, result: &[u8], common: &mut Common, bytes: &mut u64) -> Result<()> {
        let ((exchanges, tensors), detectors) = (common.pack(), self.blueprint.settings.detection.detectors.len());
        let requests =
            self.to_all(&self.request(Task::Calibrate { exchanges }, &[result, &archive::encode(&(), &tensors)?])?);
        let question = self.question("the calibration", requests, 0);
        let scores = self.roll.ask(question, |_, reply, _| match reply {
            Reply::Scores(groups)
                if groups.len() == detectors && groups.iter().flatten().flatten().all(|score| score.abs() < 1e100) =>
            {
                Ok(groups)
            }
            _ => refuse!("it holds no scores for each detector"),
        })?;
        for (_, groups) in scores {
            *bytes += (size_of::<f64>() * groups.iter().flatten().flatten().count()) as u64;
            common.add_to_pool(&groups);
        }
        Ok(())
    }

    /// Asks the sites that have not yet made their models.
    fn collect_results(&mut self, result: &[u8], common: &Common) -> Result<()> {
        let ((exchanges, tensors), sites) = (common.pack(), self.roll.sites);
        let task = Task::Finish { exchanges, pool: common.pool.clone() };
        let mut requests = self.to_all(&self.request(task, &[result, &archive::encode(&(), &tensors)?])?);
        requests.retain(|(site, _)| !self.ledger.results.contains_key(&sites[*site]));
        if requests.is_empty() {
            return Ok(());
        }
        let (usual, settings) = (self.question("the last step", requests, 0), &self.blueprint.settings);
        // A site may train alone as well, for all the rounds in one go.
        let rounds = if settings.evaluation.alone == Some(false) { 0 } else { settings.training.rounds };
        let question = Question {
            quorum: usual.quorum * usize::from(self.ledger.results.is_empty()),
            timeout: usual.timeout.saturating_mul(rounds as u32 + 1),
            ..usual
        };
        let results = self.roll.ask(question, |site, reply, _| match reply {
            Reply::Results(results) if results.info.name == sites[site] && results.correct <= results.info.test => {
                Ok(*results)
            }
            _ => refuse!("it holds no results of that site"),
        })?;
        self.ledger.results.extend(results.into_iter().map(|(site, results)| (sites[site].clone(), results)));
        Ok(())
    }

    fn summary(&self) -> Summary {
        let (ledger, sites) = (&self.ledger, self.roll.sites);
        let mut summary = Summary::of_rounds(&self.blueprint, &ledger.history, self.kept().round);
        summary.shared = self.blueprint.shared(ledger.pools_scores);
        summary.cost.detector_bytes_uploaded = ledger.closing_bytes.unwrap_or(0);
        summary.cost.wall_seconds = summary.cost.train_wall_seconds;
        let asked = self.blueprint.settings.training.clients_per_round.unwrap_or(sites.len());
        let short: Vec<usize> =
            ledger.history.traces.iter().filter(|trace| trace.clients < asked).map(|trace| trace.round).collect();
        summary.notes.extend(
            (!short.is_empty())
                .then(|| format!("some sites are missing from the rounds {}; see faults.jsonl", listed(short))),
        );
        let absent: Vec<&String> = sites.iter().filter(|site| !ledger.results.contains_key(*site)).collect();
        summary
            .notes
            .extend((!absent.is_empty()).then(|| {
                format!("no model yet at {}; start the coordinator again once they are back", listed(absent))
            }));

        let results = sites.iter().enumerate().filter_map(|(index, site)| {
            let bytes_uploaded = ledger.history.bytes_uploaded.get(index).copied().unwrap_or(0);
            Some(crate::ClientSummary { bytes_uploaded, ..ledger.results.get(site)?.clone() })
        });
        let mut summary = summary.with_scores(results.collect(), &self.blueprint.settings.detection);
        let alone: Vec<Tally> = summary.clients.iter().map(|client| client.alone_tally().unwrap_or_default()).collect();
        if alone.iter().any(|tally| tally.total > 0) {
            summary.add_alone(&alone);
        }
        summary
    }
}

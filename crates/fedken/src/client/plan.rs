//! What the coordinator and the sites all derive from the settings and the agreed classes, and so need not exchange.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use super::{Agreement, Download, Routes, SharedState};
use crate::Result;
use crate::algorithm::{Classes, ModelSpec, Outcome, Peer, Site, Start};
use crate::config::{Config, Meaning};
use crate::data::{Admission, ClientData, Inputs, Part};
use crate::encoder::Preprocessing;
use crate::engine::algebra::FOLDED_WIDTH;
use crate::engine::shelf::Shelf;
use crate::engine::{Matrix, Tensors, archive};
use crate::model::{Classifier, Describing, Kind, Network, Section};
use crate::predictor::{Fitted, SiteModel};
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::unknown::detector::Layout;

pub struct RunPlan {
    pub settings: Settings,
    /// Every class that some client trains on. A network has an output for each.
    pub classes: Vec<String>,
    pub preprocessing: Preprocessing,
    /// Their number, under a budget.
    pub sites: Option<usize>,
    pub admission: Admission,
    pub initial: Network,
    pub models: Vec<ModelSpec>,
    pub routes: Routes,
    /// For what idle clients keep and have published.
    pub shelf: Shelf,
    /// `preprocessing`, before it was fitted to a site.
    agreed: Preprocessing,
    describing: Describing,
    /// The keys that a model keeps.
    data_settings: Config,
    has_common_features: OnceLock<bool>,
}

impl RunPlan {
    pub fn new(settings: &Settings, Agreement { classes, preprocessing, sites, admission }: Agreement) -> Result<Self> {
        let preprocessing = preprocessing.upgraded(settings.model.frozen_body().is_some());
        let (width, widest) = (preprocessing.shape().size(), settings.detection.widest_features);
        if (settings.gaussian().is_some() || settings.sums_classes()) && width > widest {
            let name = &settings.algorithm.name;
            refuse!(
                "`{name}` needs the covariance of {width} inputs, and `unknown.widest_features` is {widest}; raise \
                 that, or give images an encoder with `model.weights` or a smaller `data.image_size`"
            );
        }
        if settings.ensemble().is_some() && !preprocessing.shape().is_vector() {
            refuse!(
                "`ensemble` takes tables, vectors or an encoder's features; for images, leave `algorithm.name` out"
            );
        }
        let initial =
            settings.model.network(&preprocessing, classes.len(), &mut settings.random().stream("initial"))?;
        let (algorithm, name) = (&*settings.algorithm.method, &settings.algorithm.name);
        algorithm.check(&initial).map_err(|error| error.within(format!("algorithm `{name}`")))?;
        settings.check_foreign(&initial)?;
        let models = algorithm.models();
        if models.is_empty() || models.iter().map(|spec| &spec.name).collect::<BTreeSet<_>>().len() < models.len() {
            refuse!("algorithm `{name}` must hold at least one model, and give each a name of its own");
        }
        if settings.training.batch_size == 1 && initial.tensors().any(|(role, _)| role.kind == Kind::NormAffine) {
            refuse!("`training.batch_size` is 1, but the model's batch norm needs at least 2");
        }
        let mut routes = Routes::new(algorithm, &*settings.regularizer.method, &models, &initial);
        if settings.update_clip().is_some() {
            if settings.regularizer.method.summed(&initial).is_some() {
                refuse!(
                    "a budget covers the weights alone, and `{}` sends more; choose another regularizer",
                    settings.regularizer.name
                );
            }
            routes.keep_statistics_private();
        }
        if !(routes.averages()
            || settings.ensemble().is_some()
            || (settings.server_optimizer.is_plain() && settings.aggregator.is_plain()))
        {
            refuse!("algorithm `{name}` averages nothing, so the `server` keys have nothing to act on; leave them out");
        }
        // Without hidden layers the features are the input. Repeating it is harmless unless it is wide.
        let is_whole_and_wide = (FOLDED_WIDTH + 1..=widest).contains(&width);
        let adds_input = !(initial.architecture().is_bare() && (is_whole_and_wide || settings.gaussian().is_some()));
        Ok(Self {
            settings: settings.clone(),
            classes,
            agreed: preprocessing.clone(),
            preprocessing,
            sites,
            admission,
            initial,
            models,
            routes,
            describing: Describing { widest, adds_input },
            data_settings: settings.config.only(|key| Meaning::InModel.of(key)),
            has_common_features: OnceLock::new(),
            shelf: Shelf::new(settings.training.memory),
        })
    }

    /// Under a budget, no row of these inputs can then make a site fail. What was agreed stays as it is.
    pub fn fitted_to(mut self, inputs: &Inputs) -> Self {
        if self.settings.privacy.budget.is_some() {
            self.preprocessing = self.agreed.fitted_to(inputs);
        }
        self
    }

    pub fn agreement(&self) -> Agreement {
        Agreement {
            classes: self.classes.clone(),
            preprocessing: self.agreed.clone(),
            sites: self.sites,
            admission: self.admission.clone(),
        }
    }

    pub fn class_index(&self, name: &str) -> Option<usize> {
        self.classes.iter().position(|class| class == name)
    }

    pub fn class_set(&self, own: Vec<usize>) -> Classes {
        Classes::new(own, self.classes.len(), self.settings.training.masked)
    }

    /// The models as they start, for the named client, or for the server if there is none.
    pub fn first_models(&self, client: Option<&str>) -> Vec<Network> {
        let start = |spec: &ModelSpec| match (spec.start, client) {
            (Start::Zeros, _) => self.initial.combine(&self.initial, |_, matrix, _| matrix * 0.0),
            (Start::OwnRandom, Some(client)) => {
                let random = &mut self.settings.random().stream("initial").stream(client).stream(&spec.name);
                self.settings.model.with_pretrained_body(self.initial.reinitialized(random))
            }
            _ => self.initial.clone(),
        };
        self.models.iter().map(start).collect()
    }

    /// Puts tensors that are named `model/tensor` into the models.
    pub fn load(&self, models: &mut [Network], tensors: &Tensors) -> Result<()> {
        models.iter_mut().zip(&self.models).try_for_each(|(network, spec)| network.load(&spec.name, tensors))
    }

    /// A download's peers but `reader`, each with the reader's own models under what it published.
    pub fn peers(&self, download: &Download, models: &[Network], reader: Option<&str>) -> Result<Vec<Peer>> {
        let mut peers = Vec::new();
        for (index, peer) in download.peers.iter().enumerate().filter(|(_, peer)| Some(peer.name.as_str()) != reader) {
            let mut models = models.to_vec();
            self.load(&mut models, &archive::under(&Download::peer_prefix(index), &download.tensors))?;
            peers.push(Peer { classes: self.class_set(peer.classes.clone()), models });
        }
        Ok(peers)
    }

    pub fn first_parameters(&self) -> Tensors {
        let mut parameters = self.settings.algorithm.method.parameters(&self.initial);
        parameters.extend(self.settings.regularizer.method.parameters(&self.initial));
        parameters
    }

    /// Whether all of a network's weights below `out` are averaged ones of `models`, so that its features mean
    /// about the same at every client.
    pub fn is_common(&self, network: &Network, models: &[Network]) -> bool {
        models.iter().enumerate().any(|(index, model)| {
            let tensors = network.tensors().zip(model.tensors()).zip(self.routes.averaged_in(index));
            let mut weights =
                tensors.filter(|(((role, _), _), _)| role.kind == Kind::Linear && role.section != Section::Out);
            weights.all(|(((_, own), (_, common)), averaged)| averaged && own.is_same(common))
        })
    }

    /// Whether detectors may share what they learn. That must be known before any data is, so the algorithm is asked
    /// what it would predict with if its private tensors had moved.
    pub fn shares_features(&self) -> bool {
        let find = || {
            let moved = |(index, model): (usize, Network)| {
                let mut averaged = self.routes.averaged_in(index).into_iter();
                model.combine(
                    &model,
                    |_, matrix, _| if averaged.next() == Some(true) { matrix.clone() } else { matrix + 1.0 },
                )
            };
            let models: Vec<Network> = self.first_models(None).into_iter().enumerate().map(moved).collect();
            let classes = self.class_set((0..self.classes.len()).collect());
            let members = self.settings.algorithm.method.predictor(&Outcome {
                site: &Site { classes, class_counts: vec![1; self.classes.len()], rounds_trained: 1 },
                models: &models,
                parameters: &self.first_parameters(),
                peers: &[],
                validation_labels: &[],
                validation_logits: &|_| None,
            });
            members.first().is_some_and(|first| self.is_common(first, &models))
        };
        let is_possible = self.routes.averages() || self.settings.gaussian().is_some();
        self.settings.detection.share_statistics && is_possible && *self.has_common_features.get_or_init(find)
    }

    pub fn layout(&self) -> Layout<'_> {
        let blank = Matrix::filled(1, self.initial.input().size(), 0.0);
        let [features, descriptors] =
            Classifier::of(self.initial.clone(), self.describing).features_and_descriptors(&blank);
        let (features, descriptors) = (features.columns(), descriptors.columns());
        Layout { classes: &self.classes, features, descriptors, widest: self.describing.widest }
    }

    /// A model that sums these networks over the visible classes. Its detector is still blank.
    pub fn site_model(&self, client: &str, members: &[Network], classes: &Classes, rounds: usize) -> Result<SiteModel> {
        let (visible, detection) = (classes.visible(), &self.settings.detection);
        let classifier = Classifier {
            members: members.iter().map(|member| member.with_outputs(visible)).collect::<Result<_>>()?,
            own: (0..visible.len()).filter(|&output| classes.contains(visible[output])).collect(),
            companions: None,
            vote: None,
            describing: self.describing,
        };
        Ok(SiteModel {
            service: Default::default(),
            provenance: None,
            client: client.to_owned(),
            classes: visible.iter().map(|&class| self.classes[class].clone()).collect(),
            classifier,
            common_features: true,
            min_count: Some(self.settings.privacy.min_count.0),
            may_show_samples: false,
            thin_classes: Vec::new(),
            cross_validation: None,
            data_settings: self.data_settings.clone(),
            body: self.settings.model.frozen_body(),
            preprocessing: self.preprocessing.clone(),
            detector: Fitted::blank(detection.detectors[0].clone()),
            false_alarm_rate: detection.false_alarm_rate,
            rounds,
        })
    }

    /// The classes whose mean may rest on so few samples that it all but shows them. Only `gaussian` knows their counts.
    pub fn thin_classes(&self, shared: &SharedState) -> Vec<String> {
        const FEWEST: usize = 3;
        let privacy = &self.settings.privacy;
        let counts = shared.class_sums.as_ref().filter(|_| privacy.budget.is_none()).map(|sums| &sums.counts);
        let is_thin = |class: usize| counts.is_none_or(|counts| (1.0..FEWEST as f64).contains(&counts[class]));
        let thin = (0..self.classes.len()).filter(|&class| privacy.min_count.0 < FEWEST && is_thin(class));
        thin.map(|class| self.classes[class].clone()).collect()
    }

    /// A client's training samples, each with its class among the agreed ones.
    pub fn labelled(&self, data: &ClientData) -> Vec<(usize, usize)> {
        let agreed: BTreeMap<usize, Option<usize>> = data
            .own_classes()
            .into_iter()
            .map(|class| (class, self.class_index(&data.dataset.classes[class])))
            .collect();
        let labelled = |&sample: &usize| Some((sample, agreed[&data.dataset.class_of(sample)]?));
        data.part(Part::Train).iter().filter_map(labelled).collect()
    }

    /// A client that has these samples, before its first round.
    pub fn site(&self, labelled: &[(usize, usize)]) -> Site {
        let (mut class_counts, training) = (vec![0; self.classes.len()], &self.settings.training);
        labelled.iter().for_each(|&(_, class)| class_counts[class] += 1);
        let classes = self.class_set((0..class_counts.len()).filter(|&class| class_counts[class] > 0).collect());
        let classes = classes.with_loss(training.balance_classes.then_some(&class_counts), training.logit_norm);
        Site { classes, class_counts, rounds_trained: 0 }
    }
}

//! The keys that belong to no one method, with their defaults.

use crate::Listing;

/// A configuration key. One that ends in `.*` is a table whose names the user chooses.
#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    /// As typed on the command line; empty if there is none.
    pub default: String,
    pub description: String,
}

impl Key {
    pub fn new(name: &str, default: &str, description: &str) -> Self {
        Self { name: name.to_owned(), default: default.to_owned(), description: description.to_owned() }
    }

    pub fn matches(&self, key: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == key, |prefix| key.starts_with(prefix))
    }

    pub fn listing(&self, owner: &str) -> Listing {
        let default = if self.default.is_empty() { String::new() } else { format!(" [{}]", self.default) };
        Listing::new(&self.name, &format!("{owner}{}{default}", self.description))
    }
}

#[rustfmt::skip]
const GENERAL: &[(&str, &str, &str)] = &[
    ("seed", "0", "the root of every random choice"),
    ("data.path", "", "the data, or dataset:NAME for a fetched set; its format is detected"),
    ("data.layout", "auto", "what the top folders of images are: auto, clients or classes"),
    ("data.image_size", "32", "the side in pixels that images are resized to"),
    ("data.bit_depth", "", "the bits that 16-bit images use; by default 8, 12 or 16, by each one's brightest pixel"),
    ("data.memory", "512", "the megabytes of resized images beyond which they are kept on disk"),
    ("data.label_column", "label", "the column of a table that holds the class"),
    ("data.client_column", "site", "the one that holds the client, if there is one"),
    ("data.part_column", "split", "the one that holds train, val or test, if there is one"),
    ("data.image_column", "", "the one that lists image files; by default it is found"),
    ("data.ignore_columns", "[]", "columns that are not used"),
    ("data.categorical_columns", "[]", "columns whose numbers are codes of categories"),
    ("data.missing_values", "[]", "more ways in which a missing value is written, such as -999"),
    ("data.decimal", "auto", "the decimal mark where a table leaves it open: auto, point or comma"),
    ("data.encoding", "", "the encoding of tables that are not Unicode, such as windows-1252"),
    ("data.group_column", "", "the column that names a group, such as a patient, which is never split"),
    ("data.group_folder", "false", "the folder below a class's names the group"),
    ("data.group_pattern", "", "a regular expression that finds the group in a file's name"),
    ("data.validation", "0.1", "the share of a client's data that measures progress"),
    ("data.calibration", "0.1", "the share that sets its threshold for unknown inputs, and does nothing else"),
    ("data.test", "0.2", "the share that tests it, where the data has no test part"),
    ("data.max_train", "", "the most training samples that a client keeps"),
    ("data.on_bad_file", "stop", "stop, or skip and list each file or row that cannot be read"),
    ("partition.kind", "", "iid, classes, dirichlet, pachinko, explicit or saved; by default it follows from the other keys"),
    ("partition.clients", "", "clients in all; by default those of the data, or 10 if it has none"),
    ("partition.classes_per_client", "3", "for classes"),
    ("partition.alpha", "0.3", "for dirichlet, and for pachinko's superclasses; smaller is more skewed"),
    ("partition.capped", "false", "for dirichlet: a client that has an even share of the data gets no further class"),
    ("partition.beta", "10", "for the classes within one of pachinko's superclasses"),
    ("partition.classes.*", "", "for explicit: each client's name with the list of its classes"),
    ("partition.file", "", "for saved: the split.npz that `fedken dump` wrote"),
    ("model.name", "auto", "see `fedken list models`"),
    ("model.weights", "", "pretrained weights for resnet18: hf:OWNER/NAME, or a .safetensors file"),
    ("model.freeze_body", "", "compute the body's features once, and train only above them; by default true if there are weights"),
    ("model.hidden", "[128]", "the widths of the hidden layers of mlp, and of the neck above a frozen body"),
    ("algorithm.name", "blend", "see `fedken list algorithms`"),
    ("algorithm.weighting", "size", "weigh clients in an average by their training size, or equal"),
    ("algorithm.prediction", "paper", "how a client predicts; paper is the algorithm's own rule"),
    ("algorithm.statistics_vote", "false", "classify by shared class statistics too, weighed on validation data; needs masking"),
    ("algorithm.peers", "8", "the most peers whose published layers a client gets in a round"),
    ("server.aggregator", "mean", "how uploads become one: mean, or against bad ones median or trimmed-mean"),
    ("server.trim", "0.2", "the share that trimmed-mean leaves out at each end, rounded up"),
    ("server.clip", "", "the greatest length of a client's change to the shared weights"),
    ("server.optimizer", "average", "how an average becomes the next model: average, momentum or adam"),
    ("server.learning_rate", "", "its step; by default 1, or 0.01 for adam"),
    ("server.momentum", "0.9", "its momentum, or adam's first decay rate"),
    ("training.rounds", "30", "rounds of training and averaging"),
    ("training.clients_per_round", "", "clients drawn for each round; by default all"),
    ("training.local_epochs", "2", "passes over a client's data in a round"),
    ("training.batch_size", "32", "samples in a step"),
    ("training.drop_last", "false", "leave out a short last batch"),
    ("training.optimizer", "sgd", "sgd, nesterov or adam; it starts afresh in each round"),
    ("training.learning_rate", "", "by default 0.06, or 0.001 for adam; a tenth of that for a pretrained body"),
    ("training.schedule", "cosine", "constant, step (a tenth at one half and again at five sixths) or cosine"),
    ("training.momentum", "0.9", "for sgd and nesterov"),
    ("training.weight_decay", "0.001", "the multiple of each weight that joins its gradient"),
    ("training.augment", "auto-flip", "any of flip, crop, rotate and auto-flip, or [] for none"),
    ("training.mask_external_classes", "true", "loss and prediction use the client's own classes only"),
    ("training.balance_classes", "false", "train so that a client's rare classes count as much as its common ones"),
    ("training.logit_norm", "", "train on logits of unit length divided by this, such as 0.04 (LogitNorm)"),
    ("training.fine_tune_epochs", "0", "passes that each client makes by itself after the last round"),
    ("training.fine_tune_rate", "", "their learning rate; by default a tenth of training.learning_rate"),
    ("training.fine_tune_blend", "false", "keep the network from before them too, and weigh the two on validation data"),
    ("training.memory", "192", "the megabytes of idle clients' private weights beyond which they are kept on disk"),
    ("training.checkpoint_every", "", "rounds between checkpoints; by default as often as costs under 3% of the time"),
    ("unknown.regularizer", "none", "see `fedken list regularizers`"),
    ("unknown.detector", "fused", "see `fedken list detectors`"),
    ("unknown.false_alarm_rate", "0.05", "the share of known inputs that may be called unknown"),
    ("unknown.calibration", "overall", "keep that rate overall, or per-class for every class"),
    ("unknown.small_sites", "pool", "a client with too few calibration samples gets an approximate threshold with help from all clients' scores, or with exact none"),
    ("unknown.share_statistics", "true", "let detectors and thresholds share what they learn; if not, each client uses its own data"),
    ("unknown.min_shared_samples", "10", "a client shares no statistics of a class that it has fewer training samples of"),
    ("unknown.sets.*", "", "named folders, arrays or tables of unknown inputs, for scoring only"),
    ("unknown.holdout_classes", "[]", "classes withheld from every client, and scored as the set `holdout`"),
    ("evaluation.alone", "", "also train each client alone; by default on up to 10,000 training samples"),
    ("evaluation.folds", "", "also cross-validate with so many folds, which tests every sample once"),
    ("evaluation.detectors", "[]", "more detectors to score, besides unknown.detector"),
    ("evaluation.every", "", "rounds between validations; by default a tenth of all"),
    ("evaluation.keep", "last", "which round's models to keep: last or best-validation"),
    ("evaluation.test_from_round", "", "from this round on, test at each validation too, and report the mean"),
    ("deployment.timeout", "1800", "the seconds that a real site has for a round"),
    ("deployment.quorum", "0.5", "the share of the sites that were asked, rounded up, that a round needs"),
];

pub fn general_keys() -> Vec<Key> {
    GENERAL.iter().map(|(name, default, description)| Key::new(name, default, description)).collect()
}

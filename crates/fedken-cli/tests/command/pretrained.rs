//! ResNet-18 with weights from a file and from a stand-in for Hugging Face.
//!
//! The weights follow the formula of `scripts/make_resnet_reference.py`, which holds PyTorch's features for them.

use std::sync::LazyLock;

use super::hub::{Hub, files_of};
use super::*;

const RECIPE: &str = r#"{"pretrained_cfg": {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25], "crop_pct": 1.0}}"#;
const SMALL: &str = "--set data.image_size=32 --set evaluation.alone=false";

static REFERENCE: LazyLock<Value> = LazyLock::new(|| serde_json::from_slice(&fixture("resnet18.json")).unwrap());
static WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| weights("", |_| true));

fn scatter(index: u64) -> f64 {
    ((index % 10_007).pow(2) * 7919 + index * 104_729 + index / 10_007) as f64 % 10_007.0 / 10_007.0
}

fn weights(prefix: &str, keep: fn(&str) -> bool) -> Vec<u8> {
    let (mut header, mut data, mut index) = (serde_json::Map::new(), Vec::new(), 0..);
    for (name, shape) in REFERENCE["shapes"].as_object().unwrap().iter().filter(|(name, _)| keep(name)) {
        let sizes: Vec<usize> = items(shape).iter().map(|size| number(size) as usize).collect();
        let (level, range) = match (sizes.len(), name.ends_with("weight") || name.ends_with("var")) {
            (1, true) => (1.0, 1.0),
            (1, false) => (0.0, 0.2),
            _ => (0.0, 4.0 / (sizes[1..].iter().product::<usize>() as f64).sqrt()),
        };
        let start = data.len();
        data.extend(
            index
                .by_ref()
                .take(sizes.iter().product())
                .flat_map(|index| ((level + range * (scatter(index) - 0.5)) as f32).to_le_bytes()),
        );
        header.insert(
            format!("{prefix}{name}"),
            serde_json::json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, data.len()] }),
        );
    }
    let header = Value::from(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

impl Desk {
    /// Serves the weights as `timm/resnet18.a1_in1k`, and a tiny encoder as the recommended one, on loopback.
    pub fn with_hub(self) -> Self {
        let resnet = [("config.json".into(), RECIPE.into()), ("model.safetensors".into(), WEIGHTS.clone())];
        let mut hub = Hub::default();
        hub.files =
            [("timm/resnet18.a1_in1k".into(), resnet.into()), ("facebook/dinov2-small".into(), files_of("dinov2"))]
                .into();
        hub.serve(self).0
    }
}

#[test]
fn features_are_pytorchs_from_the_hub_and_from_a_wrapped_file() {
    let mut desk = Desk::empty().with_hub();
    desk.write(
        "arrays/x.npy",
        npy("|u1", "2, 64, 64, 3", (0..2 * 64 * 64 * 3).map(|index| (256.0 * scatter(index)) as u8)),
    );
    desk.write("arrays/y.npy", npy("|u1", "2,", [0, 1]));
    desk.write("local/config.json", RECIPE);
    desk.write("local/w.safetensors", weights("module.", |_| true));
    let expected: Vec<f64> = items(&REFERENCE["features"]).iter().map(number).collect();
    for (run, source) in
        ["hf:timm/resnet18.a1_in1k", "local/w.safetensors", "hf:timm/resnet18.a1_in1k"].iter().enumerate()
    {
        desk.train(
            "arrays",
            &format!("--set data.image_size=64 --set partition.clients=1 --set model.weights={source} {NO_MINIMUM}"),
        );
        let found = desk.dumped(&format!("run{run}"), "features");
        let errors = found
            .as_chunks()
            .0
            .iter()
            .zip(&expected)
            .map(|(&found, expected)| (f64::from(f32::from_le_bytes(found)) - expected).abs());
        assert!(found.len() == 4 * expected.len() && errors.fold(0.0, f64::max) < 1e-3);
        if run == 0 {
            desk.refuses("inspect arrays --set model.weights=hf:timm/resnet19", &["resnet19", "does not exist"]);
            // From here on, the cache must do.
            desk.hub = None;
        }
    }
    desk.write("cut.safetensors", weights("", |name| !name.starts_with("layer4")));
    desk.refuses("inspect arrays --set model.weights=cut.safetensors", &["cut.safetensors", "layer4.0.conv1.weight"]);
    desk.refuses("inspect arrays --set model.weights=arrays/x.npy", &["not a safetensors file", "save_file"]);
    desk.refuses("inspect arrays --set model.weights=cut.safetensors --set model.name=cnn", &["its own architecture"]);
    desk.refuses("inspect arrays --set model.freeze_body=true", &["needs `model.weights`"]);
}

#[test]
fn a_frozen_body_is_computed_once_never_sent_and_exported_with_the_model() {
    let desk = Desk::new();
    desk.write("w.safetensors", &*WEIGHTS);
    let command = format!(
        "train sites {SMALL} --set model.weights=w.safetensors --set algorithm.name=blend --set training.rounds=8 --set evaluation.detectors=odin,vim"
    );
    let summary = desk.json(&format!("{command} --out run"));
    assert!(
        number(&summary["accuracy"]) > 0.9
            && sent(&summary).iter().all(|item| !item["what"].as_str().unwrap().contains("body"))
    );
    let cached = || {
        let folders = std::fs::read_dir(desk.path("cache/features")).unwrap();
        folders
            .flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap())
            .map(|file| file.unwrap().metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    let before = cached();
    desk.text(&format!(
        "{command} --set algorithm.name=fed-co2 --set unknown.regularizer=foster --set training.rounds=2 --out other"
    ));
    assert!(!before.is_empty() && cached() == before);

    let mut changed = WEIGHTS.clone();
    changed[WEIGHTS.len() / 2 / 4 * 4] ^= 1;
    desk.write("changed.safetensors", changed);
    desk.text(&format!("{command} --set model.weights=changed.safetensors --out changed"));
    std::fs::copy(desk.path("changed/pretrained.safetensors"), desk.path("other/pretrained.safetensors")).unwrap();
    desk.refuses(
        "join other sites/east --client new --out new.safetensors",
        &["pretrained.safetensors", "another run"],
    );

    std::fs::remove_file(desk.path("w.safetensors")).unwrap();
    desk.text("export run --client east --detector knn --allow-samples --out east.safetensors");
    assert!(number(&desk.json("evaluate east.safetensors --data sites")["accuracy"]) > 0.9);
    desk.refuses("predict run/models/0.safetensors blank", &["frozen body", "fedken export"]);
}

#[test]
fn fine_tuning_starts_from_the_weights_and_sends_them() {
    let desk = Desk::new();
    desk.write("w.safetensors", &*WEIGHTS);
    let more = "--set model.weights=w.safetensors --set model.freeze_body=false --set data.max_train=12 --set training.rounds=1 --set training.local_epochs=1";
    let summary = desk.train("sites", &format!("{SMALL} {more}"));
    assert!(number(&summary["cost"]["bytes_uploaded"]) > 3.0 * 44e6);
    let first_of = |bytes: &[u8], name: &str| {
        let length = u64::from_le_bytes(bytes.as_chunks().0[0]) as usize;
        let header: Value = serde_json::from_slice(&bytes[8..8 + length]).unwrap();
        f32::from_le_bytes(bytes[8 + length + number(&header[name]["data_offsets"][0]) as usize..].as_chunks().0[0])
    };
    let moved = first_of(&std::fs::read(desk.path("run0/models/0.safetensors")).unwrap(), "0/body.1.scale")
        - first_of(&WEIGHTS, "bn1.weight");
    assert!(moved != 0.0 && moved.abs() < 0.02, "{moved}");
}

//! Threads and GPUs. `cargo test --release --features wgpu devices` needs a Vulkan driver; Mesa's software one will do.

use super::*;

#[test]
fn threads_that_help_within_one_client_change_nothing() {
    let desk = Desk::new();
    desk.rename("sites/east", "one/east");
    for model in ["digit-cnn", "wrn-40-2"] {
        let more = format!(
            "--set model.name={model} --set training.rounds=1 --set training.local_epochs=1 --set unknown.detector=fused"
        );
        let [one, three] = [1, 3].map(|threads| desk.train("one", &format!("{more} --threads {threads}")));
        assert!(one["weights_sha256"] == three["weights_sha256"] && one["clients"] == three["clients"], "{model}");
    }
}

#[test]
fn features_that_clients_share_give_the_scores_of_each_model_by_itself() {
    let desk = Desk::new();
    let summary = desk.train("sites", &format!("{WEAK} --set unknown.detector=fused --set unknown.sets.blank=blank"));
    for (index, client) in items(&summary["clients"]).iter().enumerate() {
        let alone = desk.json(&format!("evaluate run0/models/{index}.safetensors --unknown blank=blank"));
        assert_eq!(alone["unknown"]["fused"]["blank"]["caught"], client["unknown"]["fused"]["blank"]["caught"]);
    }
    let [shared, own] = [("run0", 2), ("run0/models/2.safetensors", 0)].map(|(source, index)| {
        desk.json(&format!("evaluate {source} --data sites/south --unknown more=blank"))["clients"][index]["unknown"]["fused"]["more"].clone()
    });
    assert!(shared["auroc"].is_number() && shared == own);
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_device_that_the_build_lacks_is_refused() {
    Desk::empty().refuses("demo --device cuda", &["built without `cuda`", "--features cuda"]);
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_that_is_not_there_is_refused_in_one_line() {
    let output = Desk::empty().command("demo --device cuda").env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.lines().count() == 1 && said.contains("CUDA toolkit"), "{said}");
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_trains_as_the_cpu_does_with_cuda() {
    trains_as_the_cpu_does("cuda");
}

#[cfg(feature = "wgpu")]
#[test]
fn a_gpu_trains_as_the_cpu_does_with_wgpu() {
    trains_as_the_cpu_does("wgpu");
}

#[cfg(any(feature = "wgpu", feature = "cuda"))]
fn trains_as_the_cpu_does(device: &str) {
    let desk = Desk::new();
    desk.write("table.csv", tables::csv(tables::rows(), ","));
    let cases = [
        "sites --set training.augment=flip,crop,rotate",
        "sites --set algorithm.name=fed-co2 --set algorithm.intra_client=true --set algorithm.inter_client=true --set unknown.regularizer=foster",
        "sites --set algorithm.name=scaffold --set unknown.regularizer=real-external",
        "table.csv --set algorithm.name=fedrod --set training.optimizer=adam --set unknown.regularizer=vos",
    ];
    for (index, case) in cases.iter().enumerate() {
        let [on_cpu, on_gpu] = ["cpu", device].map(|device| {
            let out = format!("{device}{index}");
            let summary = desk
                .json(&format!("train {case} {QUICK} {WEAK} --set data.max_train=32 --device {device} --out {out}"));
            let losses = desk
                .read(&format!("{out}/rounds.jsonl"))
                .lines()
                .map(|line| number(&serde_json::from_str::<Value>(line).unwrap()["loss"]))
                .collect();
            let answers = desk.json(&format!(
                "predict {out}/models/0.safetensors {} --device {device}",
                case.split(' ').next().unwrap()
            ));
            let confidences =
                items(&answers["predictions"]).iter().map(|answer| number(&answer["confidence"])).collect();
            [losses, confidences, vec![number(&summary["accuracy"])]].concat()
        });
        let furthest = on_cpu.iter().zip(&on_gpu).map(|(cpu, gpu)| (cpu - gpu).abs()).fold(0.0, f64::max);
        println!("{case}: {furthest:.1e}");
        assert!(on_cpu.len() == on_gpu.len() && furthest < 5e-3, "{case}: {furthest}");
    }
}

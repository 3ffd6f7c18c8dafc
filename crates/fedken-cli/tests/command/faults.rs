//! Mistakes get a message that names their cause, and lose nothing.

use super::*;

#[test]
fn mistakes_are_refused_before_anything_is_written() {
    let desk = Desk::new();
    desk.write("typo.toml", "[data]\npath = \"sites\"\n\n[training]\nround = 3\n");
    let cases: [(&str, &[&str]); 9] = [
        ("typo.toml", &["typo.toml, line 5", "training.rounds"]),
        ("nowhere", &["nowhere"]),
        ("blank", &["blank", "class folders"]),
        ("sites --set training.rounds", &["KEY=VALUE"]),
        ("sites --set training.batch_size=1", &["batch norm"]),
        ("sites --set training.clients_per_round=4", &["only 3 clients"]),
        ("sites --set unknown.sets.x=missing", &["unknown set `x`", "missing"]),
        ("sites --set algorithm.name=local --set server.optimizer=adam", &["averages nothing"]),
        ("sites --device tpu", &["tpu", "cpu, wgpu or cuda"]),
    ];
    for (arguments, words) in cases {
        desk.refuses(&format!("train {arguments} --out run"), words);
        assert!(!desk.path("run").exists());
    }
}

#[test]
fn divergence_stops_the_run_and_frees_its_folder() {
    let desk = Desk::new();
    desk.refuses(
        &format!("train sites {QUICK} --set training.learning_rate=1e6 --out run"),
        &["round 1", "client `east`", "learning_rate"],
    );
    assert!(!desk.path("run/summary.json").exists());
    desk.text(&format!("train sites {QUICK} --out run"));
}

#[test]
fn a_run_is_never_overwritten_and_resumes_only_as_it_was() {
    let desk = Desk::new();
    let command = format!("train sites {QUICK} --out deep/run");
    let summary = desk.json(&format!("{command} --resume"));
    desk.refuses(&command, &["already holds a run"]);
    desk.refuses(&format!("{command} --resume --set seed=5"), &["`seed` 0, and now it is 5"]);
    assert_eq!(desk.json(&format!("{command} --resume")), summary);

    desk.rename("deep/run/run.json", "manifest");
    desk.refuses("evaluate deep/run", &["has not finished"]);
    assert_eq!(desk.json(&format!("{command} --resume"))["weights_sha256"], summary["weights_sha256"]);
    desk.rename("blank/0.png", "sites/east/bars/0.png");
    desk.refuses(&format!("{command} --resume"), &["the data has changed", "`east/bars` has other content"]);

    desk.write("mine/config.toml", "seed = 1");
    desk.refuses(&format!("train sites {QUICK} --out mine --resume"), &["config.toml"]);
    assert_eq!(desk.read("mine/config.toml"), "seed = 1");
}

#[cfg(unix)]
#[test]
fn a_running_job_holds_its_folder_and_answers_ctrl_c() {
    let desk = Desk::new();
    let command = format!("train sites {QUICK} --set training.rounds=100000 --threads 1 --out run --resume");
    let mut child = desk.command(&command).stderr(std::process::Stdio::null()).spawn().unwrap();
    while !desk.path("run/rounds.jsonl").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let second = desk.command(&command).output().unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use"));
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one() {
    let (desk, random) = (Desk::new(), &mut Random::new(3));
    let methods = "--set algorithm.name=fed-co2 --set unknown.regularizer=vos --set training.checkpoint_every=1";
    let train =
        format!("train sites {QUICK} {methods} --set training.rounds=12 --set evaluation.alone=true --resume --out");
    let compare = format!(
        "compare sites {QUICK} {methods} --set training.rounds=6 --vary seed=1,2 --columns accuracy,auroc:external --resume --out"
    );
    for (command, out, field) in [(train, "run", "weights_sha256"), (compare, "table", "rows")] {
        let start = std::time::Instant::now();
        let (expected, mut span) = (desk.json(&format!("{command} whole-{out}"))[field].clone(), start.elapsed() / 6);
        // Each life is a little longer on average, so that the kills fall all over the run, and it does end.
        loop {
            let silent = || std::process::Stdio::null();
            let mut child =
                desk.command(&format!("{command} {out}")).stdout(silent()).stderr(silent()).spawn().unwrap();
            std::thread::sleep(span.mul_f64(random.uniform()));
            child.kill().unwrap();
            match child.wait().unwrap().code() {
                Some(0) => break,
                status => assert!(status.is_none() || cfg!(windows), "{status:?}"),
            }
            span = span.mul_f64(1.1);
        }
        assert_eq!(desk.json(&format!("{command} {out}"))[field], expected);
    }
}

#[test]
fn a_damaged_model_is_named_wherever_the_damage_is() {
    let desk = Desk::new();
    desk.train("sites", "");
    desk.refuses("export run0 --client west --out m.safetensors", &["east, north, south"]);
    desk.refuses("export run0 --client east --out m.pt", &[".safetensors"]);
    desk.refuses("export run0 --client east --out run0/models/1.safetensors", &["own files"]);
    desk.refuses("predict run0 blank", &["fedken export"]);
    let whole = std::fs::read(desk.path("run0/models/0.safetensors")).unwrap();
    let with = |old: &str, new: &str| {
        let (mut bytes, at) =
            (whole.clone(), whole.windows(old.len()).position(|found| found == old.as_bytes()).unwrap());
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        bytes
    };
    let cases = [
        (whole[..whole.len() - 1].to_vec(), "damaged"),
        (whole[..5].to_vec(), "damaged"),
        ([&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat(), "damaged"),
        (with(r#"format_version\":3"#, r#"format_version\":9"#), "update fedken"),
        (with(r#"stride\":1"#, r#"stride\":0"#), "damaged"),
        (with(r#"own_classes\":[0"#, r#"own_classes\":[7"#), "damaged"),
        (with(r#"width\":84"#, r#"width\":85"#), "damaged"),
        ([&whole[..whole.len() - 4], &[1, 2, 3, 4]].concat(), "damaged"),
    ];
    for (bytes, expected) in cases {
        desk.write("bad.safetensors", bytes);
        desk.refuses("predict bad.safetensors blank", &["bad.safetensors", expected]);
    }
    desk.rename("run0/models/1.safetensors", "run0/models/0.safetensors");
    desk.refuses("export run0 --client east --out m.safetensors", &["0.safetensors", "replaced"]);
}

#[test]
fn tiny_clients_train_and_are_named() {
    let desk = Desk::new();
    desk.rename("sites/east/bars/0.png", "sites/single/bars/0.png");
    desk.rename("sites/east/bars/1.png", "sites/pair/bars/0.png");
    desk.rename("sites/east/dots/1.png", "sites/pair/dots/0.png");
    let summary = desk.train("sites", "--set algorithm.name=blend --set unknown.detector=fused --set unknown.regularizer=foster --set evaluation.alone=true --set evaluation.detectors=vim,knn,global-head,relative-mahalanobis");
    assert!(
        has_note(&summary, &["pair, single", "left out of the means"])
            && has_note(&summary, &["single", "only one class"])
    );
    let accuracies: Vec<f64> =
        items(&summary["clients"]).iter().filter_map(|client| client["accuracy"].as_f64()).collect();
    assert!(
        accuracies.len() == 3 && (number(&summary["accuracy"]) - accuracies.iter().sum::<f64>() / 3.0).abs() < 1e-12
    );
}

#[test]
fn names_never_become_formulas() {
    let desk = Desk::new();
    desk.rename("sites/east/bars", "sites/east/=1+1,\"x\"");
    desk.train("sites", "--set training.rounds=6");
    desk.text("export run0 --client east --out m.safetensors");
    assert!(desk.text("predict m.safetensors sites/north/bars").contains(",\"'=1+1,\"\"x\"\"\","));
}

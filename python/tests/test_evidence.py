"""What a run and a model say of themselves, against scikit-learn and by simulation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import fedken

QUICK = {"algorithm.name": "fedavg", "training.rounds": 6}


def patients(count, seed, classes=2):
    random = np.random.default_rng(seed)
    kind = random.choice(classes, count, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    columns = {
        "marker": 1.6 * kind + random.normal(size=count),
        "chol": 220 + 40 * random.normal(size=count),
        "ward": random.choice(list("abc"), count),
    }
    return pd.DataFrame(
        {"site": random.choice(["east", "north"], count), "label": np.array(list("xyz"))[kind], **columns}
    )


@pytest.fixture(scope="module")
def run():
    return fedken.train(patients(3000, 0), set=QUICK)


@pytest.mark.parametrize("classes", [2, 3])
def test_each_measure_is_scikit_learns_of_the_predictions(classes):
    run = fedken.train(data := patients(600, 0, classes), set=QUICK | {"evaluation.folds": 3})
    answers, names = pd.read_csv(run.path / "predictions.csv"), list("xyz"[:classes])
    assert list(answers.columns) == [
        "site",
        "input",
        "true_label",
        "label",
        "confidence",
        "unknown",
        "p_value",
        *(f"p:{name}" for name in names),
    ]
    rows = answers.input.str.extract(r"\[(\d+)\]$")[0].astype(int)
    assert sorted(rows) == list(range(600)) and list(data.label[rows]) == list(answers.true_label)

    def expected(rows):
        truth, chances = rows.true_label, rows.iloc[:, 7:].to_numpy()
        chances = chances / chances.sum(axis=1, keepdims=True)
        gaps = (rows.confidence - (truth == rows.label)).groupby(np.minimum(10 * rows.confidence // 1, 9)).sum()
        return {
            "log_loss": metrics.log_loss(truth, chances),
            "brier": metrics.brier_score_loss(truth, chances, labels=names),
            "class_auroc": np.mean([metrics.roc_auc_score(truth == name, rows[f"p:{name}"]) for name in names]),
            "macro_f1": metrics.f1_score(truth, rows.label, average="macro"),
            "majority_accuracy": truth.value_counts(normalize=True).max(),
            "calibration_error": gaps.abs().sum() / len(rows),
        }

    by_site = [expected(answers[answers.site == site["name"]]) for site in run.summary["clients"]]
    pooled = run.summary["classification"]
    for found, own in [
        *zip(run.summary["clients"], by_site, strict=True),
        (pooled, expected(answers)),
        (run.summary, dict(pd.DataFrame(by_site).mean())),
    ]:
        assert {name: found[name] for name in own} == pytest.approx(own, abs=1e-4)
    for name, found in pooled["by_class"].items():
        is_so, is_called = answers.true_label == name, answers.label == name
        assert found["sensitivity"] == pytest.approx(metrics.recall_score(is_so, is_called))
        assert found["specificity"] == pytest.approx(metrics.recall_score(~is_so, ~is_called))
    assert all(
        low < pooled[name] < high for name, (low, high) in pooled["intervals"].items() if name != "calibration_error"
    )


def test_the_verdict_names_a_loss():
    data = patients(2000, 1)
    # A small site whose classes are the other way round is only harmed by a shared model.
    odd = patients(500, 2).assign(site="odd", label=lambda rows: rows.label.map({"x": "y", "y": "x"}))
    sites = fedken.train(pd.concat([data, odd]), set=QUICK).summary["clients"]
    assert [site["joining"]["verdict"] for site in sites][2] == "lost"
    joining = sites[2]["joining"]
    assert joining["p_value"] == pytest.approx(
        binomtest(joining["only_alone"], joining["only_alone"] + joining["only_federated"]).pvalue, abs=0, rel=1e-6
    )


def test_the_column_that_matters_and_the_one_that_makes_a_row_unknown_are_named(run):
    importance = run.summary["column_importance"]
    assert importance["marker"] > 10 * max(abs(importance["chol"]), abs(importance["ward"]))
    (answer,) = run.model("east").predict(patients(1, 3).assign(chol=900), explain=True)
    assert answer.unknown and answer.odd_columns[0] == "chol"


def test_other_units_are_drift_in_that_column_and_unchanged_batches_seldom_are(run):
    model = run.model("east")
    drift = model.predict(patients(300, 4).assign(chol=lambda rows: rows.chol / 38.67)).drift
    assert drift["drifted"] and drift["columns"] == ["chol"]
    assert sum(model.predict(patients(300, seed)).drift["drifted"] for seed in range(10, 110)) <= 10


def test_a_wanted_sensitivity_is_met_on_new_patients(run, tmp_path):
    new, model = patients(4000, 5).query("label == 'x'"), run.model("east")
    model.with_sensitivity("x", 0.9).save(tmp_path / "model.safetensors")
    before, after = (
        (own.predict(new).label == "x").mean() for own in (model, fedken.load(tmp_path / "model.safetensors"))
    )
    assert before < 0.8 and 0.85 < after < 0.99
    assert model.made["version"] == fedken.__version__


def test_kept_cells_stay_text_and_a_skipped_row_keeps_its_place(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,marker,chol,ward\n007,1,200,a\n1.10,high,200,a\nNA,0,210,b\n")
    answers = run.model("east").predict(tmp_path / "new.csv", keep="id", set={"data.on_bad_file": "skip"})
    assert [answer.kept["id"] for answer in answers] == ["007", "1.10", "NA"]
    assert list(answers.label == "") == [False, True, False] == list(np.isnan(answers.confidence))


def test_where_joining_changes_nothing_the_verdict_seldom_claims_a_difference():
    def verdicts(seed):
        data = patients(240, seed).assign(label=np.random.default_rng([seed, 1]).choice(["x", "y"], 240))
        settings = {"algorithm.name": "gaussian", "algorithm.own_weight": 1, "evaluation.folds": 2, "seed": seed}
        return [site["joining"] for site in fedken.train(data, set=settings, threads=1).summary["clients"]]

    runs = [verdicts(seed) for seed in range(200)]
    assert np.mean([site["only_alone"] for run in runs for site in run]) > 2
    claims = sum(any(site["verdict"] != "unclear" for site in run) for run in runs)
    assert claims <= 18, claims


def test_planted_wrong_labels_are_the_likeliest():
    data = patients(600, 6).assign(marker=lambda rows: rows.marker + 5 * (rows.label == "y"))
    data.loc[:4, "label"] = data.label[:5].map({"x": "y", "y": "x"})
    run = fedken.train(data, set={"algorithm.name": "gaussian", "evaluation.folds": 3})
    likeliest = json.loads((run.path / "details.json").read_text())["suspects"]["wrong_labels"][:5]
    assert {case["sample"] for case in likeliest} == set(range(5))

"""The estimator of scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedken
from fedken import FederatedClassifier

QUICK = {"algorithm.name": "fedavg", "training.rounds": 10}


@parametrize_with_checks([FederatedClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    # These two fit ten rows, which are too few people for the default.
    is_tiny = check.func.__name__ in ("check_estimators_nan_inf", "check_fit2d_1feature")
    check(FederatedClassifier({"privacy.min_count": 1}) if is_tiny else estimator)


@pytest.fixture(scope="module")
def data():
    """Site 7 lacks the class 30. The classes' order as text is not their order as numbers."""
    random = np.random.default_rng(0)
    site, kind = np.repeat([7, 8, 9], 240), np.arange(720) % 3
    kind[(site == 7) & (kind == 1)] = 0
    return 4 * np.eye(3)[kind] + random.normal(size=(720, 3)), np.array([4, 30, 100])[kind], site


def test_each_row_is_answered_by_its_sites_model(data):
    (X, y, site), order = data, np.random.default_rng(1).permutation(720)
    model = pickle.loads(pickle.dumps(FederatedClassifier().fit(X, y, site=site)))
    answers = model.predict(X[order], site=site[order])
    assert answers.dtype == y.dtype and (answers == y[order]).mean() > 0.95
    assert not model.predict_proba(X, site=7)[:, 1].any() and (model.predict(X) == y).mean() > 0.95
    p_values = model.p_values(X, site=7)
    assert (p_values[y == 30] <= 0.05).mean() > 0.6 and (p_values[y != 30] <= 0.05).mean() < 0.2
    with pytest.raises(fedken.InputError, match="the site 6 was not among"):
        model.predict(X, site=6)


def test_a_frame_may_hold_categories_and_gaps_and_any_name_is_a_site(data):
    X, y, site = data
    frame = pd.DataFrame(
        {"kind": np.array(["a", "b", "c"])[X.argmax(axis=1)], "noise": np.where(site == 8, np.nan, X[:, 0])}
    )
    labels, names = np.where(y == 4, "NA", np.where(y == 30, "1", "1.0")), [f"../{name}" for name in site]
    assert FederatedClassifier(QUICK).fit(frame, labels, site=names).score(frame, labels, site=names) > 0.9


def test_a_grid_search_over_a_pipeline_routes_the_sites(data):
    X, y, site = data
    grid = {
        "federatedclassifier__settings": [
            {"algorithm.name": "local", "training.rounds": 1, "training.learning_rate": 1e-9},
            QUICK,
        ]
    }
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), FederatedClassifier())
        folds = sklearn.model_selection.KFold(2, shuffle=True, random_state=0)
        search = GridSearchCV(pipeline, grid, cv=folds, error_score="raise").fit(X, y, site=site)
    assert search.best_index_ == 1 and search.best_score_ > 0.95 and len(search.best_estimator_[-1].models_) == 3

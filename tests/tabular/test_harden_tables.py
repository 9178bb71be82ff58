"""`sparring harden tabular`: the team's file goes in, and its like comes out."""

import importlib.util
import json

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, StandardScaler

import sparring
from sparring_tabular import TableSettings
from sparring_tabular.refitting.xgboost_traces import Traces

BUDGET = 6
NUMBERS = ["amount", "days"]
COLUMNS = [*NUMBERS, "channel"]


def payments(count, seed):
    """The amount gives fraud away, and the attacker can lower it. The account's age says less, and cannot change."""
    random = np.random.default_rng(seed)
    fraud = random.random(count) < 0.3
    columns = {
        "amount": random.normal(20 + 7 * fraud, 2).astype(int),
        "days": random.normal(100 - 50 * fraud, 20).round(1),
        "channel": np.where(random.random(count) < 0.3 + 0.4 * fraud, "web", random.choice(["shop", "phone"], count)),
        "label": fraud.astype(int),
    }
    return pd.DataFrame(columns)


TRAIN = payments(500, 0)
TEST = payments(150, 1)


def typed(rows):
    return rows[COLUMNS].astype({"channel": pd.CategoricalDtype(["phone", "shop", "web"])})


def plain(rows):
    return rows[COLUMNS]


def encoded(last, numbers="passthrough"):
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["channel"])), last)


def halved(values):
    return values / 2


def booster():
    return xgboost.XGBClassifier(n_estimators=15, max_depth=3, learning_rate=0.25, enable_categorical=True, n_jobs=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("payments")
    TRAIN.to_csv(folder / "train.csv", index=False)
    TEST.to_csv(folder / "test.csv", index=False)
    return folder


@pytest.fixture(scope="module", autouse=True)
def _without_charts():
    """Drawing them takes longer than hardening these models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparring.reports.pages._in_two_widths", lambda *arguments: [])
        yield


@pytest.fixture
def harden(data, tmp_path):
    def run(model, **changes):
        usual = {"mutable": ("amount",), "budgets": (f"amount={BUDGET}",), "attacked_class": "1", "curve": False}
        files = {"data": data / "train.csv", "test_data": data / "test.csv", "out": tmp_path / "run"}
        return sparring.harden(TableSettings(model=model, **files | usual | changes))

    return run


def dumped(model, folder, given=plain):
    joblib.dump(model.fit(given(TRAIN), TRAIN["label"]), folder / "team.joblib")
    return folder / "team.joblib"


def enumerated(probability, given, threshold):
    """The frauds that are caught at every amount within the budget, and the false positives."""
    frauds = TEST[TEST["label"] == 1]
    versions = [frauds.assign(amount=frauds["amount"] + step) for step in range(-BUDGET, BUDGET + 1)]
    worst = probability(given(pd.concat(versions))).reshape(len(versions), -1).min(0)
    return int((worst > threshold).sum()), int((probability(given(TEST[TEST["label"] == 0])) > threshold).sum())


def counts(figures):
    return figures["detection"]["still_caught"], figures["detection"]["false_positives"]


def opened_xgboost(path):
    model = xgboost.XGBClassifier(enable_categorical=True)
    model.load_model(path)
    return lambda rows: model.predict_proba(rows)[:, 1].astype(float)


def opened_catboost(path):
    return lambda rows: catboost.CatBoostClassifier().load_model(str(path)).predict_proba(rows)[:, 1]


FILES = {
    "xgboost.ubj": (booster, typed, opened_xgboost),
    "lightgbm.txt": (
        lambda: lightgbm.LGBMClassifier(n_estimators=15, num_leaves=5, learning_rate=0.25, verbose=-1, n_jobs=1),
        typed,
        lambda path: lightgbm.Booster(model_file=path).predict,
    ),
    "catboost.cbm": (
        lambda: catboost.CatBoostClassifier(
            15, 0.3, 2, cat_features=["channel"], verbose=0, allow_writing_files=False, thread_count=1
        ),
        plain,
        opened_catboost,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_librarys_file_comes_back_in_its_format_with_the_figures_of_enumeration(name, harden, tmp_path):
    make, given, opened = FILES[name]
    fitted = make().fit(given(TRAIN), TRAIN["label"])
    getattr(fitted, "booster_", fitted).save_model(str(tmp_path / name))
    run = harden(tmp_path / name, false_positive_rate=0.1)
    after = run.metrics
    before = after["before"]
    assert counts(after) == enumerated(opened(run.folder / "model" / name), given, after["detection"]["threshold"])
    assert counts(before) == enumerated(opened(tmp_path / name), given, before["detection"]["threshold"])
    assert counts(before)[1] <= counts(after)[1]
    assert after["detection"]["proved"] == counts(after)[0] > counts(before)[0]
    loaded = sparring.load(run)
    assert loaded.predict_proba(TEST)[:, 1] == pytest.approx(opened(run.folder / "model" / name)(given(TEST)))


OBJECTS = {
    "calibrated": lambda: CalibratedClassifierCV(encoded(booster()), cv=2, ensemble=False),
    "members": lambda: CalibratedClassifierCV(HistGradientBoostingClassifier(max_iter=8, max_depth=2), cv=2),
    "linear": lambda: encoded(LogisticRegression(C=3), StandardScaler()),
    "scorecard": lambda: encoded(LogisticRegression(), KBinsDiscretizer(6)),
    "threshold": lambda: FixedThresholdClassifier(
        encoded(RandomForestClassifier(5, max_depth=3, random_state=0)), threshold=0.4
    ),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_keeps_its_kind_and_its_parameters(name, harden, tmp_path):
    original = OBJECTS[name]()
    run = harden(dumped(original, tmp_path, typed))
    result = sparring.load(run).estimator_
    assert not run.metrics["hardening"]["kept_original"]
    assert type(result) is type(original)
    own = {key: value for key, value in original.get_params().items() if isinstance(value, int | str)}
    assert {key: result.get_params()[key] for key in own} == own
    assert counts(run.metrics) == enumerated(result.predict, plain, 0.5)


@pytest.fixture(scope="module")
def pipeline_run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(data / name)
        rows.assign(label=rows["label"].map({0: "genuine", 1: "fraud"})).to_csv(folder / name, index=False)
    settings = TableSettings(
        model=dumped(encoded(booster()), folder),
        data=folder / "train.csv",
        test_data=folder / "test.csv",
        out=folder / "run",
        mutable=("amount", "channel"),
        budgets=("amount=20",),
        category_changes=1,
        attacked_class="fraud",
        false_positive_rate=0.1,
        curve=False,
    )
    return sparring.harden(settings, classes={"fraud": "1", "genuine": "0"})


def test_the_result_is_a_run(pipeline_run, command, tmp_path):
    run = pipeline_run
    test = run.settings.test_data
    detection = run.metrics["detection"]
    flagged = detection["caught"] + detection["false_positives"]
    assert (sparring.predict(run, test)["prediction"] == "fraud").sum() == flagged
    assert sparring.evaluate_run(run)["detection"] == detection
    assert "before" in run.metrics
    command("audit tabular --no-curve --model", run.folder, "--data", test, "--out", tmp_path / "audit")
    assert sparring.Run(tmp_path / "audit").metrics["detection"] == detection
    assert "nothing to do" in command(run.command.removeprefix("sparring "), "--resume")


def served(folder):
    spec = importlib.util.spec_from_file_location("serve", folder / "serve.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Model()


@pytest.fixture
def unchecked(monkeypatch):
    """The check starts a process. The demo's test makes it."""
    monkeypatch.setattr("sparring.runs.serving.folder.checked_difference", lambda draft, serving: 0.0)


def test_its_export_gives_its_answers_on_a_raw_frame(pipeline_run, unchecked, tmp_path):
    model = served(sparring.export(pipeline_run, tmp_path / "served"))
    expected = sparring.predict(pipeline_run, pipeline_run.settings.test_data)
    assert model.predict(TEST[TEST.columns[::-1]]) == expected["prediction"].tolist()


@pytest.mark.parametrize("model", ["mlp", "lightgbm", "hist-gradient-boosting"])
def test_a_trained_run_is_served_with_its_tidying(model, data, unchecked, tmp_path):
    brief = {"method": "standard", "epochs": 1, "hidden": (4,), "trees": 3, "test_size": 4, "curve": False}
    run = sparring.train(TableSettings(data=data / "train.csv", model=model, out=tmp_path / "run", **brief))
    rows = TEST.assign(amount="$" + TEST["amount"].astype(str), channel=TEST["channel"].str.upper())
    rows.loc[0, "channel"] = "a new one"
    rows.loc[1, "days"] = np.nan
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = sparring.predict(run, tmp_path / "rows.csv")["probability_1"].to_numpy()
    assert served(sparring.export(run, tmp_path / "served")).predict_proba(rows)[:, 1] == pytest.approx(
        expected, abs=1e-5
    )


def test_unused_columns_are_a_candidate_and_the_frame_stays_the_same(pipeline_run):
    unused = pipeline_run.metrics["hardening"]["candidates"][-1]
    assert unused["name"] == "with every movable column unused"
    assert unused["robust"] == unused["right"] > 0
    assert sparring.load(pipeline_run).estimator_.feature_names_in_.tolist() == COLUMNS


def test_every_candidate_is_judged_at_the_stated_rate(harden, tmp_path):
    validation = payments(100, 2)
    validation.to_csv(tmp_path / "validation.csv", index=False)
    team = dumped(encoded(LogisticRegression(), StandardScaler()), tmp_path)
    run = harden(team, false_positive_rate=0.3, validation_data=tmp_path / "validation.csv", test_size=10)
    allowed = int(0.3 * (validation["label"] == 0).sum())
    assert [each["false_positives"] for each in run.metrics["hardening"]["candidates"]] == [allowed, allowed]


def test_code_of_ones_own_is_never_stored(harden, data, command, tmp_path):
    team = dumped(encoded(booster(), FunctionTransformer(halved)), tmp_path)
    run = harden(team)
    assert {path.name for path in (run.folder / "model").iterdir()} == {"cores.skops", "model.json"}
    with pytest.raises(sparring.UsageError, match=r"--model team\.joblib"):
        sparring.load(run)
    command("predict", run.folder, data / "test.csv", "--model", team, "--out", tmp_path / "answers.csv")
    detection = run.metrics["detection"]
    assert (
        pd.read_csv(tmp_path / "answers.csv")["prediction"].sum() == detection["caught"] + detection["false_positives"]
    )


def test_a_model_that_the_attacker_cannot_move_is_kept(harden, tmp_path):
    original = make_pipeline(
        make_column_transformer(("passthrough", ["days"]), (FunctionTransformer(np.sign), ["amount"])), booster()
    )
    run = harden(dumped(original, tmp_path))
    assert run.metrics["hardening"]["kept_original"]
    assert np.array_equal(sparring.load(run).predict_proba(TEST), original.predict_proba(plain(TEST)))


def test_what_cannot_be_hardened_names_what_can(harden, tmp_path):
    with pytest.raises(sparring.UsageError, match=r"KNeighborsClassifier cannot be hardened.*takes XGBoost"):
        harden(dumped(encoded(KNeighborsClassifier()), tmp_path))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "own",
    [
        {"max_depth": 3, "learning_rate": 0.05, "reg_lambda": 1, "reg_alpha": 0, "gamma": 0, "min_child_weight": 1},
        {"max_depth": 5, "learning_rate": 0.13, "reg_lambda": 4, "reg_alpha": 0.5, "min_child_weight": 5},
        {"max_depth": 4, "learning_rate": 0.2, "scale_pos_weight": 3, "monotone_constraints": (1, 0, 0, 0)},
        {"max_depth": 4, "learning_rate": 0.1, "gamma": 2, "subsample": 0.7},
    ],
)
def test_xgboosts_trees_show_their_hyperparameters(own):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 4))
    labels = rows[:, 0] + np.sin(3 * rows[:, 1]) + rows[:, 2] * rows[:, 3] > random.normal(size=2000)
    fitted = xgboost.XGBClassifier(n_estimators=40, n_jobs=1, **own).fit(rows, labels)
    shown = Traces(json.loads(fitted.get_booster().save_raw("json"))["learner"], 40).hyperparameters()
    expected = {name: value for name, value in own.items() if name != "subsample"}
    assert {name: shown[name] for name in expected} == expected

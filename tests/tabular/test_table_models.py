"""What each library's module says about its models: files, categories, blanks, decisions and trees."""

import itertools
import json
import struct

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import sparring
from sparring import UsageError
from sparring_tabular import HardenedTrees, TableSettings, ThreatModel, evaluate_table
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import Ensemble, Tree
from sparring_tabular.models.features import dense
from sparring_tabular.models.loading import open_model
from sparring_tabular.tree_libraries import TREE_LIBRARIES

WHOLE_STEP = ThreatModel(budgets={"a": 1, "b": 1}, ranges={"a": (0, 9), "b": (0, 9)})


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def digits(rows=120):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, 10, (rows, 2)), columns=["a", "b"])
    return X, (X.a + X.b + random.normal(size=rows) > 9).astype(int)


def survives_whole_steps(model, X, y):
    steps = itertools.product((-1, 0, 1), repeat=2)
    return np.all([model.predict((X + step).clip(0, 9)) == y for step in steps], axis=0).tolist()


class Stumps(ClassifierMixin, BaseEstimator):
    """A toy library: one split for each column, at its median."""

    def fit(self, X, y, sample_weight=None):
        values = dense(X)
        self.classes_ = np.unique(y)
        self.cuts_ = np.median(values, axis=0)
        signs = np.where(np.asarray(y) == self.classes_[1], 1.0, -1.0)
        self.leaves_ = np.array([[signs[~high].mean(), signs[high].mean()] for high in (values > self.cuts_).T])
        return self

    def decision_function(self, X):
        return np.where(dense(X) > self.cuts_, self.leaves_[:, 1], self.leaves_[:, 0]).sum(1)

    def predict_proba(self, X):
        second = 1 / (1 + np.exp(-self.decision_function(X)))
        return np.column_stack([1 - second, second])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


class StumpsModel(TreeModel):
    """All that Sparring needs of it: the one new file."""

    packages = (__name__.partition(".")[0],)
    file_name = "model.stumps"

    @classmethod
    def takes(cls, served):
        return isinstance(served, Stumps)

    @classmethod
    def opens(cls, path, start):
        return path.suffix == ".stumps"

    @classmethod
    def open(cls, path):
        served = Stumps()
        vars(served).update({name: np.array(part) for name, part in json.loads(path.read_bytes()).items()})
        return cls(served)

    @classmethod
    def new(cls, boosting):
        return cls(Stumps())

    def save(self, path):
        path.write_text(json.dumps({name: part.tolist() for name, part in vars(self.served).items()}), encoding="utf-8")

    def read(self, is_sparse):
        trees = [
            Tree([at, 0, 0], [cut, 0, 0], [1, -1, -1], [2, -1, -1], [True] * 3, [[0], [low], [high]], {})
            for at, (cut, (low, high)) in enumerate(zip(self.served.cuts_, self.served.leaves_, strict=True))
        ]
        return Ensemble(trees, dense, self.served.decision_function, np.full(len(trees), np.nan))


@pytest.fixture
def _stumps(monkeypatch):
    """The one line elsewhere."""
    monkeypatch.setitem(TREE_LIBRARIES, "stumps", f"{__name__}:StumpsModel")


@pytest.mark.usefixtures("_stumps")
def test_a_new_library_gets_an_exact_audit_of_its_own_file(tmp_path):
    X, y = digits()
    StumpsModel(model := Stumps().fit(X, y)).save(tmp_path / "toy.stumps")
    X.assign(label=y).to_csv("rows.csv", index=False)
    threat = {"budgets": ("a=1", "b=1"), "ranges": ("a=0:9", "b=0:9")}
    run = sparring.audit(TableSettings(model="toy.stumps", data="rows.csv", curve=False, out="audit", **threat))
    truth = np.mean(survives_whole_steps(model, X, y))
    assert truth < model.score(X, y)
    assert run.metrics["certified_accuracy"] == pytest.approx(truth)
    assert run.metrics["robust_accuracy"] == pytest.approx(truth)


@pytest.mark.usefixtures("_stumps")
def test_a_new_library_is_hardened_trained_and_loaded():
    X, y = digits()
    hardened = HardenedTrees(Stumps(), threat=WHOLE_STEP).fit(X, y)
    assert hardened.evaluate(X, y).certified.tolist() == survives_whole_steps(hardened, X, y)
    X.assign(label=y).to_csv("rows.csv", index=False)
    run = sparring.train(TableSettings(model="stumps", data="rows.csv", eps=0.4, curve=False, out="run"))
    assert run.metrics["certified_accuracy"] == run.metrics["robust_accuracy"]
    assert isinstance(sparring.load("run").estimator_, Stumps)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=6, boosting_type="rf", subsample=0.7, subsample_freq=1, verbose=-1, n_jobs=1),
        LGBMClassifier(n_estimators=6, sigmoid=2.5, verbose=-1, n_jobs=1),
        GradientBoostingClassifier(n_estimators=6, loss="exponential"),
        FixedThresholdClassifier(XGBClassifier(n_estimators=6, n_jobs=1), threshold=0.2),
        FixedThresholdClassifier(RandomForestClassifier(4, random_state=0), threshold=0.75, pos_label=0),
    ],
    ids=["forest", "sigmoid", "exponential", "threshold", "threshold on a tie"],
)
def test_trees_are_exact_under_their_own_link_and_threshold(model):
    X, y = digits()
    result = evaluate_table(model.fit(X, y), X, y, threat=WHOLE_STEP)
    assert result.certified.tolist() == survives_whole_steps(model, X, y)
    assert result.robust.tolist() == result.certified.tolist()


@pytest.mark.parametrize("attacked", [0, 1])
def test_a_tie_goes_where_the_model_sends_it(attacked):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": [0.5, 5.5, 5.5, 9.5]}), [0, 0, 1, 1])
    X = pd.DataFrame({"x": [0.5, 5.5, 9.5] * 10})
    result = evaluate_table(model, X, [0, 1, 1] * 10, threat=ThreatModel(attacked_class=attacked))
    assert result.certified.tolist() == [True, False, True] * 10


class Cautious(LogisticRegression):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.9).astype(int)


def test_predict_says_what_is_broken_until_a_threshold_replaces_it():
    X, y = digits(60)
    model = Cautious().fit(X, y)
    assert evaluate_table(model, X, y, threat=WHOLE_STEP).robust.tolist() == survives_whole_steps(model, X, y)
    at_half = evaluate_table(model, X, y, threat=WHOLE_STEP, threshold=0.5)
    assert at_half.robust.tolist() == survives_whole_steps(LogisticRegression().fit(X, y), X, y)


def marked(kind, marker):
    trees = XGBClassifier(n_estimators=8, max_depth=3, missing=np.nan if kind == "imputer" else marker, n_jobs=1)
    return {
        "bare": trees,
        "passed through": make_pipeline(make_column_transformer(("passthrough", ["b", "a"])), trees),
        "imputer": make_pipeline(SimpleImputer(missing_values=marker), trees),
    }[kind]


@pytest.mark.parametrize(("kind", "budgets"), [("bare", {"a": 0.3}), ("passed through", {}), ("imputer", {"a": 0.3})])
def test_a_missing_marker_gives_the_verdicts_of_nan(kind, budgets):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)), columns=["a", "b"])
    y = (X.a + X.b > 0).astype(int)
    X.loc[::6, "a"] = np.nan
    threat = ThreatModel(budgets=budgets)
    plain = evaluate_table(marked(kind, np.nan).fit(X, y), X, y, threat=threat)
    rows = X.fillna(-999.0)
    result = evaluate_table(marked(kind, -999.0).fit(rows, y), rows, y, threat=threat)
    assert result.robust.tolist() == plain.robust.tolist()
    assert result.certified.tolist() == plain.certified.tolist()
    assert not result.adversarial.a.isna().any()


@pytest.mark.parametrize("name", ["risk_index", "Unnamed: 0"])
def test_a_column_that_the_model_reads_is_attacked_whatever_its_name(name):
    X = pd.DataFrame({name: np.arange(200)})
    y = X[name] >= 100
    result = evaluate_table(DecisionTreeClassifier().fit(X, y), X, y, eps=0.2)
    assert result.robust.tolist() == (abs(X[name] - 99.5) > int(0.2 * X[name].std(ddof=0))).tolist()


def test_numbers_with_leading_zeros_are_attacked_as_the_numbers_that_pandas_reads():
    X, y = digits()
    (model := XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)).save_model("model.json")
    X.map("{:03}".format).assign(label=y).to_csv("rows.csv", index=False)
    run = sparring.audit(TableSettings(model="model.json", data="rows.csv", eps=0.5, curve=False, out="audit"))
    assert run.metrics["robust_accuracy"] == evaluate_table(model, X, y, eps=0.5).robust_accuracy
    assert run.metrics["robust_accuracy"] < run.metrics["clean_accuracy"]


def only(name):
    return make_column_transformer(("passthrough", [name]))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_union(only("a"), only("b")), DecisionTreeClassifier(random_state=0)),
        VotingClassifier([(name, make_pipeline(only(name), LogisticRegression())) for name in "ab"], voting="soft"),
    ],
    ids=["union", "voting"],
)
def test_a_column_that_one_part_drops_and_another_reads_is_attacked(model):
    X, y = digits()
    result = evaluate_table(model.fit(X, y), X, y, eps=0.5)  # That is one whole step in each column.
    assert result.robust.tolist() == survives_whole_steps(model, X, y)


def behind_encoder(last):
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(make_column_transformer((encoder, ["channel"]), remainder="passthrough"), last)


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        *(("encoder", odd) for odd in ("phone", "Web", "web ", "?", "")),
        ("calibrated", "none"),
        ("xgboost", "Web"),
        ("lightgbm", "web "),
    ],
)
def test_the_attacker_types_a_category_that_only_the_model_knows(kind, odd):
    X = pd.DataFrame({"n": np.arange(240.0) % 7, "channel": np.resize(["web", "shop", odd], 240)})
    y = (X.channel != odd).astype(int)
    model = {
        "encoder": behind_encoder(DecisionTreeClassifier()),
        "calibrated": CalibratedClassifierCV(behind_encoder(DecisionTreeClassifier()), cv=2),
        "xgboost": XGBClassifier(n_estimators=4, enable_categorical=True, n_jobs=1),
        "lightgbm": LGBMClassifier(n_estimators=8, learning_rate=0.5, verbose=-1, n_jobs=1),
    }[kind]
    dtypes = {"channel": "category"} if kind in ("xgboost", "lightgbm") else {}
    model.fit(X.astype(dtypes), y)
    result = evaluate_table(model, X[y == 1].astype(dtypes), y[y == 1], threat=ThreatModel(category_changes=1))
    assert result.clean_accuracy == 1
    assert result.robust_accuracy == 0
    assert (result.adversarial.channel == odd).all()


def test_the_attacker_types_a_code_that_only_lightgbm_knows():
    X = pd.DataFrame({"n": np.arange(240.0) % 7, "zone": np.resize([3, 5, 8], 240)})
    y = (X.zone != 8).astype(int)
    model = LGBMClassifier(n_estimators=8, learning_rate=0.5, verbose=-1, n_jobs=1).fit(
        X, y, categorical_feature=["zone"]
    )
    result = evaluate_table(model, X[y == 1], y[y == 1], threat=ThreatModel(category_changes=1))
    assert (result.adversarial.zone == 8).all()


@pytest.mark.parametrize("wrap", [lambda trees: trees, make_pipeline], ids=["bare", "pipeline"])
@pytest.mark.parametrize("zones", [[1, 2, 3], ["Köln", "München", "Wien"]])
def test_a_new_category_is_a_blank_to_xgboost(zones, wrap):
    X = pd.DataFrame({"n": np.arange(240.0) % 7, "zone": pd.Categorical(np.resize(zones, 240), zones)})
    X.loc[::4, "zone"] = np.nan
    y = X.zone.notna().astype(int)
    model = wrap(XGBClassifier(n_estimators=6, enable_categorical=True, n_jobs=1)).fit(X, y)
    assert model.predict(X.assign(zone=X.zone.where(X.n < 0))).sum() == 0
    result = evaluate_table(model, X[y == 1], y[y == 1], threat=ThreatModel(category_changes=1, new_categories=True))
    assert result.clean_accuracy == 1
    assert result.robust_accuracy == 0


def test_thousands_of_categories_pass_through():
    X = pd.DataFrame({"channel": [f"m{each}" for each in range(2100)], "n": np.arange(2100.0) % 2})
    model = behind_encoder(LogisticRegression()).fit(X, X.n)
    assert evaluate_table(model, X[:50], X.n[:50], reference=X, eps=0.01).clean_accuracy == 1


@pytest.mark.parametrize("model", [behind_encoder(LogisticRegression()), XGBClassifier(), HardenedTrees(Stumps())])
def test_a_model_that_is_not_fitted_is_told_so(model):
    with pytest.raises(UsageError, match="is not fitted"):
        evaluate_table(model, pd.DataFrame({"channel": [1, 2]}), [0, 1])


def test_a_booster_whose_classes_are_the_other_way_round_stops_the_audit():
    X, y = digits()
    XGBClassifier(n_estimators=5, n_jobs=1).fit(X, 1 - y).save_model("model.json")
    X.assign(label=y).to_csv("rows.csv", index=False)
    with pytest.raises(UsageError, match="--classes 0=1 1=0"):
        sparring.audit(TableSettings(model="model.json", data="rows.csv", out="audit"))


@pytest.mark.parametrize("name", ["model.json", "model.ubj", "model.txt"])
def test_a_file_that_is_cut_anywhere_is_refused_by_name(name, tmp_path):
    X, y = digits()
    X["b"] = X.b.astype("category")
    if name == "model.txt":
        LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(X, y).booster_.save_model(name)
    else:
        XGBClassifier(n_estimators=2, enable_categorical=True, n_jobs=1).fit(X, y).save_model(name)
    whole = (tmp_path / name).read_bytes().rstrip()
    assert open_model(name).names == ["a", "b"]
    for size in {0, 1, 5, *np.linspace(0, len(whole) - 1, 60, dtype=int), *range(len(whole) - 30, len(whole))}:
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(UsageError, match=name):
            open_model(name)


@pytest.mark.parametrize("mark", [b"", b"binf"])
def test_xgboosts_old_format_gets_the_way_to_convert_it(mark, tmp_path):
    header = struct.pack("<fIi", 0.5, 2, 0).ljust(136, b"\0")
    (tmp_path / "old.bin").write_bytes(mark + header + struct.pack("<Q", 15) + b"binary:logistic" + bytes(300))
    with pytest.raises(UsageError, match=r"old binary format.*xgboost<3\.1.*save_model"):
        open_model("old.bin")


@pytest.mark.parametrize("model", ["mlp", "xgboost"])
def test_a_loaded_run_reads_the_frame_that_pandas_makes_of_its_file(model):
    X, y = digits()
    X.assign(a=X.a.map("{}%".format), b=(X.b * 400).map("${:,.2f}".format), label=y).to_csv("rows.csv", index=False)
    sparring.train(TableSettings(model=model, data="rows.csv", epochs=2, trees=5, eps=0.01, curve=False, out="run"))
    loaded = sparring.load("run")
    written = pd.read_csv("rows.csv").drop(columns="label")
    numbers = X.assign(a=X.a / 100, b=X.b * 400)
    assert np.array_equal(loaded.predict_proba(written), loaded.predict_proba(numbers))
    assert loaded.evaluate(written, y).clean_accuracy == pytest.approx(loaded.score(numbers, y))


def test_an_export_keeps_apart_the_categories_that_training_does():
    plans = ["1", "1,000", "1.000", "etc", "etc..", "other"]
    rows = pd.DataFrame({"n": np.arange(120.0) % 7, "plan": np.resize(plans, 120)})
    rows.assign(label=(rows.plan == "1,000").astype(int)).to_csv("rows.csv", index=False)
    flags = {"categorical": ("plan",), "method": "standard", "epochs": 1, "curve": False}
    sparring.train(TableSettings(data="rows.csv", out="run", **flags))
    sparring.export("run", "model.onnx")
    tried = pd.DataFrame({"n": 1.0, "plan": [*plans, "1.0", "1,00", "1.0000", "etc.", "1.0."]})
    served = open_model("model.onnx").probabilities(tried)
    assert served == pytest.approx(sparring.load("run").predict_proba(tried), abs=1e-5)

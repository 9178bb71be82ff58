"""Which saved models are opened, and what is said of those that are not."""

import os
import pickle
import sys
import types

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sparring import UsageError
from sparring.files.models import open_typed_by_user


class MakesFolder:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("name", ["m.onnx", "m.bin", "m.json", "m", "m.gz", "m.pkl.onnx", "m.txt.gz", "m.skops"])
def test_a_pickle_under_another_name_is_not_unpickled(name, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps(MakesFolder(tmp_path / "opened")))
    with pytest.raises(UsageError, match=r"unpickled only|skops"):
        open_typed_by_user(tmp_path / name)
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(
    "name", ["m.joblib", "m.PKL", "m.v2.pickle", "m.joblib.gz", "m.pkl.xz", "m.pkl.bz2", "m.pkl.z"]
)
def test_a_pickle_that_is_named_as_one_opens(name, tmp_path):
    joblib.dump({"weights": [1, 2]}, tmp_path / name)
    assert open_typed_by_user(tmp_path / name) == {"weights": [1, 2]}


@pytest.mark.parametrize(
    ("module", "advice"),
    [("__main__", "Move magnitudes into a module of its own"), ("features", "magnitudes from the module features")],
)
def test_a_function_that_the_pickle_only_names(module, advice, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "features", types.ModuleType("features"))
    (tmp_path / "m.pkl").write_bytes(f"c{module}\nmagnitudes\n.".encode())
    with pytest.raises(UsageError, match=advice):
        open_typed_by_user(tmp_path / "m.pkl")


def test_a_skops_file_with_scikit_learns_selectors_and_scores_opens(tmp_path):
    skops = pytest.importorskip("skops.io")
    rows = pd.DataFrame({"n": np.arange(12.0), "kind": pd.Series(["u", "v"] * 6, dtype=object)})
    columns = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include=object)),
        (SelectKBest(k=1), make_column_selector(dtype_include=np.number)),
        (SelectKBest(mutual_info_classif, k=1), make_column_selector("^n$")),
    )
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, scoring="roc_auc", cv=2)
    model = make_pipeline(columns, search).fit(rows, [0, 1] * 6)
    skops.dump(model, tmp_path / "m.skops")
    assert open_typed_by_user(tmp_path / "m.skops").predict_proba(rows).tolist() == model.predict_proba(rows).tolist()


def test_a_skops_file_with_another_function_is_refused(tmp_path):
    skops = pytest.importorskip("skops.io")
    skops.dump(FunctionTransformer(np.load), tmp_path / "m.skops")
    with pytest.raises(UsageError, match="load, which could run code"):
        open_typed_by_user(tmp_path / "m.skops")

"""The libraries whose trees are read, by the name that `sparring train tabular --model` takes.

Each is a subclass of `TreeModel`. They are named as text, so that the settings load without them.
"""

TREE_LIBRARIES = {
    "xgboost": "sparring_tabular.models.xgboost:XGBoostModel",
    "lightgbm": "sparring_tabular.models.lightgbm:LightGBMModel",
    "hist-gradient-boosting": "sparring_tabular.models.sklearn_trees:ScikitTrees",
}
READ_LIBRARIES = {"catboost": "sparring_tabular.models.catboost:CatBoostModel"}
"""Those whose trees are read too, and that `train` does not offer."""

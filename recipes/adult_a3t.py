"""A3T on Adult (Figure 6).

$ python recipes/adult_a3t.py                  one run with the paper's settings
$ python recipes/adult_a3t.py --study          twelve training settings against twelve attacks
$ python recipes/adult_a3t.py --preset cpu     that study at small scale
"""

from functools import partial

from sparring.studies import recipe
from sparring_tabular import TableSettings
from sparring_tabular.studies import CPU, PAPER, grid_study

# Someone who wants to pass as a high earner, and can overstate a few answers.
REALISTIC = {
    "attacked_class": "<=50K",
    "mutable": ("capital-gain", "hours-per-week", "education-num", "workclass", "occupation"),
    "budgets": ("capital-gain=1000", "hours-per-week=5", "education-num=1"),
    "category_changes": 1,
}

if __name__ == "__main__":
    study = partial(grid_study, realistic=REALISTIC)
    recipe(TableSettings, study, description=__doc__, paper=PAPER | {"data": "adult"}, presets={"cpu": CPU})

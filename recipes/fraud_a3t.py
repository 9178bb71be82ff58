"""A3T on card fraud (Figure 6).

$ python recipes/fraud_a3t.py                  one run with the paper's settings
$ python recipes/fraud_a3t.py --study          twelve training settings against twelve attacks
$ python recipes/fraud_a3t.py --preset cpu     that study at small scale
"""

from functools import partial

from sparring.studies import recipe
from sparring_tabular import TableSettings
from sparring_tabular.studies import CPU, PAPER, grid_study

# Only a fraudster disguises a payment, and the amount moves by at most 50.
REALISTIC = {"eps": 0.4, "attacked_class": "1", "budgets": ("Amount=50",), "ranges": ("Amount=0:",)}

if __name__ == "__main__":
    study = partial(grid_study, realistic=REALISTIC)
    presets = {"cpu": CPU | {"test_size": None}}
    recipe(TableSettings, study, description=__doc__, paper=PAPER | {"data": "fraud", "eps": 0.4}, presets=presets)

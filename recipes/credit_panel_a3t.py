"""A3T on a credit panel: yearly default rates (Figure 5).

$ python recipes/credit_panel_a3t.py --data panel.csv    MATLAB's RetailCreditPanelData, exported with writetable
$ python recipes/credit_panel_a3t.py                     a simulated panel in its place
$ python recipes/credit_panel_a3t.py --preset cpu        that at small scale
"""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro

from sparring import UsageError
from sparring.studies import Results, as_command
from sparring_tabular import AdversarialClassifier, ThreatModel
from sparring_tabular.studies import read_columns

METHODS = ("standard", "at", "a3t")
FEATURES = ["ScoreGroup", "YOB", "Year"]


@dataclass(frozen=True)
class Flags:
    data: Path | None = None
    """A file with the columns ID, ScoreGroup, YOB (years on books), Year and Default. None simulates one."""
    out: Path = Path("runs/credit_panel_a3t")
    """The folder for the runs and the results."""
    runs: int = 50
    """Runs of each method."""
    epochs: int = 500
    """Passes over the training loans, of which the first fifth are clean."""
    eps: float = 0.2
    """The training budget, in standard deviations."""
    loans: int = 96_820
    """Loans in the simulated panel."""
    preset: Literal["cpu"] | None = None
    """cpu makes three runs of ten epochs, on 10,000 simulated loans."""
    study: bool = True
    """This recipe always runs its whole study."""


def simulated(loans: int) -> pd.DataFrame:
    """Made-up loans whose risk falls with their age and their score, and moves with the year."""
    generator = np.random.default_rng(0)
    years = []
    loan = np.arange(loans)
    group = generator.integers(3, size=loans)
    start = generator.integers(1997, 2000, size=loans)
    for age in range(1, 9):
        logit = -3.4 - 0.7 * group - 0.2 * age + 0.3 * np.sin(start + age)
        default = generator.random(len(loan)) < 1 / (1 + np.exp(-logit))
        columns = {"ID": loan, "ScoreGroup": np.array(["High Risk", "Medium Risk", "Low Risk"])[group], "YOB": age}
        years.append(pd.DataFrame(columns | {"Year": start + age - 1, "Default": default.astype(int)}))
        loan = loan[~default]
        group = group[~default]
        start = start[~default]
    return pd.concat(years, ignore_index=True)


def main(flags: Flags) -> None:
    flags = replace(flags, runs=3, epochs=10, loans=10_000) if flags.preset else flags
    if flags.runs < 1:
        raise UsageError("--runs must be 1 or more.")
    if flags.data is None:
        panel = simulated(flags.loans)
        source = "SIMULATED data, not the paper's panel"
    else:
        panel = read_columns(flags.data, ["ID", *FEATURES, "Default"], numeric=["YOB", "Year", "Default"])
        source = flags.data.name
    held = panel["ID"].isin(panel["ID"].drop_duplicates().sample(frac=0.4, random_state=0))  # No loan is on both sides.
    train = panel[~held]
    test = panel[held]

    def one_run(method: str, seed: int) -> dict[str, list[float]]:
        model = AdversarialClassifier(
            method, eps=flags.eps, epochs=flags.epochs, batch_size=512, threat=ThreatModel(move_one_hot=True),
            validation_fraction=0, random_state=seed,
        ).fit(train[FEATURES], train["Default"])  # fmt: skip
        chances = pd.Series(model.predict_proba(test[FEATURES])[:, 1], test.index)
        return {"rates": chances.groupby(test["YOB"]).mean().tolist()}

    results = Results(flags.out, f"A3T on a credit panel ({source})")
    observed = test.groupby("YOB")["Default"].mean()
    rates = {}
    setting = f"eps{flags.eps}-epochs{flags.epochs}-data{zlib.crc32(panel.to_csv().encode()):08x}"
    for method in METHODS:
        runs = [
            results.remembered(f"{setting}/{method}-seed{seed}.json", partial(one_run, method, seed))
            for seed in range(flags.runs)
        ]
        rates[method] = np.array([run["rates"] for run in runs])

    with results.chart("Figure 5", f"On held-out loans; the mean of {flags.runs} runs.") as figure:
        axes = figure.subplots()
        axes.scatter(observed.index, 100 * observed, color="black", label="observed")
        for method, each in rates.items():
            axes.plot(observed.index, 100 * each.mean(0), label=method)
        axes.set(xlabel="years on books", ylabel="default rate, %", title=source)
        axes.legend()
    errors = {method: 1e5 * (each - observed.to_numpy()) ** 2 for method, each in rates.items()}
    rows = [[method, f"{each.mean():.3f} ± {each.mean(1).std():.3f}"] for method, each in errors.items()]
    results.table("Error of the yearly rates", ["Method", "MSE × 10⁵"], rows, f"Over {flags.runs} runs; {source}.")
    results.write()


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))

"""A3T on a credit panel: yearly default rates (Figure 5).

python recipes/credit_panel_a3t.py --data panel.csv    MATLAB's RetailCreditPanelData, exported with writetable
python recipes/credit_panel_a3t.py                     a simulated panel in its place
python recipes/credit_panel_a3t.py --preset cpu        that at small scale
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro

from sparring import FileLayout
from sparring.cli.parsing import as_command
from sparring.core.errors import require
from sparring.core.examples import checksum
from sparring.files.cells import read_cells
from sparring.files.names import find_column
from sparring.files.reading import Reading
from sparring.reports.charts import percent_axis
from sparring.reports.figures import figure, png_of
from sparring.storage.writing import read_json, write_json
from sparring.studies import Results
from sparring_tabular import AdversarialClassifier, ThreatModel
from sparring_tabular.numbers import typed

METHODS, FEATURES = ("standard", "at", "a3t"), ["ScoreGroup", "YOB", "Year"]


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
    generator, years = np.random.default_rng(0), []
    loan, group, start = np.arange(loans), generator.integers(3, size=loans), generator.integers(1997, 2000, size=loans)
    for age in range(1, 9):
        logit = -3.4 - 0.7 * group - 0.2 * age + 0.3 * np.sin(start + age)
        default = generator.random(len(loan)) < 1 / (1 + np.exp(-logit))
        columns = {"ID": loan, "ScoreGroup": np.array(["High Risk", "Medium Risk", "Low Risk"])[group], "YOB": age}
        years.append(pd.DataFrame(columns | {"Year": start + age - 1, "Default": default.astype(int)}))
        loan, group, start = loan[~default], group[~default], start[~default]
    return pd.concat(years, ignore_index=True)


def exported(path: Path) -> pd.DataFrame:
    frame = read_cells(path, FileLayout(), print, reading=(reading := Reading()))
    frame = typed(frame, None, print, numeric=["YOB", "Year", "Default"], reading=reading)
    return pd.DataFrame({name: frame[find_column(name, frame.columns)] for name in ("ID", *FEATURES, "Default")})


def main(flags: Flags) -> None:
    flags = replace(flags, runs=3, epochs=10, loans=10_000) if flags.preset else flags
    require(flags.runs >= 1, "--runs must be 1 or more.")
    panel = simulated(flags.loans) if flags.data is None else exported(flags.data)
    held = panel["ID"].isin(panel["ID"].drop_duplicates().sample(frac=0.4, random_state=0))  # No loan is on both sides.
    train, test = panel[~held], panel[held]
    observed, rates = test.groupby("YOB")["Default"].mean(), {}
    setting = f"eps{flags.eps}-epochs{flags.epochs}-data{checksum([panel.to_csv().encode()])}"
    for method in METHODS:
        paths = [flags.out / setting / f"{method}-seed{seed}.json" for seed in range(flags.runs)]
        for seed, path in enumerate(paths):
            if not path.exists():
                model = AdversarialClassifier(
                    method, eps=flags.eps, epochs=flags.epochs, batch_size=512, threat=ThreatModel(move_one_hot=True),
                    validation_fraction=0, random_state=seed,
                ).fit(train[FEATURES], train["Default"])  # fmt: skip
                chances = pd.Series(model.predict_proba(test[FEATURES])[:, 1], test.index)
                write_json(path, {"rates": chances.groupby(test["YOB"]).mean().tolist()})
        rates[method] = np.array([read_json(path, "rates")["rates"] for path in paths])

    source = "SIMULATED data, not the paper's panel" if flags.data is None else flags.data.name
    results = Results(flags.out, f"A3T on a credit panel ({source})")
    with figure(9, 3.4) as drawn:
        axes = drawn.subplots()
        axes.scatter(observed.index, observed, color="black", label="observed")
        for method, each in rates.items():
            axes.plot(observed.index, each.mean(0), label=method)
        axes.set(xlabel="years on books", ylabel="default rate", title=source)
        percent_axis(axes.yaxis)
        axes.legend()
        results.picture("Figure 5", png_of(drawn), f"On held-out loans; the mean of {flags.runs} runs.")
    errors = {method: 1e5 * (each - observed.to_numpy()) ** 2 for method, each in rates.items()}
    rows = [[method, f"{each.mean():.3f} ± {each.mean(1).std():.3f}"] for method, each in errors.items()]
    results.table("Error of the yearly rates", ["Method", "MSE × 10⁵"], rows, f"Over {flags.runs} runs; {source}.")
    results.write()


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))

"""Bounds for the mean of several calibrated models, as `CalibratedClassifierCV` makes by default.

Each member is solved for its own worst score. No one version of a row need be the worst for all, so the mean of their
worst probabilities is a bound, and not always one that can be reached.
"""

import numpy as np
import torch

from sparring.evaluation.state import AttackState
from sparring_tabular.trees.margins import MEAN_ROUNDING
from sparring_tabular.trees.verifier import ReplicaVerifier


class AverageVerifier(ReplicaVerifier):
    def screen(self, state: AttackState) -> None:
        self._prove(state, searched=False)

    def settle(self, state: AttackState) -> None:
        self._prove(state, searched=True)

    def _prove(self, state: AttackState, *, searched: bool) -> None:
        decision = state.classifier.decision
        rows = self.covered(state, state.open_rows())
        if decision.by_predict or len(rows) == 0:
            return
        labels = state.labels.cpu().numpy()
        towards = np.where(labels == 1, 1, -1)
        second = np.zeros(len(labels))
        for replicas in self.members:
            leads = np.full(len(labels), np.inf)
            for solver in self._solvers(state, rows, replicas):
                mine = solver.rows.cpu().numpy()
                leads[mine] = np.minimum(leads[mine], solver.least_leads(searched=searched))
            worst = np.zeros(len(labels))
            for replica in replicas:  # They differ in their rounding.
                chances = replica.margins.calibrated(np.where(np.isinf(leads), 0, leads) * towards)
                worst = np.maximum(worst, np.where(labels == 1, 1 - chances.low, chances.high))
            second += np.where(labels == 1, 1 - worst, worst) / len(self.members)
        second -= towards * MEAN_ROUNDING
        holds = decision.labels(np.column_stack([1 - second, second])) == labels
        state.prove(rows[torch.from_numpy(holds).to(rows.device)[rows]])

"""Which of several winning candidates a hardening takes."""

from types import SimpleNamespace

import pytest
import torch

from sparring.runs.contest import Contest, Match, Score
from sparring.runs.parts.trainers import Candidate, Snapshot, Trained


def score(robust, false_positives):
    right = torch.ones(150, dtype=torch.bool)
    return Score(right, torch.arange(150) < robust, torch.zeros(150), false_positives, says_one_class=False)


@pytest.mark.parametrize(("rate", "chosen"), [(0.1, "catches more"), (None, "leads by more")])
def test_at_a_stated_rate_the_winner_that_catches_most_is_taken(rate, chosen, monkeypatch):
    model = Snapshot(1, None)
    matches = [
        Match(Candidate("catches more", model), score(81, 8), score(57, 8)),
        Match(Candidate("leads by more", model), score(68, 4), score(36, 4)),
    ]
    monkeypatch.setattr(Contest, "with_threshold", lambda self, snapshot: snapshot)
    monkeypatch.setattr(Contest, "_matches", lambda self, candidates, rival: matches)
    trained = Trained(best=model, last=model, before=model, candidates=[match.candidate for match in matches])
    trial = SimpleNamespace(settings=SimpleNamespace(false_positive_rate=rate))
    assert Contest(trial, None, None).choose(trained).winner.candidate.name == chosen

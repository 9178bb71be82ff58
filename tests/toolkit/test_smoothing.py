"""Smoothing a half-space leaves it as it is, so each true radius is the distance to its boundary."""

import pytest
import torch
from scipy import stats
from torch import nn

import sparring
from sparring import UsageError
from sparring.proofs.smoothing import Smoothing

SIGMA = 0.25


class HalfSpace(nn.Module):
    """The second class begins where the mean of four values passes `edge`."""

    def __init__(self, edge=0.0, detaches=False):
        super().__init__()
        self.edge = edge
        self.detaches = detaches

    def forward(self, x):
        lead = 1000 * ((x.detach() if self.detaches else x).mean(1) - self.edge)
        return torch.stack([-lead, lead], dim=1)


def at_distances(distances):
    return distances[:, None].expand(-1, 4) / 2


def test_the_radius_is_clopper_pearsons():
    for votes in (560, 900, 1000):
        low = stats.binomtest(votes, 1000, alternative="greater").proportion_ci(0.999).low
        assert Smoothing(SIGMA).radius(votes) == pytest.approx(SIGMA * stats.norm.ppf(low))
    assert Smoothing(SIGMA).radius(540) == 0


def test_radii_are_too_large_no_more_often_than_the_confidence_allows():
    distances = torch.linspace(0.1, 0.5, 600)
    radii = sparring.Smoothed(HalfSpace(), SIGMA).certify(at_distances(distances)).radii
    assert (radii > distances).sum() <= 3  # 0.6 are expected.
    assert (distances - radii).mean() < 0.05


def test_the_draws_that_choose_the_class_are_not_counted():
    calls = []

    def first_one_then_zero(noisy):
        calls.append(len(noisy))
        return nn.functional.one_hot((torch.arange(len(noisy)) < 100).long(), 2).float()

    vote = Smoothing(SIGMA).vote(first_one_then_zero, torch.zeros(1, 4))
    assert calls == [1100]
    assert (vote.answer, vote.radius, vote.shares.tolist()) == (-1, 0, [1, 0])


@pytest.mark.parametrize("detaches", [False, True])
@pytest.mark.parametrize("ball", [{"eps": 0.3}, {"eps": 0.15, "norm": "linf"}])
def test_proofs_and_attacks_close_in_on_the_boundary_from_both_sides(ball, detaches):
    distances = torch.tensor([-0.2, 0.0, 0.1, 0.2, 0.29, 0.4, 0.6])
    y = torch.ones(7, dtype=torch.long)
    result = sparring.evaluate(HalfSpace(detaches=detaches), at_distances(distances), y, smooth=SIGMA, **ball)
    assert result.evidence["verdict"].tolist() == ["wrong"] * 2 + ["broken"] * 3 + ["proved"] * 2
    assert result.certified_accuracy == 2 / 7
    assert result.evidence["radius"].tolist() == pytest.approx(distances.clamp(min=0).tolist(), abs=0.13)


def test_the_noise_is_not_clipped_and_the_figures_are_the_served_classifiers():
    """Clipped to the bounds, no draw would pass an edge at 1."""
    x = torch.tensor([1.0, 0.995, 0.9, 0.5]).repeat(4, 1).T
    y = torch.zeros(4, dtype=torch.long)
    served = sparring.Smoothed(HalfSpace(edge=1.0), SIGMA)
    result = sparring.evaluate(served, x, y, eps=0.3, bounds=(0, 1))
    assert served.predict(x).tolist() == [-1, -1, 0, 0]
    assert result.clean_accuracy == 0.5
    assert result.evidence["radius"].tolist() == pytest.approx(served.certify(x).radii.tolist())
    assert served.predict(result.adversarial).tolist() == [-1, -1, -1, 0]


def test_a_network_with_batch_statistics_is_refused():
    model = nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 2))
    with pytest.raises(UsageError, match="batch statistics"):
        sparring.evaluate(model, torch.rand(8, 4), torch.zeros(8).long(), eps=0.1, smooth=SIGMA)


def test_a_users_loop_gets_the_noise():
    seen = []
    model = nn.Linear(4, 2)
    model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    criterion = sparring.AdversarialLoss(model, smooth=SIGMA, bounds=(0, 1), precision="fp32")
    criterion(torch.zeros(2000, 4), torch.zeros(2000).long())
    assert seen[-1].std().item() == pytest.approx(SIGMA, rel=0.03)

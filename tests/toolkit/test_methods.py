"""Each method against its equation. With two classes and a linear model, every attack has a closed form."""

import copy

import pytest
import torch
from torch import nn

from sparring import (
    A3T,
    AT,
    CAT,
    IAAT,
    LASAT,
    MART,
    MMA,
    NFGSM,
    PGD,
    TRADES,
    VILLA,
    A3TPlus,
    AdversarialLoss,
    Bilateral,
    DynamicAT,
    FreeLB,
    Standard,
    UsageError,
)
from sparring.methods import strategy
from sparring.methods.names import METHODS, make_method

EPS, N = 0.2, 24
INDEX = torch.arange(N)


class Problem:
    def __init__(self, classes=2):
        torch.manual_seed(3)
        self.model, self.x, self.y = nn.Linear(5, classes), torch.randn(N, 5), torch.randint(classes, (N,))
        self.predicted = self.model(self.x).argmax(1)
        self.theta = (self.model.weight[1] - self.model.weight[0]).detach()
        self.margin = (self.model(self.x).diff()[:, 0] * (2 * self.y - 1)).detach()
        self.distance = self.margin / self.theta.abs().sum()  # To the boundary, in L∞; negative if misclassified.
        self.seen = []  # The inputs of the passes that train.
        self.model.register_forward_pre_hook(
            lambda m, inputs: self.seen.append(inputs[0].detach()) if m.training else None
        )

    def away_from(self, labels, radius=EPS):
        return self.x - torch.as_tensor(radius).reshape(-1, 1) * (2 * labels[:, None] - 1) * self.theta.sign()

    def p(self, x):
        exponentials = (x @ self.model.weight.T + self.model.bias).exp()
        return exponentials / exponentials.sum(1, keepdim=True)

    def ce(self, x):
        return -self.p(x)[INDEX, self.y].log()

    def kl(self, a, b):
        return (self.p(a) * (self.p(a) / self.p(b)).log()).sum(1)

    def criterion(self, method, start="zero", **options):
        return AdversarialLoss(self.model, method=method, attack=PGD(EPS, start=start), precision="fp32", **options)

    def check(self, loss, expected, tolerance=1e-5):
        weights = list(self.model.parameters())
        ours, theirs = ((value, *torch.autograd.grad(value, weights)) for value in (loss, expected.mean()))
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.fixture
def q():
    return Problem()


def test_standard(q):
    q.check(q.criterion(Standard())(q.x, q.y), q.ce(q.x))


def test_at_attacks_the_true_label(q):
    q.check(q.criterion(AT())(q.x, q.y), q.ce(q.away_from(q.y)))


def test_a3t_attacks_the_predicted_label_and_trains_on_the_true_one(q):
    assert 0 < (q.predicted != q.y).sum() < N
    q.check(q.criterion(A3T(clean_weight=0.5))(q.x, q.y), q.ce(q.away_from(q.predicted)) + 0.5 * q.ce(q.x))


def test_theorem_1(q):
    wrong, reach = q.margin < 0, EPS * q.theta.abs().sum()
    for method in AT(), A3T():
        q.criterion(method)(q.x, q.y)
    at, a3t = (q.model.eval()(x).diff()[:, 0].abs()[wrong] for x in q.seen)
    torch.testing.assert_close(at, q.margin[wrong].abs() + reach)
    torch.testing.assert_close(a3t, (q.margin[wrong].abs() - reach).abs())
    assert (a3t < at).all()


def test_trades(q):
    loss = q.criterion(TRADES(beta=4), start="gaussian")(q.x, q.y)
    # The KL term rises on both sides, so the start decides which corner the attack takes.
    side = ((q.seen[-1] - q.x) @ q.theta < 0).long()
    q.check(loss, q.ce(q.x) + 4 * q.kl(q.x, q.away_from(side)))


@pytest.mark.parametrize("boosted", [True, False])
@pytest.mark.parametrize("classes", [2, 4])
def test_mart(boosted, classes):
    q = Problem(classes)
    loss = q.criterion(MART(boosted=boosted))(q.x, q.y)
    attacked = q.away_from(q.y) if classes == 2 else q.seen[-1]
    rival = (q.p(attacked) * (1 - torch.eye(classes)[q.y])).max(1).values
    regulariser = 6 * (1 - q.p(q.x)[INDEX, q.y]) * q.kl(q.x, attacked)
    q.check(loss, q.ce(attacked) - boosted * (1 - rival).log() + regulariser)


def test_freelb_averages_its_passes(q):
    points = [q.away_from(q.y, radius) for radius in (0.0, EPS / 2, EPS, EPS)]
    q.check(q.criterion(FreeLB(passes=4))(q.x, q.y), sum(map(q.ce, points)) / 4)


def test_villa(q):
    q.criterion(VILLA())(q.x, q.y)
    points, x = [q.x, q.away_from(q.y, EPS / 2), q.away_from(q.y)], q.x
    terms = [q.ce(x) + q.ce(point) + 1.5 * (q.kl(x, point) + q.kl(point, x)) for point in points]
    q.check(q.criterion(VILLA(clean_weight=0.5))(x, q.y), sum(terms) / 3 + 0.5 * q.ce(x))


def test_n_fgsm_does_not_project_onto_the_ball(q):
    torch.manual_seed(5)
    noise = torch.empty_like(q.x).uniform_(-1, 1) * 2 * EPS
    torch.manual_seed(5)
    q.check(q.criterion(NFGSM())(q.x, q.y), q.ce(q.away_from(q.y) + noise))
    assert (q.seen[-1] - q.x).abs().max() > 2.5 * EPS


@pytest.mark.parametrize("kind", [CAT, A3TPlus])
def test_cat_and_a3t_plus_step_by_step(q, kind, monkeypatch):
    noise = torch.tensor([0.3, 0.7]).expand(N, 2)
    monkeypatch.setattr(torch.distributions.Dirichlet, "sample", lambda self: noise)
    criterion, radii = q.criterion(kind(eta=0.4, margin_weight=0.1)), torch.zeros(N)

    def soft(labels, radii):
        share = (10 * 8 / 255) * radii[:, None] / EPS
        return (1 - share) * torch.eye(2)[labels] + share * noise

    for _ in range(4):
        loss = criterion(q.x, q.y, INDEX)
        aim, tried = soft(q.y if kind is CAT else q.predicted, radii), (radii + 0.4 * EPS).clamp(max=EPS)
        attacked = q.away_from((q.p(q.x)[:, 1] < aim[:, 1]).long(), tried)
        radii = torch.where(q.p(attacked).argmax(1) == q.y, tried, radii)
        torch.testing.assert_close(criterion.radii, radii)
        margin = (q.p(attacked)[INDEX, 1 - q.y] / q.p(attacked)[INDEX, q.y]).log()
        q.check(loss, -(soft(q.y, radii) * q.p(attacked).log()).sum(1) + 0.1 * (margin + 10))
    assert radii.max() == pytest.approx(EPS) and radii.min() == 0


def test_iaat_step_by_step(q):
    criterion, radii, gamma = q.criterion(IAAT(warmup=1)), torch.full((N,), EPS), 1.9 / 8 * EPS
    for visit in range(4):
        loss = criterion(q.x, q.y, INDEX)
        if visit > 0:
            candidate = torch.where(
                q.distance > radii + gamma, radii + gamma, torch.where(q.distance > radii, radii, radii - gamma)
            )
            radii = 0.9 * radii + 0.1 * candidate * (q.distance > 0)
        torch.testing.assert_close(criterion.radii, radii)
        q.check(loss, q.ce(q.away_from(q.y, radii)))


def test_mma_finds_each_margin(q):
    criterion, margins = q.criterion(MMA(bisections=20)), q.distance.clamp(0, 1.5 * EPS)
    assert ((margins > 0) & (margins < 1.5 * EPS)).any() and (q.distance > 1.5 * EPS).any()
    for _ in range(2):
        loss = criterion(q.x, q.y, INDEX)
        torch.testing.assert_close(criterion.radii, margins)
        at_boundary = q.ce(q.away_from(q.y, margins)) * (q.distance < 1.5 * EPS)
        q.check(loss, q.ce(q.x) / 3 + 2 / 3 * torch.where(q.distance > 0, at_boundary, q.ce(q.x)), 1e-4)


@pytest.mark.parametrize(("aware", "plain"), [(A3T(), AT()), (A3TPlus(), CAT())])
def test_aiming_at_the_prediction_matters_only_where_it_is_wrong(aware, plain):
    q = Problem(3)

    def loss(method, labels):
        torch.manual_seed(1)
        return q.criterion(method, start="gaussian")(q.x, labels, INDEX)

    assert loss(aware, q.predicted) == loss(plain, q.predicted)
    assert loss(aware, q.y) < loss(plain, q.y)


def test_awp_takes_the_gradient_at_the_offset_weights(q):
    x, before = q.away_from(q.y), q.model.weight.detach().clone()
    loss = q.criterion(AT(), awp=0.1)(q.x, q.y)
    assert torch.equal(q.model.weight, before)
    (slope,) = torch.autograd.grad(q.ce(x).mean(), q.model.weight)
    q.model.weight.data += 0.1 * before.norm() * slope / slope.norm()
    q.check(loss, q.ce(x))


def test_class_weights_and_mixed_labels(q):
    weights = torch.tensor([0.5, 3.0])
    q.check(q.criterion(AT(), class_weight=weights)(q.x, q.y), weights[q.y] * q.ce(q.away_from(q.y)))
    mixture = 0.6 * torch.eye(2)[q.y] + 0.2
    attacked = q.away_from(q.predicted)
    q.check(q.criterion(A3T())(q.x, mixture), -(mixture * q.p(attacked).log()).sum(1))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_every_method_composes_with_awp_and_mixed_labels_and_scales_with_eps(name, norm):
    def loss(unit):
        q = Problem(3)
        q.model.weight.data /= unit
        criterion = AdversarialLoss(q.model, method=name, attack=PGD(EPS * unit, norm=norm), awp=0.01)
        value = criterion(q.x * unit, 0.7 * torch.eye(3)[q.y] + 0.1, INDEX)
        value.backward()
        return value, q.model.bias.grad

    torch.testing.assert_close(loss(1.0), loss(1 / 64))


@pytest.mark.parametrize("name", ["a3t+", "cat", "iaat", "mma"])
def test_radii_need_indices_and_survive_a_state_dict(q, name):
    with pytest.raises(UsageError, match="index=index"):
        q.criterion(name)(q.x, q.y)
    first, second = q.criterion(name), q.criterion(name)
    first(q.x, q.y, 2 * INDEX)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first.radii[::2], second.radii[::2]) and second.radii[1::2].isnan().all()


def test_a_short_run_lets_radii_reach_eps_in_half_of_it():
    assert CAT().for_run(4).eta == 0.5 and CAT().for_run(100).eta == pytest.approx(0.005 / (8 / 255))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a3tt", {}, "Did you mean 'a3t'"),
        ("trades", {"gamma": "1"}, "clean_weight, beta"),
        ("mart", {"boosted": "maybe"}, "true or false"),
        ("cat", {"smoothing": "2"}, "negative"),
        ("freelb", {"passes": "1"}, "not adversarial"),
        ("nowhere:Thing", {}, "Cannot import"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_method(name, options)


@pytest.mark.parametrize("classes", [2, 4])
def test_bilateral(classes):
    q, rows = Problem(classes), []
    torch.manual_seed(5)
    noise = torch.empty_like(q.x).uniform_(-1, 1) * EPS
    for x, y, start in zip(q.x, q.y.tolist(), noise, strict=True):
        v = {k: -chance.log().item() for k, chance in enumerate(q.p(x[None])[0]) if k != y}
        u = {k: each - min(v.values()) + 0.01 for k, each in v.items()}
        label = torch.tensor([u.get(k, 9 * max(u.values())) for k in range(classes)])
        point = (x + start).requires_grad_()
        (towards,) = torch.autograd.grad(q.p(point[None])[0, min(v, key=v.get)].log(), point)
        attacked = x + (start + EPS * towards.sign()).clamp(-EPS, EPS)
        rows.append(-(label / label.sum() * q.p(attacked[None]).log()).sum())
    torch.manual_seed(5)
    q.check(q.criterion(Bilateral())(q.x, q.y), torch.stack(rows))


@pytest.mark.parametrize(("progress", "threshold"), [(0.0, 0.06), (5 / 12, 0.03), (0.9, 0.0)])
def test_dynamic_at_stops_each_example_when_little_is_left_to_gain(q, progress, threshold):
    radii, going = torch.full((N,), EPS / 4), torch.ones(N, dtype=torch.bool)
    for _ in range(9):  # Along the steepest corner, c = (1 − p_y)·‖θ‖₁·(ε − radius).
        going &= (1 - q.p(q.away_from(q.y, radii))[INDEX, q.y]) * q.theta.abs().sum() * (EPS - radii) > threshold
        radii = (radii + going * EPS / 4).clamp(max=EPS)
    criterion = q.criterion(DynamicAT(threshold=0.06))
    criterion.progress = progress
    q.check(criterion(q.x, q.y), q.ce(q.away_from(q.y, radii)))
    assert (len(radii.unique()) > 1) == (threshold > 0)


def test_las_at_follows_its_draws_and_rewards_them(q, monkeypatch):
    choices = [torch.randint(count, (N,)) for count in (13, 12, 5)]
    monkeypatch.setattr(strategy, "draw", lambda *given: (strategy._log_chances(*given), choices)[1])
    rewards, reinforce = [], strategy.reinforce
    monkeypatch.setattr(strategy, "reinforce", lambda *given: (rewards.append(given[3]), reinforce(*given)))
    criterion, before = q.criterion(LASAT(every=2)), copy.deepcopy(q.model.state_dict())
    criterion.lr = 2.0
    attacked = q.away_from(q.y, torch.minimum(choices[0] + 3, (choices[1] + 3) * (choices[2] + 1)) * EPS / 8)
    smoothed = -((0.3 + 0.4 * torch.eye(2)[q.y]) * q.p(attacked).log()).sum(1)
    step = torch.autograd.grad(smoothed.mean(), list(q.model.parameters()), retain_graph=True)
    criterion(q.x, q.y)
    assert not rewards
    q.check(criterion(q.x, q.y), smoothed)
    torch.testing.assert_close(q.model.state_dict(), before, rtol=0, atol=0)

    weight, bias = (each - 2.0 * slope for each, slope in zip(q.model.parameters(), step, strict=True))
    margin = (q.x @ weight.T + bias).diff()[:, 0] * (2 * q.y - 1)
    robust, clean = ((margin > reach).float().mean() for reach in (EPS * weight.diff(dim=0).abs().sum(), 0))
    assert rewards == [pytest.approx((q.ce(attacked).mean() + 4 * robust + 2 * clean).item())]
    # From equal chances, the gradient of mean log p at the biases is each option's frequency, less its chance.
    state = criterion.state_dict()
    surplus = torch.cat(
        [chosen.bincount(minlength=n) / N - 1 / n for chosen, n in zip(choices, (13, 12, 5), strict=True)]
    )
    assert torch.cosine_similarity(state["memory.heads_bias"], surplus, dim=0, eps=1e-20) == pytest.approx(1)
    assert torch.cat([state["memory.heads"].flatten(), state["memory.heads_bias"]]).norm() == pytest.approx(
        1e-4, rel=1e-4
    )
    (resumed := q.criterion(LASAT(every=2))).load_state_dict(state)
    torch.testing.assert_close(resumed.state_dict(), state, rtol=0, atol=0)


def test_the_strategy_network_draws_by_its_chances():
    memory, features = {}, torch.ones(20_000, 3)
    strategy.draw(memory, features)
    memory["heads_bias"][-5:] = torch.tensor([0.1, 0.2, 0.3, 0.35, 0.05]).log()
    budget, steps, step_size = strategy.values_of(strategy.draw(memory, features))
    assert (budget * 8).unique().tolist() == [*range(3, 16)] and steps.unique().tolist() == [*range(3, 15)]
    assert ((step_size * 8).long().bincount()[1:] / 20_000).tolist() == pytest.approx(
        [0.1, 0.2, 0.3, 0.35, 0.05], abs=0.01
    )


def test_rwp_climbs_on_the_easy_examples_and_trains_on_all():
    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 6))
    x, y, matrices = 3 * torch.randn(N, 5), torch.randint(6, (N,)), [model[0].weight, model[2].weight]
    loss = AdversarialLoss(model, method="standard", attack=PGD(0.1), rwp=0.1)(x, y)
    ours, original = torch.autograd.grad(loss, matrices), nn.utils.parameters_to_vector(matrices).detach()
    summed = torch.zeros_like(original)
    for _ in range(10):
        losses = nn.functional.cross_entropy(model(x), y, reduction="none")
        assert 0 < (losses < 1.7).sum() < N
        summed += nn.utils.parameters_to_vector(torch.autograd.grad(losses[losses < 1.7].sum(), matrices))
        nn.utils.vector_to_parameters(original + 0.1 * original.norm() * summed / summed.norm(), matrices)
    expected = nn.functional.cross_entropy(model(x), y)
    torch.testing.assert_close((loss, ours), (expected, torch.autograd.grad(expected, matrices)))

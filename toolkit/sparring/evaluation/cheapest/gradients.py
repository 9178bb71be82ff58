"""The least perturbation for a network within a ball, by following its gradients along the decision boundary."""

from torch import Tensor

from sparring.adversary.least_norm import LeastNorm
from sparring.adversary.search import Found
from sparring.evaluation.cheapest.ledger import SHARE_PAST, Ledger
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.state import AttackState
from sparring.methods.losses import at_label, without_label

FAR_WORSE = 1.1  # Times the stated budget, for an example that the main attacks broke.
TOO_MANY = 0.1  # If the gradients are in doubt on this share of the examples, they are on all.


def has_slopes(state: AttackState) -> bool:
    """Whether the inputs move freely within a norm's ball, and the model has gradients there."""
    is_ball = isinstance(state, GradientState) and state.domain.continuous
    return is_ball and "gradients" in state.classifier.offers


def follow_gradients(ledger: Ledger) -> None:
    """It leaves open only the examples on which gradients cannot be trusted."""
    main = ledger.main
    assert isinstance(main, GradientState)
    rows = ((ledger.cost > 0) & (ledger.proved < ledger.limit)).nonzero()[:, 0]
    if len(rows) == 0:
        return
    with ledger.trying(rows, ledger.limit) as state:
        assert isinstance(state, GradientState)
        search = LeastNorm(lambda delta, some: _leads(state, delta, some), state.domain, state.norm, state.eps)
        search.from_clean()
        was_broken = ~main.unbroken[rows]
        beaten = was_broken & (search.size > FAR_WORSE * main.eps)
        missed = (was_broken & (search.size > main.eps) & main.delta[rows].flatten(1).any(1)).nonzero()[:, 0]
        if len(missed):
            search.from_evasions(missed, main.delta[rows][missed])
        found = (search.size <= state.eps).nonzero()[:, 0]
        if len(found):
            state.record(found, Found(search.delta[found], search.size[found], search.sloped[found]))

    doubtful = ~search.sloped | (main.misled | main.saturated | main.searched_out)[rows]
    if (doubtful | beaten).sum() <= max(1, TOO_MANY * len(rows)):
        ledger.settled(rows[~doubtful.cpu()])


def _leads(state: GradientState, delta: Tensor, rows: Tensor) -> Tensor:
    state.granted(rows)
    batch = state.batch.select(rows)
    logits = state.forward(batch, delta)
    needed = at_label(logits, batch.labels) + SHARE_PAST * state.spread[rows]
    return without_label(logits - needed[:, None], batch.labels)

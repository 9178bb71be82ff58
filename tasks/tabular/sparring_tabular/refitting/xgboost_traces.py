"""The hyperparameters that XGBoost's trees show. Its file keeps the objective's, and none of the trees' own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

DEFAULTS = {
    "n_estimators": 100, "max_depth": 6, "learning_rate": 0.3, "reg_lambda": 1, "reg_alpha": 0, "min_child_weight": 1,
    "gamma": 0, "scale_pos_weight": 1, "num_parallel_tree": 1,
}  # fmt: skip
FITS = 1e-3  # The relative error within which a split agrees with a set of hyperparameters.
TRIES = 200
CROWD = 5  # So many values just above the least show that it is a limit,
JUST_ABOVE = 1.05  # within this factor.
TELLING = 30  # So many splits on a feature, all one way, show a constraint; and so many trees of one size, a limit.

SavedTree = dict[str, Any]


@dataclass(frozen=True)
class Traces:
    """`learner` is that entry of the model's JSON, and `rounds` the number that it predicts with."""

    learner: dict[str, Any]
    rounds: int

    def hyperparameters(self) -> dict[str, Any]:
        """Those that are certain or likely. The learning rate is missing if no split shows it."""
        model = self.learner["gradient_booster"]["model"]
        trees = model["trees"]
        loss = self.learner["objective"].get("reg_loss_param", {})
        found: dict[str, Any] = {
            "n_estimators": self.rounds,
            "num_parallel_tree": int(model["gbtree_model_param"]["num_parallel_tree"]),
            **_shape(trees),
            **_shrinkage(trees),
            "min_child_weight": _limit([each["sum_hessian"][at] for each in trees for at in _leaves(each) if at], 1),
            "gamma": _limit([each["loss_changes"][at] for each in trees for at in _splits(each)], 0),
        }
        if "learning_rate" in found:  # The trees of one round share it.
            found["learning_rate"] = _tidy(found["learning_rate"] * found["num_parallel_tree"])
        if loss:
            found["scale_pos_weight"] = _tidy(float(loss["scale_pos_weight"]), 7)
        directions = _directions(trees, int(self.learner["learner_model_param"]["num_feature"]))
        return found | ({"monotone_constraints": directions} if any(directions) else {})


def _splits(tree: SavedTree) -> list[int]:
    """Parents before their children. A node that pruning removed is still listed, and is not reached."""
    reached = [0]
    for node in reached:
        if tree["left_children"][node] >= 0:
            reached += [tree["left_children"][node], tree["right_children"][node]]
    return [node for node in reached if tree["left_children"][node] >= 0]


def _leaves(tree: SavedTree) -> list[int]:
    children = [tree[side][node] for node in _splits(tree) for side in ("left_children", "right_children")]
    return [node for node in children or [0] if tree["left_children"][node] < 0]


def _depth(tree: SavedTree) -> int:
    depths = {0: 0}
    for node in _splits(tree):
        depths[tree["left_children"][node]] = depths[tree["right_children"][node]] = depths[node] + 1
    return max(depths.values())


def _shape(trees: list[SavedTree]) -> dict[str, Any]:
    """Where most trees have the very same number of leaves, and room for more, they were grown leaf by leaf."""
    depth = max(1, *map(_depth, trees))
    leaves = np.array([len(_leaves(tree)) for tree in trees])
    is_capped = (leaves == leaves.max()).sum() > max(TELLING, len(trees) / 2) and 2 < leaves.max() < 2**depth
    return {"max_depth": depth} | ({"grow_policy": "lossguide", "max_leaves": int(leaves.max())} if is_capped else {})


def _shrinkage(trees: list[SavedTree]) -> dict[str, float]:
    """The learning rate η, and the penalties λ and α, from the splits whose children are both leaves.

    A node with the sum of gradients G and of Hessians H has the weight w, where −G = w (H + λ) + α sign w. A leaf holds
    v = η w. The children's G add up to the parent's, which is linear in η, ηλ, λ and ηα:

        η w H + ηλ w − λ Σ v + ηα (sign w − Σ sign v) = Σ v H

    A monotone constraint or `max_delta_step` clips some weights, so the solution that most splits agree with wins.
    """
    terms = []
    sums = []
    for tree in trees:
        hessians = np.array(tree["sum_hessian"])
        for node in _splits(tree):
            children = [tree["left_children"][node], tree["right_children"][node]]
            if all(tree["left_children"][child] < 0 for child in children):
                weight = tree["base_weights"][node]
                values = np.array([tree["split_conditions"][child] for child in children])
                size = np.abs(values) @ hessians[children] + 1e-30
                signs = np.sign(weight) - np.sign(values).sum()
                terms.append(np.array([weight * hessians[node], weight, -values.sum(), signs]) / size)
                sums.append(values @ hessians[children] / size)
    solution = _most_agreed(np.array(terms), np.array(sums))
    if solution is None or solution[0] <= 0:
        return {}
    rate, _, l2, scaled_l1 = solution
    return {"learning_rate": _tidy(rate), "reg_lambda": _penalty(l2), "reg_alpha": _penalty(scaled_l1 / rate)}


def _most_agreed(terms: np.ndarray, sums: np.ndarray) -> np.ndarray | None:
    """Least squares on the largest set of equations that agree, by random sample consensus."""
    if len(sums) < 2 * CROWD:
        return None
    random = np.random.default_rng(0)
    agreeing = np.zeros(len(sums), bool)
    for _ in range(TRIES):
        sample = random.choice(len(sums), CROWD + 1, replace=False)
        fits = np.abs(terms @ np.linalg.lstsq(terms[sample], sums[sample])[0] - sums) < FITS**2 * 10
        if fits.sum() > agreeing.sum():
            agreeing = fits
    if agreeing.sum() < max(2 * CROWD, len(sums) / 4):
        return None
    return np.linalg.lstsq(terms[agreeing], sums[agreeing])[0]


def _penalty(value: float) -> float:
    return _tidy(value, 3) if value > FITS else 0


def _limit(values: list[float], usual: float) -> float:
    """The lower limit that these values kept to: the least, if it is under the usual one, or if many crowd above it."""
    least = min(values, default=usual)
    is_crowded = least > 0.01 and sum(value <= JUST_ABOVE * least for value in values) >= CROWD
    if not is_crowded and least >= usual:
        return usual
    if least <= 0:
        return 0
    unit = 10.0 ** (math.floor(math.log10(least)) - 1)
    return _tidy(math.floor(least / unit + FITS) * unit)


def _directions(trees: list[SavedTree], features: int) -> tuple[int, ...]:
    """Under a constraint, no leaf on one side of a split is above any leaf on the other."""
    splits = np.zeros(features, int)
    rises = np.ones(features, bool)
    falls = np.ones(features, bool)
    for tree in trees:
        low = list(tree["split_conditions"])
        high = list(low)
        for node in reversed(_splits(tree)):
            left = tree["left_children"][node]
            right = tree["right_children"][node]
            low[node] = min(low[left], low[right])
            high[node] = max(high[left], high[right])
            if node not in tree["categories_nodes"]:
                feature = tree["split_indices"][node]
                splits[feature] += 1
                rises[feature] &= high[left] <= low[right]
                falls[feature] &= low[left] >= high[right]
    return tuple(((rises.astype(int) - falls) * (splits >= TELLING)).tolist())


def _tidy(value: float, digits: int = 4) -> float:
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded

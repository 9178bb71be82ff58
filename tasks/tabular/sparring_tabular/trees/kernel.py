"""Branch and bound over one row's choices, compiled. `branching.py` is its only caller.

Each column takes one of its choices, and each tree ends in the leaf that agrees with them. The least sum is wanted.

The bound is a dual decomposition (as in Sontag, Globerson and Jaakkola, 2011). Every tree picks its leaf alone, and
every column its choice, but a leaf *pays* for the choices that it needs, and their columns are refunded as much. For a
real version of the row the payments cancel, so the sum of the separate minima is a lower bound whatever is paid. A
sweep sets the payments, one column at a time, so that the trees come to agree. A limit on what the choices may spend
enters in the same way, with a *toll* for each unit.

All is in one file, as numba renews a cached function only when that function's own file changes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from sparring_tabular.trees.forks import Forks, Limits

compiled = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # Python cannot call these.

MOST_GROUPS = 62  # They are the bits of one integer.
SWEEPS = 12  # The most for one case. They end sooner once one closes less than
STALL = 0.15  # this share of what is left between the bound and the limit.
SHRUNK = 0.8  # With only this share of its choices left, a case is bounded again before it is split.
SOFT = 0.25  # Of a tree's spread: how near to its best a leaf must be to have a say in the next split.


class Case(NamedTuple):
    """The versions of a row that keep to some of its choices. Each `_starts` has one more entry than it has owners.

    A *link* joins a tree to a column that it splits on. It sorts the choices into *groups* that the tree treats alike.
    A *need* says that one leaf can be reached only with some of a link's groups.
    """

    constant: float  # The sum of the trees that have one leaf left.
    tolls: np.ndarray  # For each limit.
    choice_starts: np.ndarray  # By column.
    choice: np.ndarray  # Its number among all of the row's.
    own: np.ndarray  # For each choice, the sum of the trees that split on its column alone.
    least: np.ndarray  # For each column, at most the least of `own` plus tolls less refunds.
    leaf_starts: np.ndarray  # By tree.
    lead: np.ndarray
    link_starts: np.ndarray  # By column.
    link_tree: np.ndarray
    group_starts: np.ndarray  # By link.
    member_starts: np.ndarray  # By link, into `group_of`.
    group_of: np.ndarray  # For each link, the group of each of its column's choices.
    need_starts: np.ndarray  # By link. A link's needs are in the order of their leaves.
    need_leaf: np.ndarray
    need_groups: np.ndarray  # As bits.
    paid: np.ndarray  # For each need. Never negative.


class Outcome(NamedTuple):
    limit: float  # Lowered past each version that was found.
    taken: np.ndarray  # Each column's choice in the last of those; empty if there was none.
    work: int
    waiting: list[Case]  # What has not been searched, with the most promising last.


@compiled
def whole_case(forks: Forks, choice_starts: np.ndarray, limit_count: int) -> tuple[Case, bool]:
    """With all choices; and whether no link has too many groups, without which it is not valid."""
    columns = len(choice_starts) - 1
    trees = len(forks.tree_starts) - 1
    link_at, link_starts, link_tree = _links(forks, columns)
    links = len(link_tree)
    member_starts = np.zeros(links + 1, np.int64)
    for column in range(columns):
        for link in range(link_starts[column], link_starts[column + 1]):
            member_starts[link + 1] = member_starts[link] + choice_starts[column + 1] - choice_starts[column]
    group_of, group_starts, fits = _groups(forks, link_at, member_starts)
    leaf_starts = np.zeros(trees + 1, np.int64)
    lead = np.zeros(len(link_at))
    for tree in range(trees):
        leaf = leaf_starts[tree]
        for node in range(forks.tree_starts[tree], forks.tree_starts[tree + 1]):
            if link_at[node] < 0:
                lead[leaf] = forks.lead[node]
                leaf += 1
        leaf_starts[tree + 1] = leaf
    need_starts, need_leaf, need_groups = _needs(forks, link_at, member_starts, group_of)
    choice = np.zeros(choice_starts[columns], np.int64)
    for at in range(len(choice)):
        choice[at] = at
    case = Case(
        0.0,
        np.zeros(limit_count),
        choice_starts,
        choice,
        np.zeros(len(choice)),
        np.zeros(columns),
        leaf_starts,
        lead[: leaf_starts[trees]],
        link_starts,
        link_tree,
        group_starts,
        member_starts,
        group_of,
        need_starts,
        need_leaf,
        need_groups,
        np.zeros(len(need_leaf)),
    )
    return case, fits


@inner
def _links(forks: Forks, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's link, or -1; and `link_starts` and `link_tree`."""
    link_at = np.zeros(len(forks.column), np.int64)
    counts = np.zeros(columns, np.int64)
    trees_counted = np.zeros(columns, np.int64)
    for tree in range(len(forks.tree_starts) - 1):
        for node in range(forks.tree_starts[tree], forks.tree_starts[tree + 1]):
            column = forks.column[node]
            if column >= 0 and trees_counted[column] <= tree:
                trees_counted[column] = tree + 1
                counts[column] += 1
            link_at[node] = counts[column] - 1 if column >= 0 else -1
    link_starts = _starts(counts)
    link_tree = np.zeros(link_starts[columns], np.int64)
    for tree in range(len(forks.tree_starts) - 1):
        for node in range(forks.tree_starts[tree], forks.tree_starts[tree + 1]):
            if link_at[node] >= 0:
                link_at[node] += link_starts[forks.column[node]]
                link_tree[link_at[node]] = tree
    return link_at, link_starts, link_tree


@inner
def _starts(counts: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    for at in range(len(counts)):
        starts[at + 1] = starts[at] + counts[at]
    return starts


@inner
def _groups(forks: Forks, link_at: np.ndarray, member_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """`group_of`, `group_starts` and whether they fit. Each fork parts the groups that its link has so far."""
    group_of = np.zeros(member_starts[-1], np.uint8)
    counts = np.zeros(len(member_starts) - 1, np.int64)
    renamed = np.zeros(2 * MOST_GROUPS, np.int64)  # One more than the new group of an old group and a way.
    for node in range(len(link_at)):
        link = link_at[node]
        if link < 0:
            continue
        for part in range(2 * max(1, counts[link])):
            renamed[part] = 0
        count = 0
        for member in range(member_starts[link], member_starts[link + 1]):
            part = 2 * group_of[member] + forks.ways[forks.first_way[node] + member - member_starts[link]]
            if renamed[part] == 0:
                count += 1
                renamed[part] = count
            group_of[member] = renamed[part] - 1
        if count > MOST_GROUPS:
            return np.zeros(len(group_of), np.uint8), _starts(counts), False
        counts[link] = count
    return group_of, _starts(counts), True


@inner
def _needs(
    forks: Forks, link_at: np.ndarray, member_starts: np.ndarray, group_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`need_starts`, `need_leaf` and `need_groups`. The trees are walked twice: to count, and then to write."""
    links = len(member_starts) - 1
    left_groups = np.zeros(len(link_at), np.int64)
    for node in range(len(link_at)):
        link = link_at[node]
        if link >= 0:
            for member in range(member_starts[link], member_starts[link + 1]):
                if forks.ways[forks.first_way[node] + member - member_starts[link]]:
                    left_groups[node] |= 1 << np.int64(group_of[member])

    path = np.zeros(len(link_at), np.int64)
    went_right = np.zeros(len(link_at), np.uint8)
    counts = np.zeros(links, np.int64)
    need_starts = np.zeros(links + 1, np.int64)
    need_leaf = np.zeros(0, np.int64)
    need_groups = np.zeros(0, np.int64)
    for walk in range(2):
        writes = walk == 1
        if writes:
            need_starts = _starts(counts)
            need_leaf = np.zeros(need_starts[links], np.int64)
            need_groups = np.zeros(need_starts[links], np.int64)
            counts = np.zeros(links, np.int64)
        leaves_seen = np.zeros(links, np.int64)
        leaf = 0
        depth = 0
        for node in range(len(link_at)):
            if link_at[node] >= 0:
                path[depth] = node
                went_right[depth] = 0
                depth += 1
                continue
            for level in range(depth):
                link = link_at[path[level]]
                is_new = leaves_seen[link] <= leaf
                leaves_seen[link] = leaf + 1
                counts[link] += is_new
                if writes:
                    need = need_starts[link] + counts[link] - 1
                    open_groups = ~left_groups[path[level]] if went_right[level] else left_groups[path[level]]
                    need_leaf[need] = leaf
                    need_groups[need] = open_groups if is_new else need_groups[need] & open_groups
            leaf += 1
            while depth and went_right[depth - 1]:
                depth -= 1
            if depth:
                went_right[depth - 1] = 1
    return need_starts, need_leaf, need_groups


@compiled
def narrowed(case: Case, keeps: np.ndarray) -> Case:
    """With only the choices that `keeps` marks, of which each column has one at least. The payments stay valid.

    Leaves that can no longer be reached go. So do trees with one leaf or one link, into `constant` and `own`.
    """
    columns = len(case.least)
    trees = len(case.leaf_starts) - 1
    links = len(case.link_tree)
    live_groups = np.zeros(links, np.int64)
    is_lost = np.zeros(len(case.lead), np.uint8)
    for column in range(columns):
        first = case.choice_starts[column]
        for link in range(case.link_starts[column], case.link_starts[column + 1]):
            members = case.group_of[case.member_starts[link] : case.member_starts[link + 1]]
            live = np.int64(0)
            for at in range(len(members)):
                live |= np.int64(keeps[first + at]) << np.int64(members[at])
            live_groups[link] = live
            for need in range(case.need_starts[link], case.need_starts[link + 1]):
                if case.need_groups[need] & live == 0:
                    is_lost[case.need_leaf[need]] = 1

    binds = np.zeros(len(case.paid), np.uint8)
    link_binds = np.zeros(links, np.uint8)
    link_counts = np.zeros(trees, np.int64)
    for link in range(links):
        for need in range(case.need_starts[link], case.need_starts[link + 1]):
            if not is_lost[case.need_leaf[need]] and live_groups[link] & ~case.need_groups[need]:
                binds[need] = 1
                link_binds[link] = 1
        link_counts[case.link_tree[link]] += link_binds[link]

    constant = case.constant
    new_tree = np.zeros(trees, np.int64)
    new_leaf = np.zeros(len(case.lead), np.int64)
    leaf_starts = np.zeros(trees + 1, np.int64)
    lead = np.zeros(len(case.lead))
    tree_count = 0
    leaf_count = 0
    for tree in range(trees):
        for leaf in range(case.leaf_starts[tree], case.leaf_starts[tree + 1]):
            if not is_lost[leaf] and link_counts[tree] == 0:
                constant += case.lead[leaf]
            elif not is_lost[leaf] and link_counts[tree] > 1:
                new_leaf[leaf] = leaf_count
                lead[leaf_count] = case.lead[leaf]
                leaf_count += 1
        if link_counts[tree] > 1:
            new_tree[tree] = tree_count
            tree_count += 1
            leaf_starts[tree_count] = leaf_count

    choice_starts = np.zeros(columns + 1, np.int64)
    choice = np.zeros(len(keeps), np.int64)
    source = np.zeros(len(keeps), np.int64)  # Each kept choice's place within its column.
    own = np.zeros(len(keeps))
    least = np.zeros(columns)
    link_starts = np.zeros(columns + 1, np.int64)
    link_tree = np.zeros(links, np.int64)
    group_starts = np.zeros(links + 1, np.int64)
    member_starts = np.zeros(links + 1, np.int64)
    group_of = np.zeros(len(case.group_of), np.uint8)
    need_starts = np.zeros(links + 1, np.int64)
    need_leaf = np.zeros(len(case.paid), np.int64)
    need_groups = np.zeros(len(case.paid), np.int64)
    paid = np.zeros(len(case.paid))
    lead_of_group = np.zeros(MOST_GROUPS)
    kept = 0
    link_count = 0
    need_count = 0
    for column in range(columns):
        for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
            if keeps[at]:
                choice[kept] = case.choice[at]
                source[kept] = at - case.choice_starts[column]
                own[kept] = case.own[at]
                kept += 1
        first = choice_starts[column]
        choice_starts[column + 1] = kept
        least[column] = case.least[column]
        for link in range(case.link_starts[column], case.link_starts[column + 1]):
            if not link_binds[link]:
                continue
            groups = case.group_starts[link + 1] - case.group_starts[link]
            first_member = case.member_starts[link]
            if link_counts[case.link_tree[link]] == 1:
                cheapest = np.inf
                for need in range(case.need_starts[link], case.need_starts[link + 1]):
                    if binds[need]:
                        cheapest = min(cheapest, case.lead[case.need_leaf[need]] + case.paid[need])
                        for group in range(groups):
                            if case.need_groups[need] >> group & 1:
                                lead_of_group[group] = case.lead[case.need_leaf[need]]
                least[column] += cheapest
                for at in range(first, kept):
                    own[at] += lead_of_group[case.group_of[first_member + source[at]]]
                continue
            for at in range(first, kept):
                group_of[member_starts[link_count] + at - first] = case.group_of[first_member + source[at]]
            for need in range(case.need_starts[link], case.need_starts[link + 1]):
                if binds[need]:
                    need_leaf[need_count] = new_leaf[case.need_leaf[need]]
                    need_groups[need_count] = case.need_groups[need] & live_groups[link]
                    paid[need_count] = case.paid[need]
                    need_count += 1
            link_tree[link_count] = new_tree[case.link_tree[link]]
            group_starts[link_count + 1] = group_starts[link_count] + groups
            member_starts[link_count + 1] = member_starts[link_count] + kept - first
            need_starts[link_count + 1] = need_count
            link_count += 1
        link_starts[column + 1] = link_count
    return Case(
        constant,
        _copied(case.tolls),
        choice_starts,
        choice[:kept],
        own[:kept],
        least,
        leaf_starts[: tree_count + 1],
        lead[:leaf_count],
        link_starts,
        link_tree[:link_count],
        group_starts[: link_count + 1],
        member_starts[: link_count + 1],
        group_of[: member_starts[link_count]],
        need_starts[: link_count + 1],
        need_leaf[:need_count],
        need_groups[:need_count],
        paid[:need_count],
    )


@inner
def _copied(values: np.ndarray) -> np.ndarray:
    """Loops compile many times faster than NumPy's functions do, here and below."""
    copy = np.zeros(len(values))
    for at in range(len(values)):
        copy[at] = values[at]
    return copy


@inner
def _lowest(values: np.ndarray, start: int, stop: int) -> int:
    """The place of the first of the least values."""
    best = start
    for at in range(start + 1, stop):
        if values[at] < values[best]:
            best = at
    return best


@inner
def _costs(case: Case) -> np.ndarray:
    """Each leaf's lead, with all that it pays."""
    cost = _copied(case.lead)
    for need in range(len(case.paid)):
        cost[case.need_leaf[need]] += case.paid[need]
    return cost


@inner
def _sum_of_trees(case: Case, cost: np.ndarray) -> float:
    total = case.constant
    for tree in range(len(case.leaf_starts) - 1):
        total += cost[_lowest(cost, case.leaf_starts[tree], case.leaf_starts[tree + 1])]
    return total


@inner
def _weigh(
    case: Case, limits: Limits, column: int, cost: np.ndarray, paid: np.ndarray, best: np.ndarray, totals: np.ndarray
) -> float:
    """Take the payments to one column out of `cost`. Returns the least that its trees cost with them.

    Then `best` has each group's cheapest leaf, and `totals` what each choice costs the column and those trees.
    """
    first = case.choice_starts[column]
    mine = totals[first : case.choice_starts[column + 1]]
    for at in range(len(mine)):
        mine[at] = case.own[first + at]
        for limit in range(len(case.tolls)):
            mine[at] += case.tolls[limit] * limits.spending[limit, case.choice[first + at]]
    before = 0.0
    for link in range(case.link_starts[column], case.link_starts[column + 1]):
        tree = case.link_tree[link]
        first_group = case.group_starts[link]
        groups = case.group_starts[link + 1] - first_group
        for group in range(groups):
            best[first_group + group] = np.inf
        cheapest = np.inf
        indifferent = np.inf  # The cheapest leaf that needs nothing of this column.
        need = case.need_starts[link]
        last_need = case.need_starts[link + 1]
        for leaf in range(case.leaf_starts[tree], case.leaf_starts[tree + 1]):
            cheapest = min(cheapest, cost[leaf])
            if need == last_need or case.need_leaf[need] != leaf:
                indifferent = min(indifferent, cost[leaf])
                continue
            cost[leaf] -= paid[need]
            for group in range(groups):
                through = cost[leaf] if case.need_groups[need] >> group & 1 else np.inf
                best[first_group + group] = min(best[first_group + group], through)
            need += 1
        before += cheapest
        for group in range(groups):
            best[first_group + group] = min(best[first_group + group], indifferent)
        first_member = case.member_starts[link]
        for at in range(len(mine)):
            mine[at] += best[first_group + case.group_of[first_member + at]]
    return before


@inner
def _share_out(case: Case, column: int, cost: np.ndarray, best: np.ndarray, regrets: np.ndarray) -> float:
    """Set the column's payments so that each of its trees feels an equal part of each choice's regret.

    Returns by how much that lowers the least that the trees cost below 0.
    """
    shares = np.zeros(MOST_GROUPS)
    lowered = 0.0
    last_link = case.link_starts[column + 1]
    for link in range(case.link_starts[column], last_link):
        first_group = case.group_starts[link]
        groups = case.group_starts[link + 1] - first_group
        first_member = case.member_starts[link]
        for group in range(groups):
            shares[group] = np.inf
        for at in range(len(regrets)):
            group = case.group_of[first_member + at]
            shares[group] = min(shares[group], regrets[at])
        part = 1 / (last_link - link)
        for at in range(len(regrets)):
            regrets[at] -= part * shares[case.group_of[first_member + at]]
        smallest = np.inf
        for group in range(groups):
            if shares[group] < np.inf:
                shares[group] = part * shares[group] - best[first_group + group]
                smallest = min(smallest, shares[group])
        lowered += smallest
        for need in range(case.need_starts[link], case.need_starts[link + 1]):
            payment = np.inf
            for group in range(groups):
                payment = min(payment, shares[group] if case.need_groups[need] >> group & 1 else np.inf)
            case.paid[need] = payment - smallest
            cost[case.need_leaf[need]] += payment - smallest
    return lowered


@inner
def _sweep(case: Case, limits: Limits, cost: np.ndarray, floors: np.ndarray, favourites: np.ndarray) -> float:
    """Raise the bound, which is returned, and `floors`: the bound for the versions that take each choice."""
    best = np.zeros(case.group_starts[-1])
    totals = np.zeros(len(floors))
    bound = _sum_of_trees(case, cost)
    for limit in range(len(case.tolls)):
        bound -= case.tolls[limit] * limits.allowance[limit]
    for column in range(len(case.least)):
        bound += case.least[column]
    for column in range(len(case.least)):
        first = case.choice_starts[column]
        last = case.choice_starts[column + 1]
        elsewhere = bound - case.least[column] - _weigh(case, limits, column, cost, case.paid, best, totals)
        favourites[column] = _lowest(totals, first, last)
        lowest = totals[favourites[column]]
        for at in range(first, last):
            floors[at] = max(floors[at], elsewhere + totals[at])
            totals[at] -= lowest
        bound = elsewhere + lowest
        case.least[column] = lowest + _share_out(case, column, cost, best, totals[first:last])
    return bound


@inner
def _overspent(case: Case, limits: Limits, limit: int, taken: np.ndarray) -> float:
    excess = -limits.allowance[limit]
    for at in taken:
        excess += limits.spending[limit, case.choice[at]]
    return excess


@inner
def _spending_range(case: Case, limits: Limits, limit: int, column: int) -> tuple[float, float]:
    low = np.inf
    high = -np.inf
    for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
        low = min(low, limits.spending[limit, case.choice[at]])
        high = max(high, limits.spending[limit, case.choice[at]])
    return low, high


@inner
def _adjust_tolls(case: Case, limits: Limits, favourites: np.ndarray, gap: float) -> None:
    """Up where the favourites overspend, and else down, by a step that would close part of the gap (after Polyak)."""
    for limit in range(len(case.tolls)):
        excess = _overspent(case, limits, limit, favourites)
        step = gap * excess / max(excess * excess, 0.25) / len(case.tolls)  # No choice spends more than 1.
        step = max(step, -0.3 * case.tolls[limit])
        case.tolls[limit] += step
        for column in range(len(case.least)):
            low, high = _spending_range(case, limits, limit, column)
            case.least[column] += min(step * low, step * high)


@inner
def _descend(case: Case, limits: Limits, cost: np.ndarray, taken: np.ndarray) -> float:
    """A good version: its sum, or infinity if it overspends. Its choices are written to `taken`.

    Each column in turn takes its best choice, and the leaves that disagree pay a forfeit. In the first round the
    later columns still speak through their payments, which is what makes this better than a greedy search.
    """
    cost = _copied(cost)
    paid = _copied(case.paid)
    best = np.zeros(case.group_starts[-1])
    totals = np.zeros(len(case.own))
    forfeit = 1.0
    for leaf in range(len(cost)):
        forfeit = max(forfeit, 1 + 2 * abs(cost[leaf]), 1 + 2 * abs(case.lead[leaf]))
    columns = len(case.least)
    for column in range(columns):  # Each holds its thriftiest choice until its turn.
        for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
            for limit in range(len(case.tolls)):
                totals[at] += limits.spending[limit, case.choice[at]]
        taken[column] = _lowest(totals, case.choice_starts[column], case.choice_starts[column + 1])
    for turn in range(2 * columns):
        column = turn % columns
        first = case.choice_starts[column]
        last = case.choice_starts[column + 1]
        _weigh(case, limits, column, cost, paid, best, totals)
        for limit in range(len(case.tolls)):
            spending = limits.spending[limit]
            most = spending[case.choice[taken[column]]] - _overspent(case, limits, limit, taken)
            refund = case.tolls[limit] if turn >= columns else 0.0  # What is left may be spent freely.
            for at in range(first, last):
                totals[at] += np.inf if spending[case.choice[at]] > most else -refund * spending[case.choice[at]]
        taken[column] = _lowest(totals, first, last)
        for link in range(case.link_starts[column], case.link_starts[column + 1]):
            group = np.int64(case.group_of[case.member_starts[link] + taken[column] - first])
            for need in range(case.need_starts[link], case.need_starts[link + 1]):
                paid[need] = 0.0 if case.need_groups[need] >> group & 1 else forfeit
                cost[case.need_leaf[need]] += paid[need]
    total = _sum_of_trees(case, cost)
    for at in taken:
        total += case.own[at]
    for limit in range(len(case.tolls)):
        if _overspent(case, limits, limit, taken) > 0:
            return np.inf
    return total


@inner
def _most_disputed(case: Case, cost: np.ndarray, keeps: np.ndarray) -> tuple[int, int]:
    """A column, and the first choice of its upper part, such that many good leaves need each part. -1 if none do."""
    say = np.zeros(len(cost))
    for tree in range(len(case.leaf_starts) - 1):
        first = case.leaf_starts[tree]
        last = case.leaf_starts[tree + 1]
        cheapest = cost[_lowest(cost, first, last)]
        spread = 1e-12
        for leaf in range(first, last):
            spread += (cost[leaf] - cheapest) / (last - first)
        total = 0.0
        for leaf in range(first, last):
            say[leaf] = 1 / (1 + (cost[leaf] - cheapest) / (SOFT * spread)) ** 4
            total += say[leaf]
        for leaf in range(first, last):
            say[leaf] *= spread / total

    ending = np.zeros(len(keeps))  # The say of the leaves whose last choice is this one,
    starting = np.zeros(len(keeps))  # and of those whose first is.
    first_of = np.zeros(MOST_GROUPS, np.int64)
    last_of = np.zeros(MOST_GROUPS, np.int64)
    most = 0.0
    disputed = -1
    upper = -1
    for column in range(len(case.least)):
        first = case.choice_starts[column]
        last = case.choice_starts[column + 1]
        above = 0.0
        for link in range(case.link_starts[column], case.link_starts[column + 1]):
            groups = case.group_starts[link + 1] - case.group_starts[link]
            for group in range(groups):
                first_of[group] = last
                last_of[group] = -1
            for at in range(first, last):
                if keeps[at]:
                    group = case.group_of[case.member_starts[link] + at - first]
                    first_of[group] = min(first_of[group], at)
                    last_of[group] = at
            for need in range(case.need_starts[link], case.need_starts[link + 1]):
                start = last
                end = -1
                for group in range(groups):
                    if case.need_groups[need] >> group & 1:
                        start = min(start, first_of[group])
                        end = max(end, last_of[group])
                if end >= 0:
                    starting[start] += say[case.need_leaf[need]]
                    ending[end] += say[case.need_leaf[need]]
                    above += say[case.need_leaf[need]]
        below = 0.0
        for at in range(first, last):
            if keeps[at] and below * above > most:
                most = below * above
                disputed = column
                upper = at
            below += ending[at]
            above -= starting[at]
    return disputed, upper


@inner
def _halves(
    case: Case, limits: Limits, cost: np.ndarray, keeps: np.ndarray, favourites: np.ndarray
) -> tuple[int, np.ndarray]:
    """The column to split, or -1 if none has two choices; and which of the choices are in its upper part."""
    is_upper = np.zeros(len(keeps), np.uint8)
    column, upper = _most_disputed(case, cost, keeps)
    dearest = 0.0
    for other in range(len(case.least)):
        for limit in range(len(case.tolls)):
            low, _ = _spending_range(case, limits, limit, other)
            spent = limits.spending[limit, case.choice[favourites[other]]]
            if spent - low > dearest and _overspent(case, limits, limit, favourites) > 0:
                dearest = spent - low
                column = other
                for at in range(case.choice_starts[other], case.choice_starts[other + 1]):
                    is_upper[at] = limits.spending[limit, case.choice[at]] > low + dearest / 2
    if dearest > 0:
        return column, is_upper
    if column < 0:
        most = 1
        for other in range(len(case.least)):
            count = case.choice_starts[other + 1] - case.choice_starts[other]
            if count > most:
                most = count
                column = other
                upper = case.choice_starts[other] + count // 2
    for at in range(len(keeps)):
        is_upper[at] = at >= upper
    return column, is_upper


@inner
def _keep_affordable(case: Case, limits: Limits, keeps: np.ndarray) -> bool:
    """Unmark the choices that cannot be afforded. Returns whether each column still has one."""
    columns = len(case.least)
    thriftiest = np.zeros(columns)
    for limit in range(len(case.tolls)):
        room = limits.allowance[limit]
        for column in range(columns):
            thriftiest[column] = np.inf
            for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
                if keeps[at]:
                    thriftiest[column] = min(thriftiest[column], limits.spending[limit, case.choice[at]])
            room -= thriftiest[column]
        for column in range(columns):
            for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
                if limits.spending[limit, case.choice[at]] - thriftiest[column] > room:
                    keeps[at] = 0
    for column in range(columns):
        count = 0
        for at in range(case.choice_starts[column], case.choice_starts[column + 1]):
            count += keeps[at]
        if count == 0:
            return False
    return True


@compiled
def explore(case: Case, limits: Limits, limit: float, step: float, most_work: int) -> Outcome:
    """Search a narrowed case, depth first, for a version whose sum is at most `limit`.

    Args:
        step: how far below each version that is found the next must be. If it is infinite, the first ends the search.
        most_work: after which the search returns, with what is left of it. A unit takes a few nanoseconds.
    """
    found = np.zeros(0, np.int64)
    waiting = [case]
    work = 0
    while len(waiting) and work < most_work and limit > -np.inf:
        case = waiting.pop()
        columns = len(case.least)
        size = 500 + len(case.group_of) + 4 * len(case.paid)
        cost = _costs(case)
        floors = np.zeros(len(case.own))
        for at in range(len(floors)):
            floors[at] = -np.inf
        favourites = np.zeros(columns, np.int64)
        bound = -np.inf
        for sweep in range(SWEEPS):
            work += size
            before = bound
            latest = _sweep(case, limits, cost, floors, favourites)
            bound = max(bound, latest)
            if bound > limit:
                break
            if sweep == 1:
                work += size
                taken = np.zeros(columns, np.int64)
                total = _descend(case, limits, cost, taken)
                if total <= limit:
                    limit = total - step
                    found = taken
                    for column in range(columns):
                        found[column] = case.choice[taken[column]]
            if bound > limit or (sweep > 0 and bound - before < STALL * (limit - bound)):
                break
            _adjust_tolls(case, limits, favourites, limit - bound)
        if bound > limit:
            continue

        keeps = np.zeros(len(floors), np.uint8)
        left = 0
        for at in range(len(floors)):
            keeps[at] = not floors[at] > limit
            left += keeps[at]
        if left - columns < SHRUNK * (len(keeps) - columns):
            if _keep_affordable(case, limits, keeps):
                waiting.append(narrowed(case, keeps))
            continue
        column, is_upper = _halves(case, limits, cost, keeps, favourites)
        if column < 0:  # It was one version, which the descent has tried.
            continue
        for is_favoured in (False, True):
            half = np.zeros(len(keeps), np.uint8)
            for at in range(len(keeps)):
                is_elsewhere = at < case.choice_starts[column] or at >= case.choice_starts[column + 1]
                is_inside = (is_upper[at] == is_upper[favourites[column]]) == is_favoured
                half[at] = keeps[at] != 0 and (is_elsewhere or is_inside)
            if _keep_affordable(case, limits, half):
                waiting.append(narrowed(case, half))
    return Outcome(limit, found, work, waiting)

"""What each kind of evasion did, and the false positives on odd texts: as figures, and in words."""

from collections.abc import Collection
from dataclasses import dataclass

from sparring.core.exhibits import Exhibit
from sparring.reports.headline import percent
from sparring.runs.parts.threats import Findings
from sparring_nlp.evasions.odd_texts import LONG_WORDS, Flagged
from sparring_nlp.threat import EVASIONS

OFTEN_FLAGGED = 0.1  # So much more than of the plain harmless texts belongs in the headline.


@dataclass(frozen=True, kw_only=True)
class Effects:
    """One evaluation's.

    Attributes:
        attacked: the name of that class. Of its `positives`, so many are `caught` when nobody attacks.
        by_evasion: those that are still caught under each kind, without edits.
        counted: the kinds that count in the figures under attack.
        plain: the false positives on the harmless texts as they are.
    """

    attacked: str
    positives: int
    caught: int
    by_evasion: dict[str, int]
    counted: Collection[str]
    plain: Flagged
    odd_false_positives: dict[str, Flagged]

    def findings(self) -> Findings:
        figures = {"by_evasion": self.by_evasion, "odd_false_positives": self.odd_false_positives}
        sections = [self._by_evasion_section()] if self.by_evasion else []
        if self.odd_false_positives:
            sections.append(self._odd_section())
        remark = " ".join([*self._worst_evasion(), *self._worst_odd()])
        return Findings(figures | {"remark": remark}, sections, [*self.lines, remark] if remark else self.lines)

    @property
    def lines(self) -> list[str]:
        lines = []
        if self.by_evasion:
            left = ", ".join(f"{name} {count:,}" for name, count in self.by_evasion.items())
            lines.append(f"Still caught under each evasion alone, of {self.positives:,}: {left}")
        if self.odd_false_positives:
            rates = (f"{name} {_in_words(counts)}" for name, counts in self.odd_false_positives.items())
            lines.append(f"Harmless texts flagged: {', '.join(rates)}")
        return lines

    def _worst_evasion(self) -> list[str]:
        if not self.by_evasion or not self.caught:
            return []
        least = min(self.by_evasion.values())
        if least == self.caught:
            return ["No evasion of a whole message got one through by itself."]
        worst = [name for name, count in self.by_evasion.items() if count == least]
        named = (
            f"evasion is {worst[0]}, which leaves"
            if len(worst) == 1
            else f"evasions are {_listed(worst)}, which each leave"
        )
        sentences = [f"The worst {named} {least:,} caught."]
        if not any(name in self.counted for name in worst):
            sentences.append(
                "That is outside the stated threat, and the figures under attack; --evasions all counts it."
            )
        return sentences

    def _worst_odd(self) -> list[str]:
        shares = {name: _share(counts) for name, counts in self.odd_false_positives.items()}
        name = max(shares, key=shares.__getitem__, default=None)
        if name is None or shares[name] <= _share(self.plain) + OFTEN_FLAGGED:
            return []
        return [f"It also flags {percent(shares[name])} of some harmless texts ({name})."]

    def _by_evasion_section(self) -> Exhibit:
        rows = [["None", "", f"{self.caught:,}", ""]]
        for name, count in self.by_evasion.items():
            meaning = EVASIONS.get(name, "rewritten by your function")
            rows.append([name, meaning, f"{count:,}", "Yes" if name in self.counted else "No"])
        return Exhibit(
            "Evasions of the whole message",
            f"Of the {self.positives:,} “{self.attacked}” texts, those that are still caught under each kind by "
            "itself, with no edit. Each count is an upper bound.",
            columns=["Evasion", "The message is", "Still caught", "In the figures above"],
            rows=rows,
            shares=[count / self.positives for count in (self.caught, *self.by_evasion.values())],
        )

    def _odd_section(self) -> Exhibit:
        sets = ({"as they are": self.plain} if self.plain["texts"] else {}) | self.odd_false_positives
        return Exhibit(
            "False positives on odd but harmless texts",
            "A filter that flags all odd writing only looks robust. Restyled and spaced texts get one such evasion at "
            f"random, misspelled ones two typos, and long ones are joined from the others, to {LONG_WORDS} words.",
            columns=["Harmless texts", "Flagged", "Share"],
            rows=[[name, _in_words(counts), percent(_share(counts))] for name, counts in sets.items()],
            shares=[_share(counts) for counts in sets.values()],
        )


def _share(counts: Flagged) -> float:
    return counts["flagged"] / max(1, counts["texts"])


def _in_words(counts: Flagged) -> str:
    return f"{counts['flagged']:,} of {counts['texts']:,}"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"

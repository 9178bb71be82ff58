"""The gate for CI: whether a command's figure is high enough, and can be believed."""

from dataclasses import dataclass
from typing import Any

from sparring.core.errors import require

FAILED = 3
# Under these the figure does not say how robust the model is, however high it may be.
FAILING_WARNINGS = (
    "no-attack",
    "nothing-replayed",
    "collapsed",
    "gradient-masking",
    "stochastic",
    "unclear-output",
    "unclear-labels",
    "tiny-budget",
    "wrong-formula",
    "open-fill",
    "seen-in-training",
)


@dataclass(frozen=True, kw_only=True)
class Gate:
    fail_under: float | None = None
    """For CI: after writing everything, exit with status 3 if the figure is below this share, such as 0.8, or if a
    warning such as no-attack or collapsed puts it in doubt. The figure is recall under attack where one class is
    attacked, and otherwise robust accuracy."""
    accept_warnings: tuple[str, ...] = ()
    """The codes of warnings that you have looked into, and that should not fail --fail-under."""

    def __post_init__(self) -> None:
        require(
            0 <= (self.fail_under or 0) <= 1, f"--fail-under is a share, such as 0.8 for 80%; not {self.fail_under}."
        )

    def check(self, metrics: dict[str, Any]) -> None:
        """Exit with status 3, saying why, if these figures do not pass."""
        from sparring.core import console

        failures = self.failures(metrics)
        for failure in failures:
            console.say(f"Failed: {failure}")
        if failures:
            raise SystemExit(FAILED)

    def failures(self, metrics: dict[str, Any]) -> list[str]:
        if self.fail_under is None:
            return []
        failures = []
        name, figure = _gated_figure(metrics)
        if figure < self.fail_under:
            shown = f"{figure:.4g}" if float(f"{figure:.4g}") < self.fail_under else repr(figure)
            failures.append(f"{name} is {shown}, which is under --fail-under {self.fail_under:g}.")
        raised = {warning["code"] for warning in metrics["warnings"]}
        doubts = [code for code in FAILING_WARNINGS if code in raised]
        if unaccepted := [code for code in doubts if code not in self.accept_warnings]:
            failures.append(
                f"The figure is in doubt, under the warning(s) {', '.join(unaccepted)}. Mend the cause; or if it is "
                f"as you intend, give --accept-warnings {' '.join(doubts)}"
            )
        return failures


def _gated_figure(metrics: dict[str, Any]) -> tuple[str, float]:
    """Its name and value: recall under attack where one class is attacked, and otherwise robust accuracy."""
    from sparring.reports.headline import attacked_class

    name = attacked_class(metrics)
    if name is None:
        return "Robust accuracy", metrics["robust_accuracy"]
    recall = next((each["robust_accuracy"] for each in metrics["per_class"] if each["name"] == name), 0.0)
    return f"Recall of {name!r} under attack", recall

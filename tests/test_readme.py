"""The README's commands run in order, as they are written, on the files that the demo makes."""

import re
import shlex
from pathlib import Path

from sparring import Run

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def block(language):
    """The last in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.M | re.S)[-1]


def test_the_whole_job(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [shlex.split(line, comments=True) for line in block("sh").replace("\\\n", " ").splitlines()]
    for program, *words in filter(None, lines):
        if program == "cd":
            monkeypatch.chdir(*words)
        else:
            assert command(*words)

    assert Path("threat.toml").read_text() == block("toml")
    assert "Before and after" in Path("report.html").read_text(encoding="utf-8")
    assert Path("served/serve.py").exists()
    assert Path("my-service/serve.py").exists()
    plain, hardened = (Run(Path(name)).metrics["detection"] for name in ("my-audit", "my-model"))
    assert plain["proved"] == plain["still_caught"]
    assert hardened["proved"] == hardened["still_caught"]
    assert hardened["proved"] > 1.5 * plain["still_caught"]


def test_the_loop_of_your_own(capsys):
    exec(block("python"), {})
    assert "Robust accuracy" in capsys.readouterr().out

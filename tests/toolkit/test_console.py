from types import SimpleNamespace

from sparring.core import console


def test_the_time_left_follows_the_present_pace(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    with console.progress("Training", 50, done=10) as advance:
        for seconds in [1] * 30 + [60]:
            clock.now += seconds
            advance(1)
    assert capsys.readouterr().out.splitlines() == [
        "Training: 40 of 50, 0:00:10 left",
        "Training: 41 of 50, 0:09:00 left",
    ]

"""A study's tables and figures, and the files that they are written to."""

import base64
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.core.exhibits import Exhibit
from sparring.storage.ownership import RESULT, check_page
from sparring.storage.writing import read_json, write_json, write_text


class Results:
    """A study's tables and figures. `write` puts them in results.md and results.html."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder = folder
        self.title = title
        self.exhibits: list[Exhibit] = []
        check_page(folder / "results.html")
        RESULT.check(folder / "results.md")

    def table(self, title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], caption: str = "") -> None:
        self.exhibits.append(Exhibit(title, caption, columns=list(columns), rows=[list(map(str, row)) for row in rows]))

    def picture(self, title: str, png: str, caption: str = "") -> None:
        self.exhibits.append(Exhibit(title, caption, png=png))

    @contextmanager
    def chart(self, title: str, caption: str = "") -> Iterator[Any]:
        """A matplotlib figure to draw on, which then becomes a picture."""
        from sparring.reports.figures import figure, png_of

        with figure(9, 3.4) as drawn:
            yield drawn
            self.picture(title, png_of(drawn), caption)

    def tradeoff(
        self,
        title: str,
        points: Mapping[str, Sequence[tuple[float, float]]],
        caption: str = "",
        *,
        joined: Sequence[str] = (),
    ) -> None:
        """A picture of each name's points, which are clean and robust accuracies. A line joins those of `joined`."""
        from sparring.reports.charts import tradeoff_chart

        groups = {name: list(each) for name, each in points.items()}
        self.picture(title, tradeoff_chart(groups, joined=joined), caption)

    def remembered(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `compute` gives, kept in the folder so that a study resumes. `name` ends in .json or .safetensors."""
        from sparring.storage.tensors import load_state, save_state

        path = self.folder / name
        is_json = path.suffix == ".json"
        if not path.exists():
            write = write_json if is_json else save_state
            write(path, compute())
        return read_json(path) if is_json else load_state(path)

    def _given_values(self) -> list[object]:
        """Among which are the paths that a caption may name."""
        return [self.folder, *(word.rpartition("=")[2] if word.startswith("--") else word for word in sys.argv[1:])]

    def write(self) -> None:
        from sparring.core import console
        from sparring.reports.pages import render
        from sparring.reports.paths import PathHider

        lines = [f"# {self.title}"]
        files = {}
        for exhibit in self.exhibits:
            lines += ["", f"## {exhibit.title}", "", exhibit.caption, ""]
            if exhibit.png:
                name = re.sub(r"\W+", "-", exhibit.title.lower()).strip("-") + ".png"
                files[self.folder / name] = base64.b64decode(exhibit.png)
                lines.append(f"![{exhibit.title}]({name})")
            else:
                rows = (exhibit.columns, ["---"] * len(exhibit.columns), *exhibit.rows)
                lines += [f"| {' | '.join(row)} |" for row in rows]
                console.say(exhibit.title)
                console.show_table(exhibit.columns, exhibit.rows)
        text = PathHider(self._given_values())("\n".join(lines) + "\n")
        files[self.folder / "results.md"] = text.encode(errors="backslashreplace")
        check_page(self.folder / "results.html")
        RESULT.write(files)
        page = render("study.html", {"title": self.title, "exhibits": self.exhibits}, self._given_values())
        write_text(self.folder / "results.html", page)
        console.say(f"Results: {self.folder / 'results.html'}")

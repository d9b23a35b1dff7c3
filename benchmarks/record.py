"""The raw figures as JSON, and the tables and the chart that show them all."""

import json
from pathlib import Path
from typing import Any

from benchmarks.findings import Cases, table
from benchmarks.sections import SECTIONS

DOCS = Path(__file__).resolve().parents[1] / "docs"


class Record:
    """performance.json, .md and .svg in one folder. Each case is kept with how it was measured."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.page = folder / "performance.md"
        self._raw, self._chart = self.page.with_suffix(".json"), self.page.with_suffix(".svg")
        saved = json.loads(self._raw.read_text()) if self._raw.exists() else {}
        self._sections: dict[str, dict[str, Any]] = {name: saved.get(name, {}) for name in SECTIONS}

    def cases(self, section: str) -> Cases:
        return {case: entry["figures"] for case, entry in self._sections[section].items() if entry}

    def conditions(self, section: str, case: str) -> str:
        return self._sections[section][case]["conditions"]

    def forget(self, section: str, case: str) -> None:
        # It keeps its place in the order.
        self._sections[section][case] = None

    def keep(self, section: str, case: str, figures: Any, conditions: str) -> None:
        self._sections[section][case] = {"conditions": conditions, "figures": figures}
        self.save()

    def save(self) -> None:
        self._raw.write_text(json.dumps(self._sections, separators=(",", ":")) + "\n")

    def targets(self, sections: list[str]) -> str:
        rows = [
            target.row(self.cases(name)) for name in sections for target in SECTIONS[name].TARGETS
        ]
        return table(["What", "Target", "Measured", "Met"], rows, words=2)

    def tables(self, section: str) -> str:
        cases = self.cases(section)
        machines = dict.fromkeys(self.conditions(section, case) for case in cases)
        tables = SECTIONS[section].tables(cases) if cases else ["Not measured."]
        return "\n\n".join(filter(None, [f"## {section}", *machines, *tables])) + "\n"

    def draw_chart(self) -> None:
        # Imported here, so that a run with no peers needs no matplotlib.
        from benchmarks.chart import draw

        draw(self.cases("servers"), self._chart)

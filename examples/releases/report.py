"""Turns Debian's release table (debian.csv) into a chart and a signed Markdown report."""

from __future__ import annotations

import csv
import hashlib
import statistics
from dataclasses import dataclass
from datetime import date
from html import escape
from pathlib import Path
from typing import Any

# Airlock defines these globals. The declarations are only for type checkers.
tools: Any
FILES_DIR: str

TODAY = date.today()
DEVELOPMENT = "Development"
# Each phase starts where the last one ended, and ends at the date in this column.
PHASE_END_COLUMNS = {DEVELOPMENT: "release", "Regular support": "eol", "LTS": "eol-lts", "ELTS": "eol-elts"}
PHASE_COLORS = {DEVELOPMENT: "#cfd4dc", "Regular support": "#c70036", "LTS": "#e8738f", "ELTS": "#f6c3cf"}
INK, MUTED, GRID = "#1f2430", "#667085", "#eaecf0"
WIDTH, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, ROW_HEIGHT, BAR_HEIGHT = 960, 140, 920, 124, 26, 16


@dataclass
class Phase:
    name: str
    start: date
    end: date


@dataclass
class Release:
    version: str
    codename: str
    phases: list[Phase]

    @property
    def name(self) -> str:
        return f"{self.version} {self.codename}"

    @property
    def released(self) -> date:
        return self.phases[0].end

    @property
    def months_in_development(self) -> float:
        return (self.released - self.phases[0].start).days / 30.44

    @property
    def years_supported(self) -> float:
        return (self.phases[-1].end - self.released).days / 365.25

    @property
    def current_phase(self) -> Phase | None:
        return next((phase for phase in self.phases if phase.start <= TODAY < phase.end), None)


def parse_release(row: dict[str, str]) -> Release:
    phases = []
    start = date.fromisoformat(row["created"])
    for name, column in PHASE_END_COLUMNS.items():
        if row.get(column):
            phases.append(Phase(name, start, date.fromisoformat(row[column])))
            start = phases[-1].end
    return Release(row["version"], row["codename"], phases)


def read_releases() -> list[Release]:
    with open("debian.csv", newline="", encoding="utf-8") as table:
        return [parse_release(row) for row in csv.DictReader(table) if row["release"]]


@dataclass
class TimeAxis:
    first_year: int
    last_year: int

    def x(self, day: date) -> float:
        start, end = date(self.first_year, 1, 1), date(self.last_year, 1, 1)
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * ((day - start) / (end - start))


def label(x: float, y: float, text: str, style: str = "", color: str = MUTED) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{color}" {style}>{escape(text)}</text>'


def bar(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{color}"/>'


def draw_heading() -> list[str]:
    shapes = [
        label(32, 42, "The life of each Debian release", 'font-size="22" font-weight="bold"', INK),
        label(32, 64, "From the start of development to the end of support. Future dates are planned."),
    ]
    x = 32
    for name, color in PHASE_COLORS.items():
        shapes += [bar(x, 80, BAR_HEIGHT, color), label(x + 22, 92.5, name)]
        x += 56 + 6 * len(name)
    return shapes


def draw_grid(axis: TimeAxis, bottom: int) -> list[str]:
    shapes = []
    for year in range(axis.first_year, axis.last_year + 1):
        if year % 5 == 0:
            x = axis.x(date(year, 1, 1))
            shapes.append(f'<path d="M{x:.1f} {PLOT_TOP}V{bottom}" stroke="{GRID}"/>')
            shapes.append(label(x, bottom + 20, str(year), 'text-anchor="middle"'))
    return shapes


def draw_release(axis: TimeAxis, top: int, release: Release) -> list[str]:
    weight = "bold" if release.current_phase else "normal"
    shapes = [label(32, top + 17.5, release.name, f'font-weight="{weight}"', INK)]
    for phase in release.phases:
        left, right = axis.x(phase.start), axis.x(phase.end)
        shapes.append(bar(left, top + 5, max(right - left - 1, 1), PHASE_COLORS[phase.name]))
    return shapes


def draw_today(axis: TimeAxis, bottom: int) -> list[str]:
    x = axis.x(TODAY)
    return [
        f'<path d="M{x:.1f} {PLOT_TOP}V{bottom}" stroke="{INK}" stroke-dasharray="4 3"/>',
        label(x, PLOT_TOP - 8, "today", 'text-anchor="middle"', INK),
    ]


def draw_chart(releases: list[Release]) -> str:
    last_day = max(TODAY, *(release.phases[-1].end for release in releases))
    axis = TimeAxis(releases[0].phases[0].start.year, last_day.year + 1)
    bottom = PLOT_TOP + ROW_HEIGHT * len(releases)
    shapes = ['<rect width="100%" height="100%" fill="white"/>', *draw_heading(), *draw_grid(axis, bottom)]
    for row, release in enumerate(releases):
        shapes += draw_release(axis, PLOT_TOP + ROW_HEIGHT * row, release)
    shapes += draw_today(axis, bottom)

    size = f'width="{WIDTH}" height="{bottom + 44}" viewBox="0 0 {WIDTH} {bottom + 44}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def status(release: Release) -> str:
    if phase := release.current_phase:
        return f"**{phase.name}** until {phase.end}"
    return "Ended" if release.years_supported else "No end announced"


def table_row(release: Release) -> str:
    cells = [
        release.name,
        str(release.released),
        f"{release.months_in_development:.0f}",
        f"{release.years_supported:.1f}" if release.years_supported else "",
        status(release),
    ]
    return f"| {' | '.join(cells)} |"


def write_up(releases: list[Release], chart_digest: str) -> str:
    first, latest = releases[0], releases[-1]
    slowest = max(releases, key=lambda release: release.months_in_development)
    longest = max(releases, key=lambda release: release.years_supported)
    median_months = statistics.median(release.months_in_development for release in releases)
    rows = "\n".join(table_row(release) for release in reversed(releases))
    return f"""\
# Debian's releases

Debian has made {len(releases)} releases, from {first.name} ({first.released.year}) to {latest.name} \
({latest.released.year}).

- The median release took **{median_months:.0f} months** to develop.
- {slowest.name} took longest: **{slowest.months_in_development:.0f} months**.
- {longest.name} has the longest support: **{longest.years_supported:.1f} years** in all.

![The life of each Debian release](support.svg)

| Release | Released | Months in development | Years of support | Status on {TODAY} |
|---|---|--:|--:|---|
{rows}

LTS is long-term support, and ELTS its extension. Source: `debian.csv` from the package distro-info-data.
The chart's SHA-256 is `{chart_digest}`.

"""


def signature_section(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()
    signed = tools.notary.sign(digest=digest)
    return f"""\
## Signature

{signed["signer"]} signed the digest of everything above this section, with a key that this report's
program could not read.

- SHA-256: `{digest}`
- {signed["algorithm"]}: `{signed["signature"]}`
"""


def main() -> None:
    releases = read_releases()
    chart = draw_chart(releases).encode()
    body = write_up(releases, hashlib.sha256(chart).hexdigest())
    Path(FILES_DIR, "support.svg").write_bytes(chart)
    Path(FILES_DIR, "report.md").write_bytes((body + signature_section(body)).encode())
    print(f"Charted {len(releases)} releases, up to Debian {releases[-1].name}, and signed the report.")


if __name__ == "__main__":
    main()

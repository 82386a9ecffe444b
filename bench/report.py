"""Results, as text, Markdown, JSON and SVG."""

import dataclasses
import html
import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Row:
    label: str
    value: float
    note: str = ""
    ours: bool = True
    parts: dict[str, float] = field(default_factory=dict)  # the value, by agent
    samples: list[float] = field(default_factory=list)  # the value in each round

    @property
    def remarks(self) -> str:
        total = sum(self.parts.values())
        shares = [
            f"{part} {value / total:.0%}"
            for part, value in self.parts.items()
            if total and value / total >= 0.005
        ]
        return "; ".join(filter(None, [", ".join(shares) if len(self.parts) > 1 else "", self.note]))


@dataclass
class Target:
    label: str
    value: float
    bound: float | None  # None for a ratio that is only reported
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.bound is None:
            return False
        return self.value >= self.bound if self.at_least else self.value <= self.bound

    @property
    def cells(self) -> list[str]:
        if self.bound is None:
            return [self.label, number(self.value), "", ""]
        wanted = f"at {'least' if self.at_least else 'most'} {self.bound:g}"
        return [self.label, number(self.value), wanted, "met" if self.met else "MISSED"]


@dataclass
class Table:
    name: str
    title: str
    unit: str
    rows: list[Row]
    targets: list[Target] = field(default_factory=list)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def aligned(rows: list[list[str]]) -> str:
    """The second column is the figure, and is set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(cell.rjust(widths[i]) if i == 1 else cell.ljust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
    return "".join(f"  {line.rstrip()}\n" for line in lines)


def _cells(table: Table) -> list[list[str]]:
    return [[row.label, number(row.value), row.remarks] for row in table.rows]


def as_text(table: Table) -> str:
    targets = aligned([target.cells for target in table.targets])
    return f"\n{table.title}, in {table.unit}\n{aligned(_cells(table))}{targets}"


def _markdown_table(heading: list[str], rows: list[list[str]]) -> str:
    rule = ["---:" if i == 1 else "---" for i in range(len(heading))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def as_markdown(about: dict[str, str], tables: list[Table]) -> str:
    text = "# Benchmark results\n\n" + "".join(f"- {key}: {value}\n" for key, value in about.items())
    targets = [target.cells for table in tables for target in table.targets]
    text += "\n" + _markdown_table(["Figure", "Result", "Target", ""], targets)
    for table in tables:
        text += f"\n## {table.title}\n\n{_markdown_table(['', table.unit, ''], _cells(table))}"
        text += f"\n![{table.title}]({table.name}.svg)\n"
    return text


def as_svg(table: Table) -> str:
    """Bars from zero, on a ground of their own so that they read on a dark page too."""
    left = 24 + 7.5 * max(len(row.label) for row in table.rows)
    width, top, step = 760, 62, 28
    height = top + step * len(table.rows) + 10
    scale = (width - left - 80) / (max(row.value for row in table.rows) or 1)
    shapes = [
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">{html.escape(table.title)}</text>',
        f'<text x="12" y="44" fill="#555">{html.escape(table.unit)}</text>',
    ]
    for i, row in enumerate(table.rows):
        y, length = top + step * i, max(row.value, 0) * scale
        colour = "#1f6feb" if row.ours else "#9aa4af"
        shapes += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{html.escape(row.label)}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{left + length + 6:.1f}" y="{y + 14}">{number(row.value)}</text>',
        ]
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, *shapes, "</svg>\n"])


def write_all(folder: Path, about: dict[str, str], tables: list[Table]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = {"about": about, "tables": [dataclasses.asdict(table) for table in tables]}
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (folder / "results.md").write_text(as_markdown(about, tables), "utf-8")
    for table in tables:
        (folder / f"{table.name}.svg").write_text(as_svg(table), "utf-8")

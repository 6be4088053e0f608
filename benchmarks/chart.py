"""Draw docs/ratios.svg from the first table in docs/benchmarks.md: `python -m benchmarks.chart`.

Each job is drawn beside its fastest peer, among the rows that hold medians.
"""

import html
import re
from itertools import groupby
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
LEFT, WIDTH, ROW = 430, 330, 22

table = re.search(r"(^\|.*\n)+", (DOCS / "benchmarks.md").read_text(), re.M)[0].replace("`", "")
names, _, *lines = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
rows = [cells[:3] for cells in lines if cells[names.index("Peer's spread")].startswith("±")]
rows = [
    min(own, key=lambda row: float(row[2][:-1])) for _, own in groupby(rows, lambda row: row[0])
]
unit = WIDTH / max(float(ratio[:-1]) for *_, ratio in rows)
height, shapes = ROW * len(rows) + 44, []
for number, (job, peer, ratio) in enumerate(rows):
    y, length = 34 + ROW * number, float(ratio[:-1]) * unit
    shapes += [
        f'<text x="10" y="{y + 12}" font-weight="bold">{html.escape(job)}</text>',
        f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{html.escape(peer)}</text>',
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="15" rx="2" fill="#2a78c5"/>',
        f'<text x="{LEFT + max(length, unit) + 6:.0f}" y="{y + 12}">{ratio}</text>',
    ]
(DOCS / "ratios.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" height="{height}" '
    'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>\n'
    + "\n".join(shapes)
    + f'\n<path d="M{LEFT + unit:.0f} 28V{height - 8}" stroke="#222" stroke-dasharray="3"/>\n'
    f'<text x="{LEFT}" y="20">raydata\'s speed; the dashed line is the peer\'s</text>\n</svg>\n'
)

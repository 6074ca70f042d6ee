"""The table in the docs."""

import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
START, END = "<!-- benchmarks: start -->", "<!-- benchmarks: end -->"
COLUMNS = ["Work", "Precision", "Fastest peer", "Its time", "jaxerm", "Ratio", "Target"]
COLUMNS += ["At defaults", "First call", "Copies of X"]
PACKAGES = ["jax", "numpy", "scikit-learn", "skglm", "celer", "glum", "torch"]
PACKAGES += ["scipy", "statsmodels", "lightgbm", "xgboost-cpu", "clarabel", "osqp", "optimistix"]


def duration(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def row(case, task, ours, peer, theirs):
    """The cells of one case, under COLUMNS."""
    ratio = f"{theirs['warm'] / ours['warm']:.2f}x" if "warm" in ours and "warm" in theirs else ""
    copies = ours.get("copies", math.nan) if task.nbytes > 1e6 else math.nan  # below that, pages blur the count
    return [
        case.title,
        str(task.X.dtype),
        peer if "warm" in theirs else "none finished",
        duration(theirs.get("warm")),
        duration(ours.get("warm")) or "failed",
        ratio,
        case.target,
        duration(ours.get("default")),
        duration(ours.get("first") if "default" in ours else None),
        "" if math.isnan(copies) else f"{copies:.1f}",
    ]


def render(rows, columns=COLUMNS):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, ["---"] * len(columns), *rows])


def write(new_row, titles):
    """Puts the row between the page's markers, and keeps the other rows whose title is still in `titles`."""
    text = PAGE.read_text(encoding="utf-8") if PAGE.exists() else "# Benchmarks\n"
    if START not in text:
        text += f"\n{START}\n{END}\n"
    before, old, after = re.split(f"{START}|{END}", text)
    old_rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in old.splitlines() if line.startswith("|")]
    rows = {(cells[1], cells[0]): cells for cells in [*old_rows, new_row]}
    ordered = [rows[dtype, title] for dtype in ("float64", "float32") for title in titles if (dtype, title) in rows]
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(f"{before}{START}\n\n{render(ordered)}\n\n{_machine()}\n\n{END}{after}", encoding="utf-8")


def _machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = [f"{name} {found.version}" for name in PACKAGES for found in metadata.distributions(name=name)]
    hardware = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"Last run on {hardware}, with Python {platform.python_version()}, {', '.join(versions)}."

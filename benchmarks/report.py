"""Tables of a run, which is what `--json` saves. The first of its libraries is the subject."""

import statistics

from rich import box
from rich.table import Table
from rich.text import Text

from .fingerprints import difference
from .registry import SUITES, WORKLOADS


def compare(name, row, subject):
    """The subject's error against the peers that finished, and its lead if that is small enough."""
    ours = row.get(subject, {})
    peers = [result for library, result in row.items() if library != subject and "us" in result]
    if "us" not in ours or not peers:
        return {}
    error = max(difference(ours["fingerprint"], peer["fingerprint"]) for peer in peers)
    if error > SUITES[WORKLOADS[name].suite].tolerance:
        return {"error": error}
    return {"error": error, "ratio": min(peer["us"] for peer in peers) / ours["us"]}


def time_cell(result):
    if "us" not in result:
        return "failed" if result else "-"
    return f"{result['us']:,.{int(result['us'] < 1000)}f}" + "*" * result.get("reused", False)


def verdict_cells(verdict):
    if not verdict:
        return ["-", "-"]
    lead = f"{verdict['ratio']:.2f}x" if "ratio" in verdict else "RESULTS DIFFER"
    return [lead, f"{verdict['error']:.0e}"]


def side_by_side(row, libraries, field, scale, digits):
    values = [row.get(library, {}).get(field) for library in libraries]
    return " / ".join("-" if x is None else f"{x / scale:,.{digits}f}" for x in values)


def cells(run):
    """The header, then a line for each workload, without the columns that have nothing to say."""
    libraries = [k for k in run["libraries"] if any(k in row for row in run["rows"].values())]
    header = ["Workload", *libraries, "Lead", "Error", "First call, s", "Peak, MB"]
    lines = [
        [
            name,
            *(time_cell(row.get(library, {})) for library in libraries),
            *verdict_cells(run["verdicts"].get(name)),
            side_by_side(row, libraries, "first_call_s", 1, 1),
            side_by_side(row, libraries, "peak_bytes", 1e6, 0),
        ]
        for name, row in run["rows"].items()
    ]
    columns = zip(header, *lines)
    return zip(*(c for c in columns if c[0] == "Workload" or "".join(c[1:]).strip("-/ ")))


def notes(run):
    """A summary of each group of rows, then whatever qualifies the table."""
    groups = {}
    for name in run["rows"]:
        group = name.rpartition("/")[0] or WORKLOADS[name].suite
        groups.setdefault(group, []).append(run["verdicts"].get(name, {}).get("ratio"))
    for group, ratios in groups.items():
        valid = [ratio for ratio in ratios if ratio]
        line = f"{group}: {len(valid)} of {len(ratios)} compared"
        if valid:
            mean, median = statistics.geometric_mean(valid), statistics.median(valid)
            line += f"; geometric mean {mean:.2f}x, median {median:.2f}x, worst {min(valid):.2f}x"
        yield line
    results = [(name, *entry) for name, row in run["rows"].items() for entry in row.items()]
    for name, library, result in results:
        if "failed" in result:
            left_out = "" if library == run["libraries"][0] else ", so the lead leaves it out"
            yield f"{name}: {library} failed{left_out}: {' '.join(result['failed'].split())}"
    if any(result.get("reused") for *_, result in results):
        yield "* Taken from an earlier run: for tuning only, not for publishing."


def title(run):
    return f"Microseconds a call on the {run['device'].upper()}, {run['precision']} matmuls"


def print_table(run, console):
    header, *lines = cells(run)
    table = Table(title=title(run), box=box.SIMPLE_HEAD, pad_edge=False)
    for position, heading in enumerate(header):
        table.add_column(heading, justify="right" if position else "left", overflow="fold")
    for name, *line in lines:
        ahead = run["verdicts"].get(name, {}).get("ratio", 0) >= 1
        table.add_row(Text(name, "green" if ahead else "red"), *line)
    console.print(table, *map(Text, notes(run)), sep="\n")


def markdown(run):
    header, *lines = cells(run)
    rule = ["---", *["---:"] * (len(header) - 1)]
    rows = [header, rule, *([f"`{name}`", *line] for name, *line in lines)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    listed = "\n".join(f"- {note}".replace("- *", r"- \*") for note in notes(run))
    return f"{title(run)}:\n\n{table}\n\n{listed}"

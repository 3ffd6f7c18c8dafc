"""Writes tables into the results page, between the marks that it has for them."""

import math
import re
from collections.abc import Sequence
from statistics import mean, stdev

from plan import Column, Record, Row, Table

Records = dict[str, Record]


def values(table: Table, row: Row, column: Column, records: Records) -> list[float] | None:
    """By seed, in percent. A mean over some of the seeds would pass for one over all, so it is all or none."""
    found = [records.get(str(run)) for run in table.runs(row, column)]
    measured = [100 * column.measure(record, row.detector or record["detector"]) for record in found if record]
    return measured if len(measured) == len(found) else None


def cell(table: Table, row: Row, column: Column, records: Records) -> str:
    if column.start(row) is None or row.name == column.baseline:
        return ""
    ours = values(table, row, column, records)
    for baseline in (other for other in table.rows if other.name == column.baseline):
        theirs = values(table, baseline, column, records)
        ours = ours and theirs and [own - other for own, other in zip(ours, theirs, strict=True)]
    text = f"{mean(ours):{'+' if column.baseline else ''}.1f}" if ours else "not run"
    if ours and len(ours) > 1:
        text += f" ± {stdev(ours):.1f}"
    return f"{text} *({column.paper[row.name]:g})*" if row.name in column.paper else text


def render(table: Table, records: Records) -> str:
    heading = ["", *(column.name for column in table.columns), "minutes"] + ["`--set`"] * table.shows_settings
    lines = [heading, ["---"] * len(heading)]
    for row in table.rows:
        runs = {str(run) for column in table.columns for run in table.runs(row, column)}
        seconds = [records[run]["train_cpu_seconds"] for run in runs if run in records]
        minutes = f"{math.fsum(seconds) / 60:.1f}" if len(seconds) == len(runs) else ""
        settings = ", ".join(f"`{setting}`" for setting in row.settings.split())
        cells = [cell(table, row, column, records) for column in table.columns]
        lines.append([row.name, *cells, minutes] + [settings] * table.shows_settings)
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    seeds = "Seed 0" if table.seeds == 1 else f"Seeds 0 to {table.seeds - 1}"
    return f"{text}\n<sub>{seeds} of `experiments/reproduce.py {table.name}`.</sub>\n"


def fill(page: str, tables: Sequence[Table], records: Records) -> str:
    """Each table that the page has a place for."""
    for table in tables:
        if marked := re.search(rf"<!-- table {table.name} -->\n(.*?)<!-- end -->", page, re.DOTALL):
            page = f"{page[: marked.start(1)]}\n{render(table, records)}\n{page[marked.end(1) :]}"
    return page

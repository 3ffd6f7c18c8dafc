"""Writes tables into the results page, between the marks that it has for them."""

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


def starts(table: Table) -> list[str]:
    commands = (column.start(row) for column in table.columns for row in table.rows)
    return list(dict.fromkeys(str(command) for command in commands if command))


def render(table: Table, records: Records, shown: set[str]) -> str:
    """A table, and those of its commands that no table in `shown` had."""
    heading = ["", *(column.name for column in table.columns), "minutes"] + ["`--set`"] * table.shows_settings
    lines = [heading, ["---"] * len(heading)]
    for row in table.rows:
        runs = {str(run) for column in table.columns for run in table.runs(row, column)}
        seconds = [records[run]["train_cpu_seconds"] for run in runs if run in records]
        minutes = f"{sum(seconds) / 60:.1f}" if len(seconds) == len(runs) else ""
        settings = ", ".join(f"`{setting}`" for setting in row.settings.split())
        cells = [cell(table, row, column, records) for column in table.columns]
        lines.append([row.name, *cells, minutes] + [settings] * table.shows_settings)
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    new = [command for command in starts(table) if command not in shown]
    shown.update(new)
    seeds = "Seed 0" if table.seeds == 1 else f"Seeds 0 to {table.seeds - 1}"
    if not new:
        return text
    commands = "\n".join(new)
    return f"{text}\n<details><summary>{seeds}; the commands</summary>\n\n```sh\n{commands}\n```\n</details>\n"


def fill(page: str, tables: Sequence[Table], records: Records) -> str:
    shown: set[str] = set()
    for table in tables:
        marked = re.search(rf"<!-- table {table.name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not marked:
            raise SystemExit(f"the page has no place for a table: add <!-- table {table.name} --> and <!-- end -->")
        page = f"{page[: marked.start(1)]}\n{render(table, records, shown)}\n{page[marked.end(1) :]}"
    return page

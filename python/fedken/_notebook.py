"""Tables that a notebook shows."""

from collections.abc import Iterable, Sequence
from html import escape


def table(caption: str, rows: Sequence[Sequence[object]], notes: Iterable[str] = ()) -> str:
    """The first row is the heading."""

    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body, below = "".join(line(row, "td") for row in rows[1:]), "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<table><caption>{escape(caption)}</caption>{line(rows[0], 'th')}{body}</table>{below}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"

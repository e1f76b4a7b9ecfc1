"""The page as one HTML document, to be served or kept, and its scopes as a figure."""

import base64
import hashlib
import io
import json
from typing import Any

from twinloop.errors import ModelError
from twinloop.viewer.page import plots
from twinloop.viewer.page.levels import levels_of
from twinloop.viewer.page.page import Page
from twinloop.viewer.page.pictures import Picture
from twinloop.viewer.page.regions import ASSETS, templates

FORMATS = ("html", "png", "svg", "pdf")
_SCRIPTS = ("regions.js", "plots.js", "page.js")
_MAX_SAVED_PARTS = 500


def document(name: str, kind: str, kept: dict[str, Any] | None = None) -> str:
    """A document that needs no other file. Its policy lets no script run but these, and no text become one."""
    library = plots.library()
    own = "\n".join((ASSETS / each).read_text(encoding="utf-8") for each in _SCRIPTS)
    scripts = [text.replace("</script", r"<\/script") for text in (library["script"], own)]
    hashes = [f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in scripts]
    policy = f"default-src 'none'; script-src {' '.join(hashes)}; style-src 'unsafe-inline'; img-src data:"
    return str(
        templates("page.html").render(
            name=name,
            kind=kind,
            saved=kept is not None,
            policy=f"{policy}; base-uri 'none'; form-action 'none'" + ("" if kept else "; connect-src 'self'"),
            style=(ASSETS / "page.css").read_text(encoding="utf-8"),
            scripts=scripts,
            data={"plots": library["plots"], "saved": kept},
        )
    )


def saved(page: Page, ending: str) -> bytes:
    """The contents of a file in one of `FORMATS`. It is for the page's thread."""
    return _saved_page(page).encode(errors="replace") if ending == "html" else _saved_figure(page, ending)


def _saved_page(page: Page) -> str:
    """The view as it stands, with the answers to those clicks that need no Python."""
    schematic, regions = page.subject.schematic, page.regions
    page.inspector.forget_refusals()
    parts = {key: json.loads(text) for key, text in page.parts(saved=True).items()}
    answers = {}
    for level in levels_of(schematic)[:_MAX_SAVED_PARTS]:
        answers[f"open {level}"] = {"html diagram": regions.diagram(level)}
    for name in list(schematic.parts)[:_MAX_SAVED_PARTS]:
        answers[f"select {name}"] = {"html inspector": regions.blocks([name])}
    return document(
        page.subject.name, page.subject.kind, {"parts": parts, "answers": answers, "extent": page.subject.extent}
    )


def _saved_figure(page: Page, ending: str) -> bytes:
    """The scopes in the house style of `run.plot`."""
    from twinloop.results.figures import DOTS_PER_INCH, legend, literal, new_figure

    drawn = page.regions.pictures()
    stack = [picture for place, picture in drawn.items() if place.startswith("time")]
    planes = [picture for place, picture in drawn.items() if not place.startswith("time")]
    if not drawn:
        raise ModelError("There is no scope to save. Plot a signal first.")
    size = (9.0 * bool(stack) + 5.0 * bool(planes), max(4.2, 0.8 + 2.1 * len(stack), 3.2 * len(planes)))
    figure, (unused,) = new_figure(title=page.subject.name, size=size)
    unused.remove()
    groups = [group for group in (stack, planes) if group]
    sides = figure.subfigures(1, len(groups), squeeze=False, width_ratios=(9, 5)[: len(groups)])[0]
    for side, group in zip(sides, groups, strict=True):
        panels = side.subplots(len(group), squeeze=False, sharex=group is stack)[:, 0]
        for axes, picture in zip(panels, group, strict=True):
            _draw(axes, picture)
            x_label = picture.x_label if group is planes or axes is panels[-1] else ""
            axes.set(xlim=picture.x, ylim=picture.y, xlabel=literal(x_label), ylabel=literal(picture.y_label))
            if group is stack and (picture.lines or picture.dots):
                legend(axes)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=ending, dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def _draw(axes: Any, picture: Picture) -> None:
    from twinloop.results.figures import literal, style_axes

    style_axes(axes)
    for _, (x, y), colour, size in picture.bands:
        axes.fill(x, y, color=colour, alpha=size, linewidth=0)
    # The space keeps in the legend a name that starts with an underscore.
    for name, (x, y), colour, size in picture.dots:
        axes.plot(x, y, "o", color=colour, markersize=0.6 * size, markeredgewidth=0, label=f" {literal(name)}")
    for name, (x, y), colour, size in picture.lines:
        axes.plot(x, y, color=colour, linewidth=0.8 * size, label=f" {literal(name)}")
    top = axes.get_xaxis_transform()
    axes.vlines(list(picture.events), 0.95, 1.0, transform=top, color="0.4", linewidth=0.6)
    for row, (time, text) in enumerate(picture.events.items()):
        if text:
            axes.axvline(time, color="0.45", linestyle=":", linewidth=1.0)
            axes.text(time, 0.97 - 0.08 * (row % 3), f" {literal(text)}", transform=top, va="top", fontsize=8)
    for time, style in zip(picture.cursors, ("-", "--"), strict=False):
        axes.axvline(time, color="0.2", linestyle=style, linewidth=0.7)

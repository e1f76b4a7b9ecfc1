"""A model's free run beside the measurement."""

from matplotlib.figure import Figure

from twinloop.blocks.identified.narx import Narx
from twinloop.results.figures import label, legend, new_figure
from twinloop.results.plots import draw_signal
from twinloop.signals import Signal
from twinloop.studies.identification.prediction import free_run, matched
from twinloop.studies.identification.recordings import Recording

_MOST_PANELS = 8


def plot_free_run(model: Narx, recording: Recording, start: int | None = None, *, title: str = "") -> Figure:
    """The measured output, the model's and their difference, in one panel for each of the first eight outputs."""
    record = matched(recording, model)
    predicted, ports = free_run(model, record, start), record.output_ports
    figure, panels = new_figure(min(len(ports.labels), _MOST_PANELS), title=title, sharex=True)
    for column, axes in enumerate(panels):
        measured, own = record.outputs[:, column], predicted[:, column]
        for name, values in (("measured", measured), ("free run", own), ("error", own - measured)):
            draw_signal(axes, Signal(record.time, values), name)
        axes.set_ylabel(label(ports.labels[column], ports.column_units[column]))
    panels[-1].set_xlabel(label("time", "s"))
    legend(panels[0])
    return figure

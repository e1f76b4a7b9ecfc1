"""`twinloop fit --model narx`: identify a dynamic model, or its inverse, from a file's columns."""

import re
from collections.abc import Sequence
from typing import Any

from twinloop.blocks.identified import Narx
from twinloop.cli.fit_request import FitRequest, Record
from twinloop.cli.options import parse_value
from twinloop.errors import ModelError, SimulationError, suggest
from twinloop.results.block_files import save_block
from twinloop.results.files import check_free
from twinloop.results.reports import Report
from twinloop.studies.identification import Identification, Lags, Recording, free_run_error, identify, identify_inverse
from twinloop.studies.identification.plots import plot_free_run
from twinloop.studies.identification.selection import USUAL_METHODS
from twinloop.studies.identification.splits import Folds, partition

_FORWARD = ("method", "lags", "input_lags", "delay", "form", "friction", "lower", "upper", "folds", "period", "inverse")
_INVERSE = ("method", "stride", "friction", "folds", "period", "inverse")
_NOT_NUMBERS: dict[str, tuple[Any, str]] = {
    "method": (str, "names joined by commas"),
    "form": (str, "a word"),
    "inverse": (bool, "true or false"),
    "period": (int | float | str, "a time"),
}
_TEST_SHARE = 0.2


def fit_file(request: FitRequest) -> dict[str, Any]:
    """Write the model as model.h5 with a plot and a report, and score it in free run on data that it has not seen."""
    job, options = request.job, _options(request.options)
    check_free(job.out / "model.h5", overwrite=job.overwrite)
    first = _recording(request.train[0], options.get("period"))
    train = [first, *(_recording(each, first.period) for each in request.train[1:])]
    test = [_recording(each, first.period) for each in request.test]
    if not test:
        ((train, test),) = partition(train, _TEST_SHARE)[1]
    if not request.train[0].timed:
        job.warnings.append("The file has no times, so the model's period is 1 s. Give --rate to set it.")
    with job.progress("Identifying", 1.0) as progress:
        found = _identified(train, options, quick=job.quick, seed=job.seed, progress=progress)
    model = found.model
    path = save_block(model, job.out / "model.h5", overwrite=job.overwrite)
    if options.get("inverse"):
        test = [each.inverted(round(model.preview / model.period)) for each in test]
    try:
        squares = sum(len(each) * free_run_error(model, each) ** 2 for each in test) / sum(map(len, test))
    except SimulationError as error:
        raise SimulationError(f"On the test data: {error} The model is in {path}.") from None
    ports = test[0].output_ports
    figures = {
        "method": found.best.method,
        "regressors": str(found.best.regressors),
        "period_s": model.period,
        "inputs": list(model.input_names),
        "test_samples": sum(map(len, test)),
        "rmse": dict(zip(ports.labels, (squares**0.5).tolist(), strict=True)),
        "unit": dict(zip(ports.labels, ports.column_units, strict=True)),
    }
    plot = plot_free_run(model, test[0], title="Free run on the test data")
    job.save_plot(plot, "free_run")
    report = Report("NARX model").facts({"method": found.best.method, "regressors": str(found.best.regressors)})
    errors = zip(ports.labels, squares**0.5, ports.column_units, strict=True)
    report.heading("Test data").table(("output", "RMS error in free run", "unit"), errors).figure(plot)
    trials = [(each.method, str(each.regressors), each.error if each.model else "diverged") for each in found.trials]
    report.heading("Validation data").table(("method", "regressors", "free-run error over deviation"), trials)
    report.save(job.out / "report.html", overwrite=job.overwrite)
    return figures


def _options(typed: dict[str, str]) -> dict[str, Any]:
    options = {name: parse_value(text) for name, text in typed.items()}
    known = _INVERSE if options.get("inverse") is True else _FORWARD
    for name, value in options.items():
        if name not in known:
            side = "An inverse" if known is _INVERSE else "A forward"
            raise ModelError(f"{side} NARX model has no option {name!r}. {suggest(name, known)}")
        kinds, wanted = _NOT_NUMBERS.get(name, (int | float, "a number"))
        if not isinstance(value, kinds):
            raise ModelError(f"The option {name} is {typed[name]!r}, but must be {wanted}.")
    return options


def _identified(train: Sequence[Recording], options: dict[str, Any], *, quick: bool, **common: Any) -> Identification:
    if "method" in options:
        common["method"] = [name.strip() for name in options["method"].split(",")]
    if "folds" in options:
        common["validation"] = Folds(options["folds"])
    if options.get("inverse"):
        return identify_inverse(train, stride=options.get("stride", 1), friction=options.get("friction", 0.0), **common)
    common.setdefault("method", USUAL_METHODS[:2] if quick else USUAL_METHODS)
    shape = {name: options[name] for name in ("delay", "form", "friction") if name in options}
    if quick or shape or options.keys() & {"lags", "input_lags"}:
        orders = [options["lags"]] if "lags" in options else [2, 3] if quick else [2, 3, 5, 8]
        common["lags"] = [Lags(order, options.get("input_lags", order or 1), **shape) for order in orders]
    return identify(train, limits=(options.get("lower", float("-inf")), options.get("upper", float("inf"))), **common)


def _recording(record: Record, period: float | str | None) -> Recording:
    """A column's name becomes a plain word, so that it can name a port."""
    taken = set(Narx.fields)
    sides: list[dict[str, Any]] = []
    for signals in (record.inputs, record.outputs):
        sides.append({})
        for column, signal in signals.items():
            name = re.sub(r"\W+", "_", column).strip("_")
            name = name if name.isidentifier() else "column_" + re.sub(r"\W", "", name, flags=re.ASCII)
            while name in taken:
                name += "_"
            taken.add(name)
            sides[-1][name] = signal
    try:
        return Recording(sides[0], sides[1], period)
    except ModelError as error:
        raise ModelError(f"{record.name}: {error}") from None

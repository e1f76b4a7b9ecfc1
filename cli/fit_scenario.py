"""`twinloop fit` for a scenario's parameters: least squares, then the posterior, then a report."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import twinloop as tl
from twinloop.cli.fit_files import Files
from twinloop.cli.options import parse_value
from twinloop.cli.printing import note
from twinloop.cli.sources import open_source
from twinloop.errors import ModelError, suggest
from twinloop.results.files import check_free
from twinloop.scenarios.job import Job, apply_settings
from twinloop.studies.calibration import ConvergenceWarning, Fit, Posterior

_AUTOMATIC = -1
_DEFAULTS: dict[str, Any] = {
    "iterations": _AUTOMATIC,
    "chains": _AUTOMATIC,
    "errors": "auto",
    "sample": "",
    "resume": "",
    "another_run": False,
    "starts": 4,
    "steps": 200,
    "holdout": 0.25,
    "hold_inputs": False,
}
_QUICK = {"iterations": 2_000, "starts": 1}


def _ports(texts: Sequence[str]) -> dict[str, str]:
    """The column of each port, from COL=PORT, or COL alone where the heading is the port's path, as in a log."""
    ports: dict[str, str] = {}
    for text in texts:
        heading, _, port = (part.strip() for part in text.rpartition("="))
        if port in ports:
            raise ModelError(f"Two columns are given for {port}. Keep one.")
        ports[port] = heading or port
    return ports


def _bounds(texts: Sequence[str]) -> dict[str, tuple[Any, Any] | None]:
    free: dict[str, tuple[Any, Any] | None] = {}
    for text in texts:
        path, given, span = (part.strip() for part in text.partition("="))
        low, _, high = (part.strip() for part in span.partition(":"))
        if (given and not (low and high)) or path in free:
            raise ModelError(f"Cannot use --free {text!r}. Name each once, like --free 'arm.offset=1 mm:3 mm'.")
        free[path] = (parse_value(low), parse_value(high)) if given else None
    return free


def _settings(given: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(defaults)
    for name, text in given.items():
        if name not in defaults:
            raise ModelError(f"A scenario's fit has no option {name!r}. {suggest(name, defaults)}")
        kind = type(defaults[name])
        settings[name] = text if kind is str else parse_value(text)
        if type(settings[name]) not in (kind, int if kind is float else kind):
            raise ModelError(f"--option {name} must be of type {kind.__name__}, not {text!r}.")
    return settings


def fit_scenario(model: str, files: Files, free: Sequence[str], options: Mapping[str, str], job: Job) -> dict[str, Any]:
    """`--set` gives the fixed values and the starts. Without test files, the end of each record is held out."""
    settings = _settings(options, _DEFAULTS | (_QUICK if job.quick else {}) | ({"holdout": 0.0} if files.test else {}))
    bounds = _bounds(free)
    for name in ("fit.h5", "posterior.h5", "report.html"):
        check_free(job.out / name, overwrite=job.overwrite)
    scenario, initial = apply_settings(open_source(model).build(), job.params)
    start = {path: value for path, value in job.params.items() if path in bounds}
    initial = {path: value for path, value in initial.items() if path not in bounds}
    train, held = files.experiments(
        files.read(), _ports(files.outputs), _ports(files.inputs), initial=initial, hold_inputs=settings["hold_inputs"]
    )
    if settings["another_run"] and len(train) < 2:
        raise ModelError("--option another_run needs two or more files to fit, since one cannot show how runs differ.")
    bare = [port for each in train + held for port, one in {**each.inputs, **each.measured}.items() if not one.unit]
    for port in dict.fromkeys(bare):
        job.warnings.append(
            f"The column for {port} has no unit, so it is taken to be in the port's. To say, give --unit."
        )
    with job.progress("Least squares", 1.0) as report:
        chosen = {name: settings[name] for name in ("holdout", "starts", "steps")}
        fit = tl.fit(scenario, train, bounds, start=start, test=held, seed=job.seed, progress=report, **chosen)
    fit.save(job.out / "fit.h5", overwrite=job.overwrite)
    job.warnings += fit.warnings
    figures = {
        "values": fit.values,
        "units": {each.name: each.unit for each in fit.space.unknowns},
        "standard_errors": fit.standard_errors,
        "sse_initial": fit.sse_initial,
        "sse_fitted": fit.sse,
        "rms": fit.rms,
        "test_rms": fit.test_rms,
    }
    if not settings["iterations"]:
        fit.report(job.out / "report.html", overwrite=job.overwrite)
        return figures
    posterior = _sample(fit, settings, job)
    if settings["another_run"]:
        posterior = posterior.another_run()
        posterior.save(job.out / "posterior.h5", overwrite=True)
    limits = posterior.predict(seed=job.seed)
    posterior.report(job.out / "report.html", limits, overwrite=job.overwrite)
    return figures | {
        "interval_95": {name: list(posterior.interval(name)) for name in posterior.chains},
        "iterations": posterior.iterations,
        "max_rhat": max(posterior.rhat.values()),
        "min_ess": min(posterior.ess.values()),
        "converged": posterior.converged,
        "observation_coverage": {f"{each.experiment}: {each.output}": each.coverage for each in limits},
    }


def _sample(fit: Fit, settings: Mapping[str, Any], job: Job) -> Posterior:
    out = job.out / "posterior.h5"
    iterations, chains = (None if settings[name] == _AUTOMATIC else settings[name] for name in ("iterations", "chains"))
    try:
        with (
            job.progress("Sampling", iterations) as report,
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            posterior = tl.sample_posterior(
                fit,
                iterations,
                free=settings["sample"].replace(",", " ").split() or None,
                errors=settings["errors"],
                chains=chains,
                seed=job.seed,
                out=out,
                overwrite=job.overwrite,
                resume=settings["resume"] or None,
                progress=report,
            )
    except tl.Interrupted:
        note(f"The samples so far are kept. To go on, repeat the command with a new --out and --option resume={out}")
        raise
    job.warnings += posterior.warnings
    return posterior

"""`twinloop sweep`: a robustness study from the command line."""

import contextlib
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinloop.cli import options
from twinloop.cli.printing import json_text, note, print_figures
from twinloop.cli.sources import open_source
from twinloop.errors import FileError, ModelError, listing, suggest
from twinloop.extras import require
from twinloop.results.files import check_free, write_text

if TYPE_CHECKING:
    from twinloop.scenario import Scenario
    from twinloop.studies.sweeps import Sensitivity, Study

_DEFAULT_MEMBERS = 1000
_TRACE_ROWS = 500
_CALL = re.compile(r"(\w+)\s*\((.*)\)")
_LIMIT = re.compile(r"\s*([^<>=\s]+)\s*(<=|>=)\s*(\S.*)")
_FORMS = "+-20%, +-5K, 80..120, a list such as [1,2,3], or a SciPy distribution such as norm(100,5)"


def _repeatable(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.")


def command(
    name: options.Name,
    vary: Annotated[list[str] | None, _repeatable("--vary", "PATH=HOW", f"What is uncertain: {_FORMS}.")] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draws with paths as columns, or a posterior.")
    ] = None,
    as_grid: Annotated[bool, typer.Option("--grid", help="Run every combination of the lists.")] = False,
    members: Annotated[int | None, typer.Option(metavar="N", help="How many to draw. Default: 1000.")] = None,
    sampling: Annotated[str, typer.Option(metavar="HOW", help="latin, sobol or random.")] = "latin",
    score: Annotated[list[str] | None, _repeatable("--score", "NAME=RMS(PORT,REFERENCE)", "Add a score block.")] = None,
    spec: Annotated[list[str] | None, _repeatable("--spec", "SCORE<=LIMIT", "A limit, with <= or >=.")] = None,
    log: Annotated[list[str] | None, _repeatable("--log", "PATH", "Keep a signal, for its envelope.")] = None,
    log_period: Annotated[str | None, typer.Option(metavar="TIME", help="Default: 500 rows in all.")] = None,
    sensitivity: Annotated[str | None, typer.Option(metavar="METHOD", help="Add sobol or morris indices.")] = None,
    settings: options.Settings = None,
    until: options.Until = None,
    start: options.Start = None,
    step: Annotated[str | None, typer.Option(metavar="TIME", help="Use RK4, which can run in lanes.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Run on an NVIDIA GPU.")] = False,
    out: options.Out = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the same study in --out.")] = False,
    rerun: Annotated[int | None, typer.Option(metavar="MEMBER", help="Also run one member with full logs.")] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a scenario over everything uncertain, and write the study and an HTML report to a folder."""
    from twinloop.scenarios.job import progress_bar
    from twinloop.solvers import RK4
    from twinloop.studies import sweeps

    source = open_source(name)
    if (seconds := options.parse_until(until) or source.until) is None:
        raise ModelError("A sweep needs its duration. Give --until, or set UNTIL in the file.")
    if resume and not (out and (out.expanduser() / "study.h5").is_file()):
        raise FileError("--resume continues the study.h5 in the folder that --out names, and there is none.")
    with contextlib.redirect_stdout(sys.stderr):
        scenario, initial = with_scores(source.build(), score, options.parse_settings(settings))
    sources, count = _sources(vary, table, as_grid, members)
    common: dict[str, Any] = {"vary": sources, "solver": RK4(step) if step else None, "initial": initial, "seed": seed}
    common |= {
        "workers": workers,
        "device": "gpu" if gpu else "cpu",
        "start": options.parse_time(start, "--start", 0.0),
    }
    with options.output_folder(out, f"{source.name}-sweep") as folder, contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        _check_requests(folder, count, rerun, sensitivity, sources, overwrite=overwrite, resume=resume)
        if scheduler:
            common["client"] = stack.enter_context(_connect(scheduler))
        try:
            with progress_bar("Sweeping", count) as progress:
                study = sweeps.sweep(
                    scenario,
                    seconds,
                    members=count,
                    sampling=sampling,
                    spec=_limits(spec),
                    log=log or (),
                    log_period=(log_period or (seconds - common["start"]) / _TRACE_ROWS) if log else None,
                    out=folder / "study.h5",
                    resume=resume,
                    overwrite=overwrite and not resume,
                    progress=progress,
                    **common,
                )
        except KeyboardInterrupt:
            if (folder / "study.h5").exists():
                note(f"To continue, repeat the command with --resume --out {folder}")
            raise
        indices = _sensitivity(sensitivity, scenario, seconds, count, common) if sensitivity else None
        shown = list(dict.fromkeys([*study.spec, *(f"{each}.y" for each in options.parse_pairs(score, "", ""))]))
        replace = overwrite or resume
        title = f"Robustness of {source.name}"
        study.report(folder / "report.html", overwrite=replace, title=title, scores=shown, sensitivity=indices)
        figures = _figures(study, shown)
        write_text(folder / "figures.json", json_text(figures) + "\n", overwrite=replace)
        if rerun is not None:
            study.rerun(rerun, out=folder / f"member-{rerun}.h5", overwrite=overwrite)
    print_figures(figures, as_json)
    if not as_json:
        note(f"The study and its report are in {folder}")


def _check_requests(
    folder: Path,
    count: int,
    rerun: int | None,
    method: str | None,
    sources: list[Any],
    *,
    overwrite: bool,
    resume: bool,
) -> None:
    """Refuse now what would otherwise be refused only after the study."""
    if (folder / "study.h5").exists() and not (overwrite or resume):
        raise FileError(f"{folder} already holds a study. Continue it with --resume, or replace it with --overwrite.")
    for file in ("report.html", "figures.json"):
        check_free(folder / file, overwrite=overwrite or resume)
    if rerun is not None:
        if not 0 <= rerun < count:
            raise ModelError(f"There is no member {rerun}. They are numbered 0 to {count - 1}.")
        check_free(folder / f"member-{rerun}.h5", overwrite=overwrite)
    if method not in (None, "sobol", "morris"):
        raise ModelError(f"--sensitivity cannot be {method!r}. {suggest(method, ['sobol', 'morris'])}")
    if method and (len(sources) > 1 or not sources[0]):
        raise ModelError("--sensitivity chooses its own points, so every --vary must be a range or a distribution.")


def _sources(texts: list[str] | None, table: Path | None, as_grid: bool, members: int | None) -> tuple[list[Any], int]:
    """What `vary=` takes, with the distributions first, and the number of members."""
    from twinloop.studies.sweeps import grid

    parsed = {
        path: _parse_how(path, how) for path, how in options.parse_pairs(texts, "--vary", "plant.mass=+-20%").items()
    }
    lists = {path: each for path, each in parsed.items() if isinstance(each, list)}
    sources: list[Any] = [{path: each for path, each in parsed.items() if path not in lists}]
    if as_grid:
        size = math.prod(map(len, lists.values()))
        if not lists or (size and (members or size) % size):
            raise ModelError(f"--grid needs lists in --vary, and --members a multiple of their {size} combinations.")
        lists = grid(lists, repeats=members // size if members and size else 1)
    sources += [lists] if lists else []
    sources += [_read_table(table)] if table else []
    lengths = [len(column) for each in sources[1:] if isinstance(each, dict) for column in each.values()]
    return sources, members if members is not None else next(iter(lengths), _DEFAULT_MEMBERS)


def _parse_how(path: str, text: str) -> Any:
    from twinloop.studies.sweeps import PlusMinus

    if text.startswith(("±", "+-", "+/-")):
        return PlusMinus(re.sub(r"^(±|\+-|\+/-)", "", text))
    if text.startswith("[") and text.endswith("]"):
        with contextlib.suppress(ModelError):  # Quantities are no literals, and are read one by one.
            return list(options.parse_value(text))
        return [options.parse_value(each.strip()) for each in text[1:-1].split(",")]
    from scipy import stats

    with contextlib.suppress(ValueError, TypeError):
        if call := _CALL.fullmatch(text):
            family = getattr(stats, call[1], None)
            if isinstance(family, stats.rv_continuous | stats.rv_discrete):
                distribution = family(*map(float, call[2].split(",")))
                if math.isfinite(distribution.median()):
                    return distribution
        low, high = map(float, text.split(".."))
        if low < high:
            return stats.uniform(low, high - low)
    raise ModelError(f"Cannot read --vary {path}={text}. Give {_FORMS}. A range or distribution takes plain numbers.")


def _read_table(path: Path) -> Any:
    import h5py
    import numpy as np

    import twinloop as tl

    if h5py.is_hdf5(path):
        if not hasattr(posterior := tl.load(path), "draw"):
            raise FileError(f"{path} holds no posterior. Give one, or a table with a column for each path.")
        return posterior
    data, columns = tl.read(path), {}
    paths = [name for name in data.names if "." in name]
    if not paths:
        raise FileError(f"{path} has no column that is named by a path, such as plant.mass. Add a header.")
    if others := [name for name in data.names if name not in paths]:
        note(f"Ignoring the columns of {path} that are not named by a path: {listing(others)}.")
    for name in paths:
        values, unit = data.values(name), data.unit(name)
        if np.isnan(values).any():
            raise FileError(f"{path} has no number for {name} in draw {np.isnan(values).argmax() + 1}. Fill it in.")
        columns[name] = [f"{each!r} {unit}" for each in values.tolist()] if unit else values
    return columns


def with_scores(
    scenario: "Scenario", texts: list[str] | None, settings: dict[str, Any]
) -> tuple["Scenario", dict[str, Any]]:
    """The scenario with its scores and `--set`, which may also name those scores, and its initial states."""
    from twinloop import blocks
    from twinloop.blocks.general.scores import Score
    from twinloop.fields import Kind
    from twinloop.scenarios.job import apply_settings

    kinds = {name: each for name, each in vars(blocks).items() if isinstance(each, type) and issubclass(each, Score)}
    periods = {path: value for path, value in settings.items() if path.removesuffix(".period") in scenario.blocks}
    scenario = scenario.with_params(periods)
    for name, text in options.parse_pairs(texts, "--score", "'error=RMS(arm.angle,reference)'").items():
        call = _CALL.fullmatch(text)
        if not call or call[2].count(",") > 1:
            raise ModelError(f"Cannot read --score {name}={text}. Write it like 'error=RMS(arm.angle,reference)'.")
        if call[1] not in kinds:
            raise ModelError(f"There is no score {call[1]!r}. {suggest(call[1], kinds)}")
        timing = {}
        if kinds[call[1]] is blocks.Chatter:  # It takes the period of the block that it watches.
            watched = scenario.ports(call[2].split(",")[0].strip(), Kind.OUTPUT)[0].rpartition(".")[0]
            if not scenario[watched].sampled:
                raise ModelError(f"Chatter compares one sample with the last, and {watched} has no period.")
            timing["period"] = scenario[watched].period
        scenario.add(**{name: kinds[call[1]](**timing)})
        for port, target in zip(call[2].split(","), ("u", "reference"), strict=False):
            scenario.connect(port.strip(), f"{name}.{target}")
    return apply_settings(scenario, settings)


def _limits(texts: list[str] | None) -> dict[str, list[Any]]:
    limits: dict[str, list[Any]] = {}
    for text in texts or ():
        if not (match := _LIMIT.fullmatch(text)):
            raise ModelError(f"Cannot read --spec {text!r}. Write it in quotes, like --spec 'error<=0.5deg'.")
        pair, side = limits.setdefault(match[1], [None, None]), match[2] == "<="
        if pair[side] is not None:
            raise ModelError(f"--spec limits {match[1]} twice with {match[2]}. Keep one.")
        pair[side] = match[3]
    return limits


def _connect(address: str) -> Any:
    try:
        return require("distributed", "cluster").Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error


def _sensitivity(method: str, scenario: "Scenario", until: float, count: int, common: dict[str, Any]) -> "Sensitivity":
    """Sobol's base sample is about as large as the study; Morris's whole design is."""
    from twinloop.scenarios.job import progress_bar
    from twinloop.studies import sweeps

    factors = len(common["vary"][0])
    samples, trajectories = 2 ** round(math.log2(max(count, 8))), max(count // (factors + 1), 4)
    total = samples * (factors + 2) if method == "sobol" else trajectories * (factors + 1)
    with progress_bar("Sensitivity", total) as progress:
        if method == "sobol":
            return sweeps.sobol(scenario, until, samples=samples, progress=progress, **common)
        return sweeps.morris(scenario, until, trajectories=trajectories, progress=progress, **common)


def _figures(study: "Study", shown: list[str]) -> dict[str, Any]:
    import numpy as np

    from twinloop.studies.sweeps.report import varying_scores

    figures: dict[str, Any] = {"members": study.members, "failed_to_run": len(study.failures)}
    if study.spec:
        rate = study.pass_rate()
        figures |= {"pass_rate": rate.rate, "pass_rate_interval": [rate.low, rate.high]}
    if study.failures:
        figures["first_failure"] = "member {}: {}".format(*next(iter(study.failures.items())))
    figures["scores"] = {}
    for path in (shown or varying_scores(study)) if len(study.failures) < study.members else ():
        spread = np.percentile(study.scores[path][~study.failed], (0, 50, 100), axis=0)
        figures["scores"][path] = dict(zip(("min", "median", "max"), spread, strict=True)) | {"unit": study.units[path]}
    return figures | {"seconds": study.wall_time}

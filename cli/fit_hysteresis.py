"""`twinloop fit --model hysteresis`: compare the models on a file's records and keep them all."""

from typing import Any

from twinloop.cli import fit_request
from twinloop.cli.options import parse_value
from twinloop.errors import ModelError, listing
from twinloop.results.block_files import save_block
from twinloop.results.files import check_free
from twinloop.studies.hysteresis import MODELS, Record, compare_hysteresis
from twinloop.studies.hysteresis.fitting import check_options

_QUICK_MODELS = ("preisach", "prandtl-ishlinskii", "bouc-wen")


def _record(found: fit_request.Record, initial: Any) -> Record:
    """The first input has the hysteresis. Any others are further inputs, with the ports u2, u3 and so on."""
    if len(found.outputs) != 1:
        raise ModelError(f"A hysteresis model has one output, not [{listing(found.outputs)}]. Fit each on its own.")
    (y,), (u, *others) = found.outputs.values(), found.inputs.values()
    names = [f"u{number}" for number in range(2, len(others) + 2)]
    record = Record(u, y, extras=dict(zip(names, others, strict=True)), initial=initial, name=found.name)
    if not found.timed:
        record.period = None
    return record


def fit_file(request: fit_request.FitRequest) -> dict[str, Any]:
    """Rank the models, and write each as a block, the best as model.h5, with plots and a report.

    The options are `models` (names joined by commas), `initial`, `dynamics`, and those of the models themselves.
    """
    job, typed = request.job, dict(request.options)
    listed = [name.strip() for name in typed.pop("models", "").split(",") if name.strip()]
    dynamics = typed.pop("dynamics", "auto")
    options = {name: parse_value(text) for name, text in typed.items()}
    initial = options.pop("initial", None)
    models = listed or (_QUICK_MODELS if job.quick else MODELS)
    check_options(models, options)
    train, test = ([_record(each, initial) for each in records] for records in (request.train, request.test))
    check_free(job.out / "model.h5", overwrite=job.overwrite)
    with job.progress("Fitting hysteresis models", 1.0) as progress:
        comparison = compare_hysteresis(
            train, test or None, models, dynamics=dynamics, progress=progress, **({"seed": job.seed} | options)
        )
    save_block(comparison.best, job.out / "model.h5", overwrite=job.overwrite)
    for name, score in comparison.scores.items():
        save_block(score.block, job.out / f"{name}.h5", overwrite=job.overwrite)
    for name, figure in comparison.figures.items():
        job.save_plot(figure, name)
    comparison.report().save(job.out / "report.html", overwrite=job.overwrite)
    job.warnings += comparison.notes()
    return {
        "best": next(iter(comparison.scores)),
        "unit": train[0].units["y"],
        "test_samples": sum(map(len, comparison.test)),
        "rmse": {name: score.rmse for name, score in comparison.scores.items()},
        "max_error": {name: score.max_error for name, score in comparison.scores.items()},
    }

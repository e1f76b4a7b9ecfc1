"""`Posterior`: samples of a calibration's unknowns, and its file."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from twinloop.results.files import PathLike
from twinloop.studies.calibration.density import NoiseModel
from twinloop.studies.calibration.dram import Chains
from twinloop.studies.calibration.limits import Limits
from twinloop.studies.calibration.reports import posterior_html, posterior_report, posterior_text
from twinloop.studies.calibration.samples import Samples
from twinloop.studies.calibration.screening import Screen
from twinloop.studies.calibration.space import Space, Unknown
from twinloop.studies.calibration.surrogates import Surrogate
from twinloop.studies.calibration.variation import Variation, variation_of
from twinloop.studies.optimise.threads import one_blas_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from twinloop.results.figures import Size


class Posterior(Samples):
    """Samples in the fields' own units, without the first quarter of each chain. `print(posterior)` sums them up."""

    @one_blas_thread()
    def another_run(self, varying: Collection[str] | None = None) -> "Posterior":
        """The posterior for another day on this rig: each draw also moves as the fitted runs differ from each other.

        `varying` names the values that may differ between runs; by default, all that were sampled.
        """
        varying = [varying] if isinstance(varying, str) else varying
        samples = dataclasses.replace(self, variation=None)._kept
        return dataclasses.replace(self, variation=variation_of(self.fit, self.space, samples, varying))

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the chains to an HDF5 file, to load or to resume."""
        from twinloop.results.hdf5 import create_file, write_value

        with create_file(path, "posterior", overwrite=overwrite) as file:
            write_value(file, "space", [vars(each) for each in self.space.unknowns])
            write_value(file, "state", vars(self.state))
            write_value(file, "noise_models", self.noise_models)
            write_value(file, "notes", list(self.notes))
            write_value(file, "variation", self.variation)
            samples = file.create_dataset("samples", data=np.stack(list(self.chains.values()), axis=-1))
            samples.attrs["axes"] = "chain, step, name"
            write_value(file, "names", self.units)
        return Path(path)

    def plot(self, *, size: "Size" = None) -> "Figure":
        """Each chain, beside its kernel density."""
        from twinloop.studies.calibration.plots import plot_chains

        return plot_chains(self, size)

    def report(self, path: PathLike, limits: Sequence[Limits] | None = None, *, overwrite: bool = False) -> Path:
        """Write an HTML page of the fit, the chains and the `limits`, which by default are those of `predict()`."""
        if limits is None:
            limits = self.predict() if self.fit else []
        return posterior_report(self, limits).save(path, overwrite=overwrite)

    def __repr__(self) -> str:
        return posterior_text(self)

    def _repr_html_(self) -> str:
        return posterior_html(self)


def load_posterior(path: PathLike) -> Posterior:
    """A saved posterior. It feeds sweeps as it is, and resumes with the fit that it came from."""
    from twinloop.results.hdf5 import read_file, read_value

    with read_file(path, "posterior") as file:
        space = Space([Unknown(**each) for each in read_value(file, "space")])
        noise = [NoiseModel(*each) for each in read_value(file, "noise_models")]
        state = Chains(**read_value(file, "state"))
        state.screen = Screen(Surrogate(*state.screen[0]), *state.screen[1:]) if state.screen else None
        notes, variation = (read_value(file, name) if name in file else None for name in ("notes", "variation"))
        return Posterior(space, state, noise, None, notes or (), Variation(*variation) if variation else None)

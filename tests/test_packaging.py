import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_every_folder_of_modules_is_in_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join((package, *module.parent.relative_to(ROOT / folder).parts))
        for package, folder in settings["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])


def test_importing_the_package_and_its_blocks_loads_nothing_heavy():
    code = "import sys, twinloop, twinloop.blocks; twinloop.simulate; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numba", "pint", "h5py", "scipy", "matplotlib", "pandas", "simpy", "control"}


def test_the_block_reference_is_current():
    command = [sys.executable, "-X", "utf8", "-c", "from twinloop.cli.main import main; main()", "blocks", "--markdown"]
    made = subprocess.check_output(command, encoding="utf-8")
    assert made == (ROOT / "docs/reference.md").read_text(encoding="utf-8"), "run: twinloop blocks --markdown"

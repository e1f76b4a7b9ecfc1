import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import twinloop as tl
from twinloop import scenarios
from twinloop.blocks import Gain
from twinloop.cli.main import app
from twinloop.cli.options import parse_settings, parse_value

MODEL = """
import twinloop as tl
from twinloop.blocks import Lag, Noise

print("loading")
UNTIL = 2.0
rig = tl.Scenario(source=Noise(mean=1.0, std=0.0, unit="rad", period=0.01), lag=Lag()).connect("source", "lag")

if __name__ == "__main__":
    raise SystemExit("not for the command")
"""
COMMAND = [sys.executable, "-c", "from twinloop.cli.main import main; main()"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)


def twinloop(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def refusal(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("Error: ") in (1, 2)
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_users_file_runs_and_its_log_can_be_shown_plotted_and_exported():
    changes = ["--set", "lag.time_constant=500 ms", "--set", "lag.x=3"]
    figures = json.loads(twinloop("run", "model.py", "--json", "--until", "1", "--out", "new/out", *changes))
    assert figures["final"]["lag.y"] == pytest.approx(1 + 2 * np.exp(-2), rel=1e-6)
    assert sorted(path.name for path in Path("new/out").iterdir()) == ["figures.json", "run.h5", "run.png"]
    assert json.loads(Path("new/out/figures.json").read_text()) == figures

    shown = json.loads(twinloop("show", "new/out", "--json", "--params"))
    assert (shown["status"], shown["params"]["lag.time_constant"]) == ("complete", 0.5)
    assert shown["signals"]["source.y"] == {"unit": "rad", "rows": 101, "min": 1, "max": 1, "last": 1}
    assert "source.y rad 101 1 1 1" in " ".join(twinloop("show", "new/out/run.h5").split())
    assert twinloop("plot", "new/out", "source,lag", "--unit", "rad=deg", "--to", "0.5") == "new/out/run-2.png\n"
    assert Path(twinloop("export", "new/out", "lag").strip()).read_text().startswith("time [s],lag.y [rad]\n0.0,3.0\n")

    assert "--overwrite" in refusal("run", "model.py", "--out", "new/out")
    assert tl.load("new/out/run.h5").duration == 1.0
    twinloop("run", "model.py", "--out", "new/out", "--overwrite")
    assert tl.load("new/out/run.h5").duration == 2.0


def test_each_run_gets_a_folder_and_its_seed():
    Path("job.py").write_text(MODEL + "def run(job):\n    return {'y': job.simulate(rig, 1.0).final['lag.y']}")
    noisy = ["run", "job.py", "--set", "source.std=1", "--seed"]
    first, same, other = (twinloop(*noisy, seed) for seed in "112")
    assert first == same != other
    assert len(list(Path("runs").glob("job-*/run.h5"))) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "sma-bendng"], "Did you mean 'sma-bending'"),
        (["run", "absent.py"], "no file absent.py"),
        (["run", "model.py:rigg"], "Did you mean 'rig'"),
        (["run", "model.py", "--set", "lagg.x=1"], "Did you mean 'lag'"),
        (["run", "model.py", "--set", "lag.time_constnt=1"], "Did you mean 'time_constant'"),
        (["run", "model.py", "--set", "lag.time_constant=-1"], "must be above 0"),
        (["run", "model.py", "--set", "lag.time_constant=1,5"], "not a number"),
        (["run", "model.py", "--set", "lag.time_constant=1 V"], "measure different things"),
        (["run", "model.py", "--set", "lag.x"], "Write it like"),
        (["run", "model.py", "--set", "lag.x=1", "--set", "lag.x=2"], "twice"),
        (["run", "model.py", "--until", "-1"], "above 0"),
        (["run", "model.py", "--until", "nan"], "Give a time"),
        (["run", "model.py", "--out", "model.py"], "takes a folder"),
        (["run", "model.py", "--virtual"], "--rig"),
        (["show", "model.py"], "holds no signals"),
        (["plot", "sma-bending"], "that `twinloop run` wrote"),
        (["run", "model.py", "--out", "log.h5"], "takes a folder"),
        (["run", "model"], "write model.py"),
        (["run", "model.py", "--lockstep"], "--rig"),
        (["run", "model.py", "--set", "lag.x=[1 2]"], "with commas"),
        (["show", "."], "no HDF5 files"),
        (["diagram", "model.py", "--out", "model.py", "--overwrite"], ".svg"),
        (["blocks", "lagg"], "Did you mean 'Lag'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message):
    assert message in refusal(*arguments)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rig.connect('lagg', 'source')", "broken.py, line 12: The scenario has no block 'lagg'"),
        ("1 / 0", "broken.py, line 12: ZeroDivisionError"),
        ("def oops(:", "broken.py, line 12"),
        ("raise SystemExit(0)", "broken.py, line 12: The file exits"),
        ("UNTIL = 0", "UNTIL in broken.py is 0"),
        ("def build(gain): ...", "Cannot call build()"),
        ("other = rig.copy()", "several scenarios: rig, other"),
    ],
)
def test_an_error_in_a_users_file_names_its_line(line, message):
    Path("broken.py").write_text(f"{MODEL}\n{line}\n")
    assert message in refusal("run", "broken.py")


def test_what_a_scenario_does_not_honour_is_refused():
    Path("idle.py").write_text("def run(job):\n    return {'nothing': float('nan')}")
    assert json.loads(twinloop("run", "idle.py", "--json")) == {"nothing": None}
    for option in (["--until", "1"], ["--set", "a.b=1"], ["--live"]):
        assert option[0] in refusal("run", "idle.py", *option)
    Path("job.py").write_text(MODEL + "def run(job):\n    job.simulate(rig, 1.0)")
    assert "Did you mean 'lag'" in refusal("run", "job.py", "--set", "lagg.x=1", "--out", "early")
    assert not Path("early").exists()


def test_a_duration_that_nobody_chose_is_a_warning():
    Path("endless.py").write_text(MODEL.replace("UNTIL = 2.0", ""))
    assert "Warning: It ran for 10 s" in CliRunner().invoke(app, ["run", "endless.py", "--json"]).stderr


def test_a_failed_run_does_not_leave_an_earlier_runs_figures():
    Path("job.py").write_text(MODEL + "def run(job):\n    job.simulate(rig, 1.0)\n    return {'y': 1 / job.seed}")
    twinloop("run", "job.py", "--out", "out", "--seed", "1")
    refusal("run", "job.py", "--out", "out")
    assert Path("out/figures.json").exists()
    assert "kept in out" in refusal("run", "job.py", "--out", "out", "--overwrite")
    assert not Path("out/figures.json").exists()


def test_the_readers_advice_can_be_followed():
    Path("two.csv").write_text("x,y\n1,2\n3,4\n\nx,y\n5,6\n7,8\n")
    assert "Choose one with --table." in CliRunner().invoke(app, ["show", "two.csv"]).output
    options = "two.csv", "--table", "1", "--rate", "2", "--unit", "y=mm"
    shown = json.loads(twinloop("show", *options, "--json"))
    assert list(shown["columns"][1].values()) == [1, "y", "mm", 2, 6, 8, 0, 0.5]
    assert twinloop("plot", *options) == "two.png\n"
    assert Path(twinloop("export", *options).strip()).read_text().endswith("y [mm]\n0.0,5.0,6.0\n0.5,7.0,8.0\n")


def test_a_measured_file_can_be_shown_plotted_and_exported():
    Path("rig.csv").write_text("Time (ms),Load (N),Note\n0,1.5,ok\n500,-2,ok\n")
    shown = json.loads(twinloop("show", "rig.csv", "--json"))
    assert list(shown["columns"][1].values()) == [1, "Load", "N", 2, -2, 1.5, 0, 0.5]
    assert "column 'Note' holds 'ok'" in shown["warnings"][0]
    assert twinloop("plot", "rig.csv", "Load") == "rig.png\n"
    assert twinloop("export", "rig.csv", "--overwrite") == "rig-2.csv\n"
    assert Path("rig-2.csv").read_text() == "time [s],Load [N]\n0.0,1.5\n0.5,-2.0\n"


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["model.py"], "twinloop run model.py"), (["run", "model.py", "10"], "--until 10")]
)
def test_a_misplaced_word_gets_a_hint(arguments, hint):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2 and hint in result.stderr


def test_a_file_that_the_users_code_leaves_open_is_flushed():
    Path("job.py").write_text("log = open('log.txt', 'w')\ndef run(job):\n    log.write('kept')")
    subprocess.run([*COMMAND, "run", "job.py"], check=True, capture_output=True)
    assert Path("log.txt").read_text() == "kept"


def test_a_pipe_gets_utf8_whatever_the_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    Path("rig.csv").write_text("t,θ (µm)\n0,1\n1,2\n", encoding="utf-8")
    assert "θ" in subprocess.check_output([*COMMAND, "show", "rig.csv"], env=environment).decode()


@settings(max_examples=200)
@given(st.text("[](),'\"\\=.-+ej019 #{}:*é", max_size=12))
def test_any_setting_is_read_or_refused(text):
    with suppress(tl.ModelError):
        value = parse_settings([f"a.b={text}"])["a.b"]
        assert value == text.strip() or not isinstance(value, str) or text.strip()[0] in "('\""
        assert isinstance(Gain(gain=value).gain, float | np.ndarray)


def test_values_are_read_without_running_them():
    texts = ["3", "1e-3", "True", "[1, 2.5]", "1,5", "1/60", "previous", "(print(1))"]
    assert list(map(parse_value, texts)) == [3, 1e-3, True, [1, 2.5], "1,5", "1/60", "previous", "(print(1))"]


def test_every_listed_scenario_has_a_description_and_can_be_found():
    listed = json.loads(twinloop("list", "--json"))
    assert "sma-bending" in listed
    assert all(text and callable(scenarios.find(name).run) for name, text in listed.items())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_the_diagram():
    assert twinloop("diagram", "model.py").startswith("<svg")


def test_the_block_reference():
    assert "time_constant parameter s 1 > 0" in " ".join(twinloop("blocks", "lag").split())
    names, page = [line.split()[0] for line in twinloop("blocks").splitlines()], twinloop("blocks", "--markdown")
    assert "PID" in names
    assert all(f"\n### {name}\n" in page for name in names)


def test_help_and_list_import_nothing_heavy():
    code = "import sys; from twinloop.cli.main import app; app(['list'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "h5py", "matplotlib", "pint", "pandas"} & set(loaded)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty and SIGINT")
def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_rows():
    terminal, line = os.openpty()
    command = [*COMMAND, "run", "model.py", "--until", "1e6", "--out", "out", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=line, env=os.environ | {"TERM": "xterm"}) as child:
        shown = b""
        while b"Simulating" not in shown:
            shown += os.read(terminal, 4096)
        while child.poll() is None and sum(path.stat().st_size for path in Path("out").glob("run.h5")) < 500_000:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        while b"Interrupted" not in shown and b"Error" not in shown:
            shown += os.read(terminal, 4096)
        assert (child.wait(), child.stdout.read()) == (130, b"")
    os.close(terminal)
    os.close(line)
    run = tl.load("out/run.h5")
    assert b"kept in out" in shown
    assert run.status == "interrupted"
    assert run["lag.y"].time[-1] == pytest.approx(run.duration, abs=0.011)


def test_a_run_a_sweep_and_a_view_can_start_later():
    span, reached = ("--start", "500 ms", "--until", "1.5"), pytest.approx(1 - np.exp(-1), rel=1e-5)
    assert json.loads(twinloop("run", "model.py", "--json", "--out", "late", *span))["final"]["lag.y"] == reached
    assert "lasts from 0.5 to 1.5 s" in refusal("plot", "late", "--to", "0.4")
    twinloop("sweep", "model.py", "--vary", "lag.time_constant=[1]", "--log", "lag.y", "--out", "study", *span)
    assert tl.load("study/study.h5").final["lag.y"][0] == reached
    twinloop("view", "model.py", "--out", "view.html", *span)
    assert '"extent": [0.5, 1.5]' in Path("view.html").read_text("utf-8")
    assert "Leave out --start" in refusal("run", "sma-bending", *span)


def test_show_names_the_sheets_and_warns_only_of_what_can_be_mended(shared):
    notes = CliRunner().invoke(app, ["show", str(shared / "data/sma-workloop/Period_21.xlsx")]).stderr
    assert "--sheet chooses another" in notes and "'Summary'" in notes and "Warning" not in notes
    Path("untimed.csv").write_text("x,y\n1,2\n3,4\n")
    notes = CliRunner().invoke(app, ["show", "untimed.csv"]).stderr
    assert notes.count("Warning") == 1 and "--rate" in notes and "Cannot read" not in notes

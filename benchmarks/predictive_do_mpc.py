"""Run by predictive.py: reads its problem as JSON, and prints do-mpc's time for a step and its commands."""

import json
import sys
import time
import warnings

import numpy as np

warnings.simplefilter("ignore")

import do_mpc

given = json.load(sys.stdin)
A, B, stage, terminal, rests = (np.array(given[name]) for name in ("A", "B", "stage", "terminal", "rests"))
model = do_mpc.model.Model("discrete")
error, u = model.set_variable("_x", "error", (len(A), 1)), model.set_variable("_u", "u")
model.set_rhs("error", A @ error + B @ u)
model.setup()
mpc = do_mpc.controller.MPC(model)
mpc.settings.n_horizon, mpc.settings.t_step = given["horizon"], 1.0
mpc.settings.supress_ipopt_output()
mpc.set_objective(lterm=error.T @ stage @ error + given["effort"] * u**2, mterm=error.T @ terminal @ error)
mpc.set_rterm(u=0.0)
mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -given["limit"], given["limit"]
mpc.setup()
mpc.set_initial_guess()

x, commands, times = np.zeros(len(A)), [], []
for rest in rests:
    began = time.process_time()
    commands.append(mpc.make_step((x - rest)[:, None]).item())
    x = A @ x + B.ravel() * commands[-1]
    times.append(time.process_time() - began)
print(json.dumps([np.median(times), commands]))

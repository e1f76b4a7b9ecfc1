"""The forces that a Delta robot can exert across the planes z = 450 and 650 mm.

Change the dimensions with settings such as robot.rod_length.
"""

from typing import Any

import numpy as np

import twinloop as tl
from twinloop.blocks import DeltaGeometry
from twinloop.results.files import staged
from twinloop.scenarios.job import Job
from twinloop.studies import robots

DEPTHS_MM = (450, 650)


def run(job: Job) -> dict[str, Any]:
    """Draw the ellipses, the ellipsoids and the workspace, and list the ellipses in a CSV file."""
    geometry = tl.Scenario(robot=DeltaGeometry()).with_params(job.params)["robot"]
    assert isinstance(geometry, DeltaGeometry)
    job.check_honoured()
    maps = {depth: robots.force_map((0, 0, depth / 1000), geometry=geometry) for depth in DEPTHS_MM}
    coarse = [robots.force_map(each.origin, geometry=geometry, spacing=0.1) for each in maps.values()]
    job.save_plot(robots.plot_ellipses(*maps.values()), "ellipses")
    job.save_plot(robots.plot_ellipsoids(*coarse), "ellipsoids")
    job.save_plot(robots.plot_workspace(geometry), "workspace")
    rows = [
        np.column_stack([each.points, each.semi_axes, np.degrees(each.angles), each.areas]) for each in maps.values()
    ]
    with staged(job.out / "ellipses.csv", overwrite=job.overwrite) as scratch:
        header = "x [m],y [m],z [m],major [N],minor [N],angle [deg],area [N**2]"
        np.savetxt(scratch, np.vstack(rows), "%.9g", ",", header=header, comments="")
    return {
        f"z_{depth}_mm": {
            "points": len(each.points),
            "singular_points": len(each.singular),
            "least_area_N2": float(each.areas.min()),
            "largest_area_N2": float(each.areas.max()),
        }
        for depth, each in maps.items()
    }

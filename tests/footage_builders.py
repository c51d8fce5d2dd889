"""Cameras, footage, and the real cloth's job."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from builders import ROOT, sphere

CLOTH = ROOT.parent / "shared/data/cloth_video"
needs_cloth = pytest.mark.skipif(not CLOTH.is_dir(), reason="the measured data are absent")


def camera(position, look_at, size=(160, 120), focal=200, **keys):
    place = {"position": list(position), "look_at": list(look_at)}
    return {"type": "camera", "size": list(size), "focal": focal} | place | keys


def save_pictures(folder, pictures, scale=255, kind=np.uint8):
    folder.mkdir()
    for index, each in enumerate(pictures):
        Image.fromarray(np.round(scale * each).astype(kind)).save(folder / f"{index}.png")
    return folder


def cloth_job(folder, objective):
    """The cloth hangs by its upper corners, in a draught that is fitted."""
    fine = trimesh.load(CLOTH / "template.obj", process=False).vertices.reshape(32, 32, 3)
    rows, index = np.linspace(0, 31, 16).round().astype(int), np.arange(256).reshape(16, 16)
    quads = np.dstack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]]).reshape(
        -1, 4
    )
    trimesh.Trimesh(fine[rows][:, rows].reshape(-1, 3), quads).export(folder / "cloth.obj")
    corners = fine[[0, -1], 0]
    times = np.linspace(0, 49 / 30, 8).tolist()
    everywhere = {"type": "box", "min": [-2, -2, 0], "max": [2, 2, 2]}
    cloth = {
        "type": "cloth",
        "shape": {"type": "mesh", "file": folder / "cloth.obj"},
        "material": {"area_density": 0.15, "stretch_stiffness": 300, "shear_stiffness": 60},
        "warp": [1, 0, 0],
        "self_collision": False,
        "pins": {
            f"clip{at}": {"region": sphere(each.tolist(), 0.03)} for at, each in enumerate(corners)
        },
        "loads": {
            "draught": {
                "region": everywhere,
                "force": {"type": "field", "points": [3, 3, 1], "times": times},
            }
        },
    }
    side = camera([0, 0, 0], [0, 0, 1], (360, 310), [485.76, 472.29], center=[330.82, 112.14])
    scene = {
        "duration": 49 / 30,
        "fps": 30,
        "gravity": [0, 9.81, 0],
        "air": {"drag": 4},
        "bodies": {"cloth": cloth},
        "sensors": {"side": side},
    }
    return {
        "scene": scene,
        "parameters": {
            "draught": {"path": "bodies.cloth.loads.draught.force.values", "bounds": [-1, 1]}
        },
        "objective": [{"sensor": "side", "fps": 30} | objective],
        "optimizer": {"method": "lbfgs", "iterations": 30},
        "refine": False,
    }


def chamfer_distances(run):
    """To each of the five clouds [cm²]: the sum of both mean squared distances."""
    found = []
    for file in sorted(CLOTH.glob("clouds/*.ply")):
        surface = trimesh.Trimesh(run.positions("cloth")[int(file.stem)], run.faces("cloth"))
        a, b = trimesh.load(file).vertices, trimesh.sample.sample_surface(surface, 8000, seed=0)[0]
        found.append(1e4 * sum(np.mean(KDTree(p).query(q)[0] ** 2) for p, q in ((a, b), (b, a))))
    return np.array(found)

"""Every kind of file that the project parses itself is damaged at random. It must then be read as
finite numbers, or be refused with a message."""

import json
import re

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import job
from robot_builders import ARM, robot, upright
from table_builders import FORMS, write_c3d
from taichi_sim.geometry.clouds import read_points
from taichi_sim.geometry.mesh_files import read_triangles
from taichi_sim.scene.tables.curves import Specimen, read_curve
from taichi_sim.scene.tables.table import DataTable
from thin_builders import cloth, line, rope, scene

pytestmark = pytest.mark.filterwarnings("ignore::taichi_sim.SceneWarning", "error::RuntimeWarning")
WORD = re.compile(rb"[\w.+-]+")
JUNK = [
    b"",
    b"0",
    b"-1",
    b"nan",
    b"inf",
    b"1e308",
    b"1e-320",
    b"9" * 25,
    b"0.5",
    b"x",
    b"1,5",
    b"7",
]
JUNK += [b"null", b"[]", b"{}", b'"', b"\xff", b"\0", b"-", b"\xc2\xb2", b"1_0"]

OBJ = """v 0 0 0\nv 0.1 0 0\nv 0.1 0.1 0\nv 0 0.1 0\nv 0.2 0.05 0.01
vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nvt 2 0.5\nf 1/1 2/2 3/3 4/4\nf 2/2 -1/5 3/3\n"""
PLY = """ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y
property float z\nproperty float s\nproperty float t\nelement face 1
property list uchar int vertex_indices\nend_header
0 0 0 0 0\n0.1 0 0 1 0\n0.1 0.1 0 1 1\n0 0.1 0 0 1\n4 0 1 2 3\n"""
MJCF = """<mujoco><worldbody><geom type="plane" size="1 1 0.1"/><body name="a" pos="0 0 0.5">
<joint name="j" axis="0 1 0" range="-60 60" damping="0.1"/><geom type="capsule" size="0.02 0.1"/>
<body name="b" pos="0 0 0.3"><joint name="k" type="slide"/><geom type="box" size="0.1 0.1 0.02"/>
</body></body></worldbody><equality><joint joint1="k" joint2="j" polycoef="0 0.1 0 0 0"/></equality>
<actuator><position joint="j" kp="10" forcerange="-5 5"/></actuator></mujoco>"""
CALIBRATION = """%YAML:1.0\n---\nimage_width: 64\nimage_height: 48\ncamera_matrix: !!opencv-matrix
  rows: 3\n  cols: 3\n  data: [50, 0, 32, 0, 50, 24, 0, 0, 1]
distortion_coefficients: [0.1, 0, 0, 0]
"""
CURVE = "Strain (%);Stress (kPa)\n" + "".join(f"{10 * at};{7 * at},5\n" for at in range(9))
POSES = "time,x,y,z,qw,qx,qy,qz\n" + "".join(
    f"{t / 50},0,{t / 9:.2f},0,1,0,0,0\n" for t in range(6)
)
JOINTS = "time,waist.position (deg),elbow.position\n0,1,0\n0.05,2,0.1\n0.1,3,0.2\n"
TETRAHEDRON = trimesh.convex.convex_hull(np.vstack([np.zeros(3), 0.1 * np.eye(3)]))


def as_cloth(file):
    ts.load_scene(scene(0.1, {"it": cloth({"type": "mesh", "file": file, "units": "m"})}))
    vertices, faces = read_triangles(file)
    return vertices[faces]


def as_rope(file):
    ts.load_scene(scene(0.1, {"it": rope({"type": "polyline", "file": file})}))
    return 0


def as_robot(file):
    ts.load_scene(upright(0.1, bodies={"it": robot(file)}))
    found = ts.load_robot(file)
    return [each for own in found.parameters.values() for each in np.ravel(own)]


def as_camera(file):
    camera = {"type": "camera", "calibration": file, "position": [0, 0, 1], "look_at": [0, 0, 0]}
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 2))
    return ts.load_scene(scene(0.1, {"it": cord}, sensors={"eye": camera})).sensors["eye"].focal


def as_garment(file):
    ts.load_scene(scene(0.1, {"it": cloth({"type": "pattern", "file": file, "edge_length": 0.1})}))
    return 0


def as_poses(file):
    ball = {"type": "rigid", "shape": {"type": "sphere", "center": [0, 0, 0], "radius": 0.1}}
    start = scene(0.1, {"it": ball}, initial={"recording": file})
    ts.load_job(job(start, {"g": "gravity"}, [{"type": "track", "data": file}]))
    return 0


def as_joints(file):
    arm = upright(0.1, bodies={"it": robot(ARM)})
    ts.load_job(job(arm, {"g": "gravity"}, [{"type": "track", "data": file}]))
    return 0


def as_markers(file):
    table = DataTable(file)
    if table.is_labelled and not table.find("Tip"):
        return 0  # A job asks this first too, and then refuses.
    series = table.positions(table.find("Tip"))
    return np.append(series.times, series.values[~np.isnan(series.values)])


def pattern():
    edges = [{"endpoints": [at, (at + 1) % 4]} for at in range(4)]
    edges[1] |= {"curvature": {"type": "circle", "params": [30, 0, 1]}}
    edges[3] |= {"curvature": {"type": "cubic", "params": [[0.3, 0.1], [0.7, 0.1]]}}
    panel = {"vertices": [[0, 0], [20, 0], [20, 20], [0, 20]], "edges": edges}
    panels = {"a": panel, "b": panel | {"translation": [0, 22, 0], "rotation": [0, 0, 0]}}
    stitches = [[{"panel": "a", "edge": 2}, {"panel": "b", "edge": 0}]]
    return json.dumps({"pattern": {"panels": panels, "stitches": stitches}}, indent=1)


SAMPLES = {
    "cloth.obj": (OBJ, as_cloth),
    "text.ply": (PLY, as_cloth),
    "binary.ply": (TETRAHEDRON.export(file_type="ply"), as_cloth),
    "text.stl": (TETRAHEDRON.export(file_type="stl_ascii"), as_cloth),
    "binary.stl": (TETRAHEDRON.export(file_type="stl"), as_cloth),
    "cloth.off": (TETRAHEDRON.export(file_type="off"), as_cloth),
    "cloth.glb": (TETRAHEDRON.export(file_type="glb"), as_cloth),
    "take.c3d": (write_c3d, as_markers),
    "cloud.ply": (PLY, lambda file: read_points(file, 3)),
    "line.csv": ("x,y,z\n0,0,0\n0.1,0,0\n0.2,0.05,0\n0.3,0.05,0.1\n", as_rope),
    "arm.urdf": (ARM.read_text(), as_robot),
    "arm.xml": (MJCF, as_robot),
    "camera.yaml": (CALIBRATION, as_camera),
    "pattern.json": (pattern(), as_garment),
    "curve.csv": (CURVE, lambda file: read_curve(file, Specimen(None, None))),
    "poses.csv": (POSES, as_poses),
    "joints.csv": (JOINTS, as_joints),
    **{f"{name}.csv": (text, as_markers) for name, text in FORMS.items()},
}


def damaged(data, rng):
    for _ in range(rng.integers(1, 3)):
        words, lines = [*WORD.finditer(data)], data.splitlines(keepends=True)
        if not words:
            break
        word, other = (words[at] for at in rng.integers(len(words), size=2))
        row, at, how = rng.integers([len(lines), len(data), 10]).tolist()
        if how < 6:
            new = other[0] if how == 0 else JUNK[rng.integers(len(JUNK))]
            data = data[: word.start()] + new + data[word.end() :]
        elif how < 8:
            data = b"".join(lines[:row] + [lines[row]] * 2 * (how == 6) + lines[row + 1 :])
        else:
            data = data[:at] + (rng.bytes(1) + data[at + 1 :]) * (how == 8)
    return data


def fuzz(name, seeds, folder):
    sample, read = SAMPLES[name]
    file = folder / name
    if callable(sample):
        sample = sample(file).read_bytes()
    file.write_bytes(data := sample.encode() if isinstance(sample, str) else sample)
    read(file)
    for seed in seeds:
        (file := folder / f"{seed} {name}").write_bytes(damaged(data, np.random.default_rng(seed)))
        try:
            assert np.isfinite(read(file)).all(), file
        except ts.InputError as error:
            assert error.cause
        file.unlink()


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(40), id="quick", marks=pytest.mark.longer),
        pytest.param(range(40, 1000), id="long", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(name, seeds, tmp_path):
    fuzz(name, seeds, tmp_path)

"""Woven cloth on any mesh, against closed forms and the tests of a fabric lab."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay

import taichi_sim as ts
from builders import box, gradient_errors, keyframes, simulate
from taichi_sim.exports.pieces import BodyPiece
from taichi_sim.model.model import Model
from taichi_sim.runs.playback import RunPlayback
from thin_builders import (
    cloth,
    drape_coefficient,
    drape_disc,
    grid,
    pin,
    scene,
    sheet,
    shell_job,
    write_obj,
)

G = 9.81
ROOT_OF_STRIP = {"clamp": pin(box([-1, -1, -1], [0, 1, 1]))}
MESHES = pytest.mark.parametrize("kind", ["grid", "quads", "irregular"])
WEAVE = {"stretch_stiffness": [900, 600], "shear_stiffness": 30}


def woven(keys, material, **others):
    return cloth(None, WEAVE | material, self_collision=False, **others) | keys


def at_rest(body, **keys):
    return simulate(scene(1, {"it": body}, integrator="static", fps=1) | keys)


def drop_over_reach(run):
    start, end = run.positions("it")[[0, -1]]
    tip = end[start[:, 0] > start[:, 0].max() - 1e-6].mean(axis=0)
    return -tip[1] / tip[0]


def heavy(length=0.2):
    """The rigidity at which Γ = w L³ / B is 10. Romero et al. 2021 give a ratio of 1.0668."""
    return 0.2 * G * length**3 / 10


@MESHES
@pytest.mark.parametrize(("warp", "shares"), [(0, [1, 3]), (90, [0.4, 1]), (45, [1, 1])])
def test_a_heavy_cantilever(kind, warp, shares, tmp_path, measured):
    keys = sheet(kind, tmp_path, 0.2, 0.04, [20, 4], warp=warp)
    body = woven(keys, {"bending_stiffness": heavy() * np.array(shares)}, pins=ROOT_OF_STRIP)
    ratio = drop_over_reach(at_rest(body)) / 1.0668
    assert measured("ratio / reference", ratio) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("cells", [[10, 12], [60, 2]], ids=["long", "wide"])
@pytest.mark.parametrize("kind", ["quads", "irregular"])
def test_a_stiff_cantilever_of_oblong_triangles_does_not_lock(kind, cells, tmp_path, measured):
    keys = {"shape": sheet(kind, tmp_path, 0.2, 0.04, cells)["shape"]}
    paper = cloth(
        None, {"stretch_stiffness": 1e5, "bending_stiffness": heavy()}, pins=ROOT_OF_STRIP
    )
    ratio = drop_over_reach(at_rest(paper | keys | {"self_collision": False})) / 1.0668
    assert measured("ratio / reference", ratio) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
@pytest.mark.parametrize("kind", ["grid", "irregular"])
def test_a_heavy_cantilever_comes_to_the_same_rest_in_time(kind, integrator, tmp_path, measured):
    material = {
        "bending_stiffness": heavy(),
        "stretch_stiffness": 100,
        "shear_stiffness": 10,
        "damping": 0,
    }
    body = woven(sheet(kind, tmp_path, 0.2, 0.04, [15, 3]), material, pins=ROOT_OF_STRIP)
    steps = {"dt": 0.025} if integrator == "implicit" else {}
    run = simulate(scene(1, {"it": body}, air={"drag": 20}, integrator=integrator, **steps))
    assert measured("ratio / reference", drop_over_reach(run) / 1.0668) == pytest.approx(
        1, abs=0.03
    )


def pulled(keys, material, tension, length=0.4, **others):
    """The strain along and across the middle of a strip 0.04 m wide."""
    pull = {"region": box([length, -1, -1], [1, 1, 1]), "force": [0.04 * tension, 0, 0]}
    body = woven(keys, material, pins=ROOT_OF_STRIP, loads={"pull": pull})
    start, end = at_rest(body, gravity=[0, 0, 0], **others).positions("it")[[0, -1]]
    middle = np.abs(start[:, 0] - length / 2) < length / 4
    slopes = np.linalg.lstsq(np.insert(start[middle][:, [0, 2]], 2, 1, axis=1), end[middle])[0]
    return slopes[0, 0] - 1, slopes[1, 2] - 1


@MESHES
@pytest.mark.parametrize(
    ("warp", "modulus"), [(0, 900), (90, 600), (45, 4 / (1 / 900 + 1 / 600 + 1 / 30))]
)
def test_a_strip_under_tension(kind, warp, modulus, tmp_path, measured):
    strain = 0.01 if warp % 90 == 0 else 0.001
    found = pulled(sheet(kind, tmp_path, 0.4, 0.04, [40, 4], warp=warp), {}, strain * modulus)[0]
    assert measured("strain / theory", found / strain) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("cells", [40, 100])
def test_a_mesh_of_slivers_is_as_stiff_as_any_other(cells, tmp_path, measured):
    """Every other column is staggered, so the angles are 127 or 157 degrees. The UVs lay the weft
    along the strip."""
    columns = {0: [0, 1, 2], 1: [0, 0.5, 1.5, 2]}
    rows = [(i, j) for i in range(-1, cells + 1) for j in columns[i % 2 * (i > 0)]]
    points = np.array(rows) * [0.2 / cells, 0.02]
    shape = write_obj(tmp_path / "a.obj", points, Delaunay(rows).simplices, points[:, ::-1])
    found = pulled({"shape": shape}, {}, 6, 0.2)[0]
    assert measured("strain / theory", found / 0.01) == pytest.approx(1, abs=0.02)
    body = woven({"shape": shape}, {"bending_stiffness": heavy()}, pins=ROOT_OF_STRIP)
    assert drop_over_reach(at_rest(body)) == pytest.approx(1.0668, rel=0.03)


@MESHES
def test_poisson_s_ratio(kind, tmp_path):
    along, across = pulled(sheet(kind, tmp_path, 0.4, 0.04, [40, 4]), {"poisson_ratio": 0.35}, 9)
    assert (along, across) == pytest.approx((0.01, -0.0035), rel=0.02)


@MESHES
def test_shear_in_a_picture_frame(kind, tmp_path, measured):
    """Four bars are hinged at the corners. The work that turns them is the energy of shear."""
    side, angle, near = 0.1, 3.0, 1e-6
    keys = sheet(kind, tmp_path, side, side, [8, 8], behind=0)
    turn = {"rotation": keyframes([0, 1], [[0, 0, 0], [0, angle, 0]])}
    shift = side * np.array([np.sin(np.radians(angle)), 0, np.cos(np.radians(angle)) - 1])
    pins = {
        "left": pin(box([-1, -1, near], [near, 1, side - near]), pivot=[0, 0, 0], **turn),
        "right": pin(box([side - near, -1, near], [1, 1, side - near]), pivot=[side, 0, 0], **turn),
        "front": pin(box([-1, -1, -1], [1, 1, near / 2])),
        "back": pin(
            box([-1, -1, side - near / 2], [1, 1, 1]), motion=keyframes([0, 1], [[0, 0, 0], shift])
        ),
    }
    run = at_rest(woven(keys, {"bending_stiffness": 1e-2}, pins=pins), gravity=[0, 0, 0])
    rate = side * np.array([np.cos(np.radians(angle)), 0, -np.sin(np.radians(angle))])
    moment = -(
        run.force("back")[-1] @ rate + run.torque("left")[-1, 1] + run.torque("right")[-1, 1]
    )
    found = moment / side**2 / np.radians(angle)
    assert measured("shear stiffness / given", found / 30) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("integrator", ["explicit", "static"])
def test_a_strain_limit_holds_a_load_of_five_times_its_strain(integrator, tmp_path, measured):
    material = {"stretch_stiffness": 20, "shear_stiffness": 2, "strain_limit": 0.05, "damping": 0}
    keys = sheet("irregular", tmp_path, 0.1, 0.04, [5, 2])
    strain = pulled(keys, material, 5, 0.1, integrator=integrator, duration=0.3, air={"drag": 400})[
        0
    ]
    assert 0.045 < measured("strain", strain) < 0.05


def test_pins_that_tear_past_the_strain_limit_stop_the_run():
    away = pin(box([0.1, -1, -1], [1, 1, 1]), motion=keyframes([0, 1], [[0, 0, 0], [0.02, 0, 0]]))
    shape = grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3])
    with pytest.raises(ts.DivergenceError, match="far beyond its `strain_limit`"):
        at_rest(cloth(shape, {"strain_limit": 0.05}, pins=ROOT_OF_STRIP | {"away": away}))


def test_a_bending_length_is_half_the_overhang_of_the_cantilever_test(tmp_path, measured):
    """Peirce's strip droops by 41.5 degrees. His formula is about 2% off the elastica there."""
    material = {
        "area_density": None,
        "gsm": 180,
        "bending_stiffness": None,
        "bending_length": [0.03, 0.02],
    }
    body = woven(sheet("irregular", tmp_path, 0.06, 0.025, [15, 5]), material, pins=ROOT_OF_STRIP)
    assert measured(
        "droop", np.degrees(np.arctan(drop_over_reach(at_rest(body))))
    ) == pytest.approx(41.5, abs=1)


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_a_closed_cloth_is_inflated_by_its_chamber(integrator, tmp_path, measured):
    """The tension K ε of a sphere, on its rest length, balances p R λ² / 2."""
    ball = trimesh.creation.icosphere(2, 0.1)
    ball.faces[::3] = ball.faces[::3, ::-1]
    ball.export(tmp_path / "ball.stl")
    shape = {"type": "mesh", "file": tmp_path / "ball.stl", "translate": [3, 0.2, -1]}
    body = cloth(
        shape, {"poisson_ratio": 0.3}, chambers={"air": {"pressure": 200}}, self_collision=False
    )
    run = simulate(
        scene(0.1, {"it": body}, gravity=[0, 0, 0], air={"drag": 500}, integrator=integrator)
    )
    stretch = (run.volume("air")[-1] / run.volume("air")[0]) ** (1 / 3)
    ratio = 100 / 0.7 * (stretch - 1) / (200 * 0.1 * stretch**2 / 2)
    assert measured("tension / theory", ratio) == pytest.approx(1, abs=0.02)
    assert run.pressure("air")[-1] == 200


def test_a_muscle_contracts_any_mesh_evenly(tmp_path):
    muscle = {
        "region": box([-1] * 3, [1] * 3),
        "strength": 0.9,
        "signal": 1,
        "direction": [1, 0, 0],
    }
    body = woven(
        sheet("irregular", tmp_path, 0.1, 0.04, [5, 3]),
        {},
        muscles={"m": muscle},
        pins=ROOT_OF_STRIP,
    )
    start, end = at_rest(body, gravity=[0, 0, 0]).positions("it")[[0, -1]]
    assert end == pytest.approx(start - 0.001 * np.maximum(start * [1, 0, 0], 0), abs=1e-6)


@pytest.mark.parametrize("shape", ["box", "branching", "one-sided"])
def test_any_surface_keeps_its_rest_shape_and_springs_back(shape, tmp_path):
    if shape == "box":
        mesh = trimesh.creation.box([0.1, 0.07, 0.05]).subdivide()
    elif shape == "branching":
        fins = [[[0, 0, 0], [0, 0, 0.1], [x, y, 0.05]] for x, y in ([0.1, 0], [-0.1, 0], [0, 0.1])]
        mesh = trimesh.Trimesh(np.reshape(fins, (-1, 3)), np.arange(9).reshape(3, 3)).subdivide()
    else:
        turn, side = np.repeat(np.arange(13) * np.pi / 6, 2), np.tile([-0.02, 0.02], 13)
        radii = 0.08 + side * np.cos(turn / 2)
        points = np.column_stack(
            [radii * np.cos(turn), side * np.sin(turn / 2), radii * np.sin(turn)]
        )
        mesh = trimesh.Trimesh(points, np.arange(24)[:, None] + [0, 1, 2])
    mesh.export(tmp_path / "it.obj")
    at = mesh.vertices[-1]
    tap = {
        "region": {"type": "sphere", "center": at, "radius": 1e-3},
        "force": keyframes([0, 0.05, 0.1], [[0] * 3, [0.02] * 3, [0] * 3]),
    }
    body = cloth(
        {"type": "mesh", "file": tmp_path / "it.obj"},
        {"bending_stiffness": 1e-3},
        loads={"tap": tap},
        self_collision=False,
    )
    run = simulate(
        scene(1, {"it": body}, gravity=[0, 0, 0], air={"drag": 20}, integrator="explicit")
    )
    gaps = np.linalg.norm((x := run.positions("it"))[:, :, None] - x[:, None], axis=3)
    change = np.abs(gaps - gaps[0]).max(axis=(1, 2))
    assert change[-1] < 0.05 * change.max()


def draped(shape, material, integrator="explicit", **keys):
    support = {"type": "cylinder", "from": [0, -0.01, 0], "to": [0, 0.01, 0], "radius": 0.0901}
    body = {
        "type": "cloth",
        "shape": shape,
        "material": material,
        "pins": {"support": pin(support)},
    }
    task = scene(1, {"it": body | keys}, air={"drag": 10}, integrator=integrator, fps=1)
    return drape_coefficient(simulate(task), "it")


@pytest.mark.longer
def test_cusick_s_drape_is_the_same_on_two_meshes(tmp_path, measured):
    """A disc comes to rest in 5 to 10 folds, which alone moves a reading by up to 4 points. So this
    takes the mean of several specimens, as a lab does."""
    material = {
        "area_density": 0.15,
        "stretch_stiffness": 1500,
        "bending_stiffness": 1.2e-5,
        "damping": 0,
    }

    def specimen(seed, jitter):
        shape = drape_disc(tmp_path / f"{seed}{jitter}.obj", 0.01, seed, jitter)
        return measured(f"seed {seed}, {jitter=}", draped(shape, material, self_collision=False))

    rings, shaken = (np.mean([specimen(seed, each) for seed in range(4)]) for each in (False, True))
    assert rings == pytest.approx(shaken, abs=3)


@pytest.mark.longer
@pytest.mark.parametrize(
    ("fabric", "low", "high"),
    [("silk", 20, 40), ("wool", 40, 70), ("cotton", 60, 76), ("denim", 70, 90)],
)
def test_named_fabrics_drape_as_real_ones(fabric, low, high, tmp_path, measured):
    found = draped(
        drape_disc(tmp_path / "a.obj", 0.01), {"fabric": fabric, "damping": 0}, warp=[1, 0, 0]
    )
    assert low < measured("drape coefficient", found) < high


def test_a_named_fabric_gives_what_is_left_out_and_is_stored_whole():
    shape = grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [2, 2])
    body = {"type": "cloth", "shape": shape, "material": {"fabric": "denim", "area_density": 0.4}}
    loaded = ts.load_scene(scene(1, {"it": body}))
    assert Model(loaded).inputs().mass.sum() == pytest.approx(0.004)
    assert ts.load_scene(loaded.as_data()).bodies["it"].material == loaded.bodies["it"].material
    assert loaded.bodies["it"].material.shear_stiffness == 53


@pytest.mark.parametrize("kind", ["ply", "glb"])
def test_other_files_give_their_uvs_too(kind, tmp_path):
    given = sheet("quads", tmp_path, 0.4, 0.04, [20, 2], warp=90)["shape"]
    trimesh.load(given["file"]).export(tmp_path / f"strip.{kind}")
    strain = pulled({"shape": given | {"file": tmp_path / f"strip.{kind}"}}, {}, 6)[0]
    assert strain == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"material.stretch_stiffness": [9, 6]}, "no UV coordinates.*`warp"),
        ({"warp": [0, 1, 0]}, "warp.*right angles to 2 of the faces"),
        ({"material.gsm": 100}, "`gsm` or `area_density`, not both"),
        ({"material.fabric": "denym"}, "unknown fabric.*denim"),
        ({"material.bending_stiffness": None, "material.bending_length": 2.1}, "in metres"),
        ({"chambers": {"air": {"pressure": 1}}}, "needs a closed cloth.*4 open edges"),
    ],
)
def test_a_fabric_that_is_not_defined_is_refused(keys, message, tmp_path):
    shape = write_obj(tmp_path / "a.obj", [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2, 3]])
    with pytest.raises(ts.InputError, match="(?s)" + message):
        ts.load_scene(
            scene(1, {"it": cloth(shape)}), {f"bodies.it.{k}": v for k, v in keys.items()}
        )


@pytest.mark.longer
@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_every_number_of_a_fabric_has_its_gradient(integrator, tmp_path, measured):
    errors = gradient_errors(shell_job(integrator, tmp_path))
    assert {name: each for name, each in errors.items() if not each < 1e-3} == {}
    measured("error", max(errors.values()))


def test_a_bent_strip_is_coloured_by_its_tension_and_not_by_its_chords(tmp_path, measured):
    """Beyond the bend it hangs straight down, and bears the weight of what is below."""
    keys = sheet("grid", tmp_path, 0.2, 0.04, [20, 4])
    body = woven(keys, {"bending_stiffness": heavy() / 30}, pins=ROOT_OF_STRIP, elements="shell")
    ts.simulate(scene(1, {"it": body}, integrator="static", fps=1), tmp_path / "run")
    playback = RunPlayback(tmp_path / "run")
    start, end = map(BodyPiece(playback, playback.model.bodies[0], False).sample, (0, 1))
    middle = np.isclose(start.positions[:, 0], 0.1)
    assert measured(
        "tension / weight", end.stress[middle].mean() / (0.2 * G * 0.1)
    ) == pytest.approx(1, abs=0.05)
    assert end.stress.max() < 2 * 0.2 * G * 0.2

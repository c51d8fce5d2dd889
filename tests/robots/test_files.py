"""Robot files and scenes that are wrong, or not as clean as the project's own."""

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import keyframes
from robot_builders import (
    ARM,
    CRANE,
    PANDA,
    ball,
    ground,
    joint,
    link,
    needs_data,
    robot,
    upright,
    urdf,
)
from taichi_sim.model.model import Model

PLANE = 'type="plane" size="1 1 1"'


def check(file, **keys):
    Model(ts.load_scene(upright(0.1, bodies={"arm": robot(file, **keys)}))).require_valid()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("</robot>", "", r"arm.urdf:\d+: is not valid XML"),
        ('<parent link="turret"', '<parent link="turet"', "'shoulder' names the link 'turet'"),
        ('type="prismatic"', 'type="planar"', "'grip' is planar, which is not supported"),
        ('<mass value="0.8"', '<mass value="0,8"', "'upper_arm' has <mass> .* must be a number"),
        ('<mass value="0.8"', '<mass value="-0.8"', "upper_arm.mass: is negative"),
        ('<mass value="0.8"', '<mass value="${m}"', "has xacro macros"),
        ("<limit", "<limits", "'waist' has <limits>"),
        ('joint="grip"', 'joint="grasp"', "grasp"),
        ('name="wrist"', 'name="hand"', "two links named 'hand'"),
    ],
)
def test_a_broken_urdf_is_refused_by_name(old, new, words, tmp_path):
    (file := tmp_path / "arm.urdf").write_text(ARM.read_text().replace(old, new))
    with pytest.raises(ts.InputError, match=words):
        check(file)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<position", "<velocity", "not valid MJCF"),
        ("<equality>", '<equality><weld name="w" body1="tip"/>', "weld equality 'w'"),
        ("<actuator>", '<actuator><velocity name="v" joint="axle"/>', "'v'.* not supported"),
        ("<default>", '<option><flag limit="disable"/></option><default>', "flag limit"),
        ("<worldbody>", f'<worldbody><geom {PLANE} contype="2" conaffinity="2"/>', "lets the geom"),
        ("<default>", '<option viscosity="0.1"/><default>', "not supported"),
    ],
)
def test_what_an_mjcf_file_has_and_is_not_honoured_is_refused(old, new, words, tmp_path):
    (file := tmp_path / "crane.xml").write_text(CRANE.replace(old, new))
    with pytest.raises(ts.InputError, match=words):
        check(file)


@pytest.mark.parametrize(
    ("joints", "words"),
    [
        ({"elbwo": {}}, r"arm.urdf has no joint 'elbwo'\s+Did you mean 'elbow'"),
        (
            {"elbow": {"position": 90}},
            r"elbow.position: 90 is outside .* -2.6 to 2.6 rad\s+.*radians",
        ),
        ({"grip_mirror": {"target": 0}}, "belongs to 'grip', which this joint mimics"),
        ({"elbow": {"gains": [1, 1]}}, "no effect without a `target`"),
        ({"elbow": {"motion": 0, "effort": 1}}, "no effect on a joint whose `motion`"),
        ({"elbow": {"motion": keyframes([0, 0.1], [0, 3])}}, "leaves the joint's limits"),
    ],
)
def test_a_joint_that_is_set_wrongly_is_named(joints, words):
    with pytest.raises(ts.InputError, match=words):
        check(ARM, joints=joints)


def test_a_massless_moving_link_is_named(tmp_path):
    file = urdf(tmp_path / "a.urdf", link("base"), link("flag", 0), joint("turn", "base", "flag"))
    with pytest.raises(ts.InputError, match=r"links.flag: has no mass .* the joint 'turn'"):
        check(file)
    check(file, joints={"turn": {"armature": 0.1}})


def test_a_robot_that_starts_in_something_is_named():
    scene = upright(0.1, bodies={"arm": robot(ARM)}, colliders={"shelf": ground(0.3)})
    with pytest.raises(ts.InputError, match="inside 'shelf'"):
        ts.simulate(scene)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same_robot(encoding, tmp_path):
    text = '\n<?xml version="1.0"?>\n<!-- ä -->' + ARM.read_text()
    (file := tmp_path / "my arm.URDF").write_text(text, encoding, newline="\r\n")
    q = np.full(6, 0.02)
    assert np.array_equal(ts.load_robot(file).mass_matrix(q), ts.load_robot(ARM).mass_matrix(q))


@pytest.mark.longer
def test_meshes_are_found_in_a_package_and_travel_with_a_run(tmp_path):
    for name in ("meshes", "urdf"):
        (tmp_path / "pack" / name).mkdir(parents=True)
    mesh = '<mesh filename="package://pack/meshes/pad.stl" scale="0.001 0.001 0.001"/>'
    parts = link("base", 0), link("pad", shape=mesh), joint("turn", "base", "pad", axis=(0, 0, 1))
    file = urdf(tmp_path / "pack/urdf/pad.urdf", *parts)
    scene = upright(0.2, bodies={"r": robot(file), "ball": ball([0, 0, 0.062])})
    check(file)  # Alone, it needs no mesh.
    with pytest.raises(ts.InputError, match=r"links.pad: needs its collision mesh .*pad.stl"):
        ts.simulate(scene)
    trimesh.creation.box([200, 200, 20]).export(tmp_path / "pack/meshes/pad.stl")
    first = ts.simulate(scene, tmp_path / "run").positions("ball")
    assert first[-1, 0, 2] == pytest.approx(0.06, abs=3e-4)
    (tmp_path / "pack").rename(tmp_path / "gone")
    again = ts.simulate(ts.load_run(tmp_path / "run").scene)
    assert np.array_equal(again.positions("ball"), first)


@pytest.mark.parametrize(("floor", "own"), [(1, 0.1), (0.2, 0.5), (0.4, 0.4)])
def test_an_mjcf_floor_has_the_larger_friction_as_in_mujoco(floor, own, tmp_path):
    puck = f'<freejoint/><geom type="box" size="0.1 0.1 0.01" friction="{own}"/>'
    world = f'<geom {PLANE} friction="{floor}"/><body pos="0 0 0.01">{puck}</body>'
    (file := tmp_path / "puck.xml").write_text(f"<mujoco><worldbody>{world}</worldbody></mujoco>")
    run = ts.simulate(upright(0.3, bodies={"puck": robot(file, velocity=[1, 0, 0])}))
    assert run.positions("puck")[-1, 0, 0] == pytest.approx(0.5 / 9.81 / max(floor, own), rel=0.02)


def test_a_target_in_degrees_gets_a_warning():
    with pytest.warns(ts.SceneWarning, match="elbow.target: reaches 45.* radians"):
        ts.load_scene(upright(0.1, bodies={"arm": robot(ARM, joints={"elbow": {"target": 45}})}))


@pytest.mark.longer
def test_a_thin_mesh_rests_on_its_own_face(tmp_path):
    trimesh.creation.box([0.2, 0.1, 0.004]).export(tmp_path / "plate.stl")
    file = urdf(tmp_path / "plate.urdf", link("plate", shape='<mesh filename="plate.stl"/>'))
    bodies = {"r": robot(file, base="free", translate=[0, 0, 0.002])}
    run = ts.simulate(upright(0.1, bodies=bodies, colliders={"floor": ground()}))
    assert run.positions("r")[-1, 0, 2] == pytest.approx(0.002, abs=2e-4)


@needs_data
@pytest.mark.longer
def test_the_panda_may_start_as_its_file_has_it():
    check(PANDA)

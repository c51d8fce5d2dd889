"""The models' formulas and their derivatives, where such formulas tend to break."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import MATERIAL, bouncing, gradient_errors, job
from taichi_sim.formulas import Principal, det, log
from taichi_sim.formulas.symbolic import gradient, of_arrays
from taichi_sim.materials import elastic, plastic, rubber

E, NU = 2.0, 0.3
MU, LAM = elastic.lame(E, NU)
LAWS = {
    "yeoh": lambda F: rubber.yeoh(F, 1.0, 0.2, 0.05),
    "plasticine": lambda F: plastic.plasticine(F, E, 0.1)[:2],
    "sand": lambda F: plastic.sand(F, 0.0, E, 30.0, 0.05)[:2],
    "snow": lambda F: plastic.snow(F, -0.01, E)[:2],
    "fluid": lambda F: plastic.fluid(F, E),
}
STRETCHES = {
    "identity": [1, 1, 1],
    "doubled": [2, 2, 2],
    "halved": [0.5, 0.5, 0.5],
    "two equal": [1.2, 0.7, 0.7],
    "two nearly equal": [0.6, 0.9, 0.90001],
    "nearly flat": [1.1, 0.9, 1e-3],
    "sheared": [3, 0.3, 0.8],
}


def deformation(stretches, dimensions, turned=True):
    left, right = (
        Rotation.from_rotvec(np.multiply([0.5, -0.4, 1], [dimensions - 2] * 2 + [1]) * angle)
        for angle in (0.7 * turned, -1.9 * turned)
    )
    cut = np.s_[:dimensions, :dimensions]
    return left.as_matrix()[cut] @ np.diag(stretches[-dimensions:]) @ right.as_matrix()[cut]


def value(formula, F):
    return of_arrays(formula, F[..., None])[..., 0]


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("name", LAWS)
def test_the_derivative_agrees_with_central_differences(name, dimensions):
    grad = np.random.default_rng(1).normal(size=(2, dimensions, dimensions))

    def pairing(F):
        return np.sum(np.asarray(LAWS[name](F)) * grad)

    cases = dict(STRETCHES)
    if name == "fluid":  # It bears no tension, so its law has a corner at rest.
        cases |= {"identity": [0.9999] * 3, "just swollen": [1.0001] * 3}
    for case, stretches in cases.items():
        step = 1e-7 if case == "nearly flat" else 1e-6
        for F in (deformation(stretches, dimensions, turned) for turned in (False, True)):
            nudges = step * np.eye(F.size).reshape(*F.shape, -1)
            above, below = (of_arrays(pairing, F[..., None] + each) for each in (nudges, -nudges))
            found = value(lambda F: gradient(pairing(F), F), F).ravel()
            expected = (above - below) / (2 * step)
            assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected), case


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("case", STRETCHES)
def test_a_matrix_function_agrees_with_an_svd(case, dimensions):
    F = deformation(STRETCHES[case], dimensions)
    U, stretches, _ = np.linalg.svd(F)
    found = value(lambda F: (axes := Principal(F)).matrix(axes.strains), F)
    assert found == pytest.approx(U * np.log(stretches) @ U.T, abs=1e-9)


def kept_stress(name, F):
    """√J₂ and the pressure."""
    stress = value(lambda F: LAWS[name](F)[0], value(lambda F: LAWS[name](F)[1], F))
    pressure = -np.trace(stress) / len(F)
    return np.linalg.norm(stress + pressure * np.eye(len(F))) / 2**0.5, pressure


@pytest.mark.parametrize("dimensions", [2, 3])
def test_what_is_kept_lies_on_the_yield_surface(dimensions):
    F = deformation([1.1, 0.5, 1.6], dimensions)
    assert 3**0.5 * kept_stress("plasticine", F)[0] == pytest.approx(0.1)
    assert np.linalg.det(value(lambda F: LAWS["plasticine"](F)[1], F)) == pytest.approx(
        np.linalg.det(F)
    )
    shear, pressure = kept_stress("sand", F)
    assert shear == pytest.approx(0.5 * pressure + 0.05 * 0.75**0.5)
    stretches = np.linalg.svd(value(lambda F: LAWS["snow"](F)[1], F))[1]
    assert stretches[[0, -1]] == pytest.approx([1.0075, 0.975])


def test_yeoh_in_a_tensile_test():
    stretch, excess = 2.0, 2.0**2 + 2 / 2.0 - 3
    stress = value(LAWS["yeoh"], np.diag([stretch, stretch**-0.5, stretch**-0.5]))
    expected = 2 * (stretch**2 - 1 / stretch) * (1 + 0.4 * excess + 0.15 * excess**2)
    assert stress[0, 0] - stress[1, 1] == pytest.approx(expected)


def made_of(model, **keys):
    scene = bouncing()
    scene["bodies"]["block"]["material"] = {"model": model} | keys
    return scene


@pytest.mark.longer
def test_a_users_model_runs_like_a_built_in_one_and_has_gradients(register):
    @register
    def rubber(F, shear, lam=3e4):
        eye = np.eye(len(F))
        return shear * (F @ F.T - eye) + lam * log(det(F)) * eye

    own = made_of("rubber", constants={"shear": 2e4})
    built_in = made_of("neo_hookean", youngs_modulus=5.2e4, poisson_ratio=0.3)
    ours, theirs = (ts.simulate(each) for each in (built_in, own))
    assert theirs.summary["dt"] == ours.summary["dt"]
    assert theirs.positions("block") == pytest.approx(ours.positions("block"), abs=1e-12)
    paths = {name: f"{MATERIAL}.constants.{name}" for name in ("shear", "lam")}
    assert max(gradient_errors(job(own, paths)).values()) < 1e-5


@pytest.mark.longer
def test_a_users_model_may_flow_and_remember(register):
    @register
    def putty(F, memory, stiffness, fading):
        axes = Principal(F)
        lost = fading / (1 + memory) * (axes.strains - axes.strains.mean())
        stress = axes.matrix(stiffness * axes.strains)
        return stress, axes.strained(axes.strains - lost), memory + 50 * lost @ lost

    scene = made_of("putty", constants={"stiffness": 5e4, "fading": 0.05})
    paths = {name: f"{MATERIAL}.constants.{name}" for name in ("stiffness", "fading")}
    assert max(gradient_errors(job(scene, paths)).values()) < 1e-5


def branching(F, k):
    return k * F if det(F) > 1 else F


def scalar(F, k):
    return k * det(F)


def sand(F):
    return F


@pytest.mark.parametrize(
    ("function", "words"),
    [(branching, "select"), (scalar, "matrix"), (sand, "built-in"), (lambda F: F, "a name")],
)
def test_a_function_that_cannot_be_a_model_is_refused(register, function, words):
    with pytest.raises(ts.InputError, match=words):
        register(function)

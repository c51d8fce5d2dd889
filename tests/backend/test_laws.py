"""Each law and its traced adjoint, where such formulas tend to break."""

import numpy as np
import pytest
import taichi as ti
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import central_difference, relative_error
from taichi_sim.backend.law import law
from taichi_sim.formulas.principal import Principal
from taichi_sim.formulas.symbolic import Node, gradient, of_arrays
from taichi_sim.materials import elastic

pytestmark = pytest.mark.filterwarnings("ignore:.*Calling non-taichi function")
MU, LAM = 1.3, 2.1
neo_hookean, corotated, muscle = map(law, (elastic.neo_hookean, elastic.corotated, elastic.muscle))


def turn(dimensions, angle):
    return Rotation.from_rotvec([0, 0, angle] if dimensions == 2 else [angle, -0.4, 1]).as_matrix()[
        :dimensions, :dimensions
    ]


def stretched(*stretches):
    return lambda d: turn(d, 0.7) @ np.diag(stretches[-d:]) @ turn(d, -1.9)


DEFORMATIONS = {
    "identity": np.eye,
    "doubled": lambda d: 2 * np.eye(d),
    "rotation": lambda d: turn(d, 2.0),
    "nearly flat": stretched(1.1, 0.9, 1e-3),
    "sheared": stretched(3, 0.3, 1.4),
}


@ti.kernel
def apply(law: ti.template(), matrices: ti.types.ndarray(ndim=1)):
    """From F and a cotangent, to the stress and the cotangent of F."""
    F = matrices[0]
    if ti.static(law == muscle):
        fibre = ti.Vector([0.6, 0.8, 0.0][: F.n])
        matrices[0], matrices[1] = law(F, fibre, MU), law.vjp((F, fibre, MU), matrices[1])[0]
    else:
        matrices[0], matrices[1] = law(F, MU, LAM), law.vjp((F, MU, LAM), matrices[1])[0]


def stress_and_adjoint(law, F, grad):
    matrices = ti.Matrix.ndarray(*F.shape, float, 2)
    matrices.from_numpy(np.array([F, grad]))
    apply(law, matrices)
    return matrices.to_numpy()


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("deformation", DEFORMATIONS)
@pytest.mark.parametrize("law", [neo_hookean, corotated, muscle], ids=lambda law: law.__name__)
def test_the_adjoint_agrees_with_central_differences(law, deformation, dimensions):
    F = DEFORMATIONS[deformation](dimensions)
    grad = np.random.default_rng(1).normal(size=F.shape)

    def pairing(F):
        return np.sum(stress_and_adjoint(law, F, grad)[0] * grad)

    slopes = [
        central_difference(pairing, F, unit.reshape(F.shape), 1e-7) for unit in np.eye(F.size)
    ]
    assert relative_error(stress_and_adjoint(law, F, grad)[1].ravel(), slopes) < 1e-7


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(
    "make", [*DEFORMATIONS.values(), stretched(1.2, 1, -0.4), stretched(4, 0.25, 0.2)]
)
def test_the_corotated_stress_agrees_with_an_svd(make, dimensions):
    F = make(dimensions)
    U, _, Vt = np.linalg.svd(F)
    U[:, -1] *= np.linalg.det(U @ Vt)
    J = np.linalg.det(F)
    expected = 2 * MU * (F - U @ Vt) @ F.T + LAM * J * (J - 1) * np.eye(dimensions)
    assert stress_and_adjoint(corotated, F, F)[0] == pytest.approx(expected, abs=1e-7)


def test_a_law_cannot_branch_on_a_value():
    with pytest.raises(TypeError, match="select"):
        max(Node("input", None), 0.0)


@pytest.mark.parametrize("helper", ["principal", "corotated"])
def test_a_second_derivative_through_a_first_order_helper_raises(helper):
    def energy(F):
        if helper == "principal":
            return np.sum(Principal(F).strains ** 2)
        return np.trace(corotated.formula(F, 1.0, 1.0))

    F = (np.eye(3) + 0.1 * np.random.default_rng(0).normal(size=(3, 3)))[..., None]
    step = 1e-6 * np.outer([1, 0, 0], [0, 1, 0])[..., None]
    difference = (of_arrays(energy, F + step) - of_arrays(energy, F - step)) / 2e-6
    assert of_arrays(lambda F: gradient(energy(F), F), F)[0, 1] == pytest.approx(
        difference, rel=1e-6
    )
    with pytest.raises(ts.Error, match="first derivative only"):
        of_arrays(lambda F: gradient(gradient(energy(F), F)[0, 1], F), F)

"""A slotted neo-Hookean strap, pulled by 30%, in FElupe and scikit-fem.

Each takes the nodes and the quadratic tetrahedra, and returns the force [N]. Both are given
PARDISO, which is far faster than their default solvers.
"""

from typing import Any

import numpy as np
from netgen import occ
from pypardiso import spsolve

from taichi_sim.geometry.volume_mesh import VolumeMesh

LENGTH, PULL, MU, LAM = 0.1, 0.03, 1e5, 4e5
SCENE = {
    "integrator": "static",
    "duration": 1,
    "fps": 1,
    "gravity": [0, 0, 0],
    "bodies": {
        "strap": {
            "type": "solid",
            "shape": {
                "type": "difference",
                "of": [
                    {"type": "box", "min": [0, 0, 0], "max": [LENGTH, 0.03, 0.01]},
                    {"type": "box", "min": [0.03, 0.01, -1], "max": [0.07, 0.02, 1]},
                ],
            },
            "self_collision": False,
            "material": {"youngs_modulus": 2.8e5, "poisson_ratio": 0.4},
            "pins": {
                "wall": {"region": {"type": "plane", "point": [0, 0, 0], "normal": [1, 0, 0]}},
                "hand": {
                    "region": {"type": "plane", "point": [LENGTH, 0, 0], "normal": [-1, 0, 0]},
                    "motion": {
                        "type": "keyframes",
                        "times": [0, 1],
                        "values": [[0, 0, 0], [PULL, 0, 0]],
                    },
                },
            },
        }
    },
}


def even_mesh(size: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns Netgen's mesh of the strap, with elements of `size` [m] throughout."""
    strap = occ.Box((0, 0, 0), (100, 30, 10)) - occ.Box((30, 10, -1), (70, 20, 11))
    made = occ.OCCGeometry(strap).GenerateMesh(maxh=1000 * size, segmentsperedge=0.2)
    corners = made.Elements3D().NumPy()["nodes"][:, :4] - 1
    mesh = VolumeMesh.of_cells(made.Coordinates() / 1000, corners)
    return mesh.nodes, mesh.cells


def felupe(nodes: np.ndarray, cells: np.ndarray) -> float:
    import felupe as fem

    region = fem.RegionQuadraticTetra(fem.Mesh(nodes, cells, "tetra10"))
    field = fem.FieldContainer([fem.Field(region, dim=3)])
    body = fem.SolidBody(fem.NeoHookeCompressible(mu=MU, lmbda=LAM), field)
    held = {
        "wall": fem.Boundary(field[0], fx=0),
        "across": fem.Boundary(field[0], fx=LENGTH, skip=(True, False, False)),
        "hand": fem.Boundary(field[0], fx=LENGTH, skip=(False, True, True), value=PULL),
    }
    job = fem.Job([fem.Step([body], boundaries=held)])
    job.evaluate(solver=lambda matrix, right: spsolve(matrix.tocsr(), right), verbose=0)
    return float(fem.tools.force(field, body.assemble.vector(field), held["hand"])[0])


def scikit_fem(nodes: np.ndarray, cells: np.ndarray) -> float:
    import skfem
    from skfem.helpers import ddot, det, grad, inv, mul, transpose

    used, corners = np.unique(cells[:, :4], return_inverse=True)
    mesh = skfem.MeshTet(nodes[used].T.copy(), corners.reshape(-1, 4).T.copy())
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP2()), intorder=2)

    @skfem.LinearForm
    def residual(v: Any, w: Any) -> Any:
        return ddot(MU * w.F + w.p * w.G, grad(v))

    @skfem.BilinearForm
    def tangent(u: Any, v: Any, w: Any) -> Any:
        du, dv, G = grad(u), grad(v), w.G.value
        turned = mul(mul(G, transpose(du)), G)
        return ddot(MU * du - w.p * turned, dv) + LAM * ddot(G, du) * ddot(G, dv)

    hand = basis.get_dofs(lambda x: np.isclose(x[0], LENGTH))
    held = np.append(basis.get_dofs(lambda x: np.isclose(x[0], 0)).all(), hand.all())
    u, wanted = basis.zeros(), basis.zeros()
    wanted[hand.all("u^1")] = PULL
    while True:
        F = np.eye(3)[..., None, None] + grad(basis.interpolate(u))
        state = {"F": F, "G": transpose(inv(F)), "p": LAM * np.log(det(F)) - MU}
        forces = residual.assemble(basis, **state)
        if u.any() and np.abs(np.delete(forces, held)).max() < 1e-8 * np.abs(forces).max():
            return float(forces[hand.all("u^1")].sum())
        system = skfem.condense(tangent.assemble(basis, **state), -forces, x=wanted - u, D=held)
        u = u + skfem.solve(*system, solver=spsolve)


PEERS = {"felupe": felupe, "skfem": scikit_fem}

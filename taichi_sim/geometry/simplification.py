"""Simplifying a mesh to within a given distance of itself."""

import igl
import numpy as np

FEWEST_FACES = 12
"""A part is not simplified beyond the faces of a box."""
SHARES = (0.25, 0.5, 0.75, 0.9)
"""The shares of the faces that one round keeps. Each is used until it goes too far."""
_SAMPLES = (
    np.array([[3, 3, 0], [0, 3, 3], [3, 0, 3], [2, 2, 2], [4, 1, 1], [1, 4, 1], [1, 1, 4]]) / 6
)
"""The barycentric coordinates at which a simplified face is compared with the mesh."""


def simplified(
    vertices: np.ndarray, faces: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a mesh with fewer faces, such that each lies within `tolerance` [m] of the other.

    Connected parts are treated one by one, so that a thin wire does not hold back a large part.
    """
    faces, sources = igl.split_nonmanifold(faces)
    vertices, labels = vertices[sources], igl.facet_components(faces)[1]
    order = np.argsort(labels, kind="stable")
    all_vertices, all_faces, count = [], [], 0
    for part in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        used, own = np.unique(faces[part], return_inverse=True)
        # The quadrics have absolute thresholds, so they get the part at unit size.
        center, size = vertices[used].mean(axis=0), np.ptp(vertices[used], axis=0).max()
        points, own = _collapsed(
            (vertices[used] - center) / size, own.reshape(-1, 3), tolerance / size
        )
        all_vertices.append(center + size * points)
        all_faces.append(own + count)
        count += len(points)
    return np.vstack(all_vertices), np.vstack(all_faces)


def _collapsed(
    vertices: np.ndarray, faces: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Collapses edges by their quadric error (Garland and Heckbert 1997) while that is safe."""
    tree = igl.AABB()
    tree.init(vertices, faces)
    marks = np.vstack([vertices, vertices[faces].mean(axis=1)])

    def is_close(points: np.ndarray, triangles: np.ndarray) -> bool:
        samples = np.vstack([points, (_SAMPLES @ points[triangles]).reshape(-1, 3)])
        return bool(
            np.isfinite(points).all()
            and tree.squared_distance(vertices, faces, samples)[0].max() <= tolerance**2
            and igl.point_mesh_squared_distance(marks, points, triangles)[0].max() <= tolerance**2
        )

    best = vertices, faces
    for share in SHARES:
        while (count := len(best[1])) > FEWEST_FACES:
            points, triangles = igl.qslim(
                np.asfortranarray(best[0]),
                np.asfortranarray(best[1], np.int32),
                max(int(share * count), FEWEST_FACES),
            )[:2]
            fewer = np.ascontiguousarray(points), np.ascontiguousarray(triangles)
            if not 0 < len(triangles) < count or not is_close(*fewer):
                break
            best = fewer
    return best

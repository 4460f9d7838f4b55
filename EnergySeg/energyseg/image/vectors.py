"""Arrays of vectors, whose components lie along the last axis."""

import numpy as np

from energyseg.core.volume import Array


def normalise_vectors(vectors: Array) -> Array:
    """Return unit vectors. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)

import hashlib

import numpy as np
import pytest

MAX_CACHED_BYTES = 1_000_000_000


@pytest.fixture(scope="session", autouse=True)
def cache_network_outputs():
    """Many tests segment the same image, and the networks take most of that time."""
    from energyseg.methods.network import onnxruntime  # with its telemetry disabled

    run, cache = onnxruntime.InferenceSession.run, {}

    def run_cached(session, output_names, inputs, *arguments):
        key = (session, repr(output_names), *map(compute_array_key, inputs.values()))
        outputs = cache.pop(key, None) or run(session, output_names, inputs, *arguments)
        cache[key] = outputs
        while sum(entry[0].nbytes for entry in list(cache.values())) > MAX_CACHED_BYTES:
            cache.pop(next(iter(cache)), None)
        return [output.copy() for output in outputs]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", run_cached)
        yield


def compute_array_key(array):
    return array.shape, array.dtype, hashlib.sha1(np.ascontiguousarray(array)).digest()

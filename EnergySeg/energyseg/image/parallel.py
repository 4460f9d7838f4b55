"""Compilation of inner loops, and their distribution over threads.

Kernels are serial and release the GIL; plain threads run them on chunks. That compiles several
times faster than numba's own parallel mode and needs none of its threading layers.
"""

import contextlib
import itertools
import logging
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event  # numba's documented Event API
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

from energyseg.core.progress import COMPILATION_NOTICE, Progress
from energyseg.core.volume import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")

# Without "nnan" and "ninf": solvers use infinity for "not reached".
_FAST_MATH = {"contract", "arcp", "nsz", "reassoc"}
_MIN_PARALLEL_VOXELS, _MIN_DISPATCHED_VOXELS = 1_000_000, 200_000


class _CompileNotice(event.Listener):
    """Logs why a first run is slow. Numba sends no event for cached code."""

    level = logging.WARNING

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("energyseg."):
            logging.getLogger("energyseg").log(self.level, COMPILATION_NOTICE)
            self.level = logging.DEBUG

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]


class _KernelCache(FunctionCache):
    """Numba's disk cache, with a faster first load. A damaged or unwritable file is no error."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports everything that numba can compile, and scipy.linalg, which
        # takes a third of a short command. Compiled code needs only the memory runtime.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except (EOFError, pickle.UnpicklingError, OSError):
            with contextlib.suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(EOFError, pickle.UnpicklingError, OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def compile_kernel(function: Function) -> Function:
    """Compile on first use and cache on disk."""
    kernel: Any = numba.njit(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    try:
        kernel._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:  # none of numba's cache directories is writable
        _warn_about_missing_cache()
    return cast(Function, kernel)


@cache
def _warn_about_missing_cache() -> None:
    logging.getLogger("energyseg").warning(
        "Compiled code can't be cached, so every run compiles it. Set NUMBA_CACHE_DIR to a "
        "writable directory."
    )


def inline_kernel(function: Function) -> Function:
    """Compile into each calling kernel, which avoids reference counting of array arguments."""
    return cast(Function, numba.njit(inline="always")(function))


def get_thread_count() -> int:
    """Return the number of cores, or NUMBA_NUM_THREADS if that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(thread_name_prefix="energyseg")


def parallel_for(function: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
    """Call `function(start, stop, *arguments)` on one chunk of range(count) per core."""
    chunk_count = min(get_thread_count(), count)
    if chunk_count <= 1:
        return [function(0, count, *arguments)]
    bounds = [count * n // chunk_count for n in range(chunk_count + 1)]
    return run_in_parallel(
        *(partial(function, *bounds[n : n + 2], *arguments) for n in range(chunk_count))
    )


def parallel_for_rows(
    function: Callable[..., Any], row_count: int, voxel_count: int, *arguments: Any
) -> None:
    """Run `parallel_for`, on one thread if `voxel_count` is too small to repay a dispatch."""
    if voxel_count < _MIN_DISPATCHED_VOXELS:
        function(0, row_count, *arguments)
    else:
        parallel_for(function, row_count, *arguments)


def parallel_map(
    function: Callable[[Any], Value], items: Sequence[Any], progress: Progress, batch_size: int = 0
) -> list[Value]:
    """Map in batches, by default of one item per core. `progress` runs on the calling thread."""
    results: list[Value] = []
    while batch := items[len(results) :][: batch_size or get_thread_count()]:
        results += run_in_parallel(*(partial(function, item) for item in batch))
        progress(len(results) / len(items))
    return results


def as_float32(array: Array, *, copy: bool = False) -> Array:
    """Return a contiguous array. Large ones are converted in parallel, as page faults dominate."""
    is_ready = array.dtype == np.float32 and array.flags.c_contiguous and not copy
    if is_ready or array.size < _MIN_PARALLEL_VOXELS:
        return array.astype(np.float32, "C", copy=copy)
    out = np.empty(array.shape, np.float32)
    parallel_for(lambda start, stop: np.copyto(out[start:stop], array[start:stop]), len(array))
    return out


def run_in_parallel(*jobs: Callable[[], Any]) -> list[Any]:
    """Run independent jobs at once and return their results in order.

    The calling thread runs the first job, which may therefore report progress. It waits only for
    jobs that have started, so calls can nest, and a busy core delays nothing.
    """
    results, pending = [None] * len(jobs), deque(range(1, len(jobs)))

    def run_jobs(indices: Iterable[int]) -> None:
        try:
            for index in itertools.chain(indices, _iter_popped(pending)):
                results[index] = jobs[index]()
        finally:
            pending.clear()  # after an error, no more jobs start

    futures = [
        _get_pool(os.getpid()).submit(run_jobs, ())
        for _ in range(min(get_thread_count(), len(jobs)) - 1)
    ]
    try:
        run_jobs([0] if jobs else ())
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error
    return results


def _iter_popped(queue: deque[int]) -> Iterator[int]:
    """Several threads can consume `queue`, as `popleft` is atomic."""
    with contextlib.suppress(IndexError):
        while True:
            yield queue.popleft()

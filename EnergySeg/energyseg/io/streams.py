"""Reading voxels in chunks, so that decompression holds no second copy of them."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from energyseg.core.volume import Array

GZIP_MAGIC = b"\x1f\x8b"
_ZLIB_OR_GZIP_WINDOW_BITS = 47
# Each chunk waits for the GIL several times, which is slow while another thread imports.
_CHUNK_BYTES = 2**21


def iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def iter_decompressed(file: IO[bytes]) -> Iterator[bytes]:
    """Yield checksummed gzip or zlib data. Unlike `gzip.open`, ignore any bytes after it."""
    decompressor, pending = isal_zlib.decompressobj(_ZLIB_OR_GZIP_WINDOW_BITS), b""
    while True:
        pending = pending or file.read(_CHUNK_BYTES)
        yield (chunk := decompressor.decompress(pending, _CHUNK_BYTES))
        if decompressor.eof:
            pending = decompressor.unused_data + file.read(len(GZIP_MAGIC))
            if not pending.startswith(GZIP_MAGIC):
                return
            decompressor = isal_zlib.decompressobj(_ZLIB_OR_GZIP_WINDOW_BITS)
        elif pending or chunk:
            pending = decompressor.unconsumed_tail
        else:
            raise EOFError("the compressed data is incomplete")


def read_voxels(
    chunks: Iterable[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0
) -> Array:
    """Return the array that starts `offset` bytes into `chunks`, which are all consumed."""
    array = np.empty(shape, dtype)
    buffer, position = array.reshape(-1).view(np.uint8).data, -offset
    for chunk in chunks:
        start, stop = max(position, 0), min(position + len(chunk), len(buffer))
        if start < stop:
            buffer[start:stop] = memoryview(chunk)[start - position : stop - position]
        position += len(chunk)
    if position < len(buffer):
        raise EOFError("the voxel data is incomplete")
    return array

"""The lowest and highest value in each block of a log's rows, from which a huge log is drawn without reading it."""

import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from twinloop.fields import Array, Shape

BLOCK_ROWS = 1024
_WIDE = 16
"""From this many elements on, it is faster to go along the rows than down each column."""
_CHUNK_COLUMNS = 4
_MAX_CHUNK_BLOCKS = 512
_CHUNKS_BYTES = 2**18
"""An append touches one chunk for every few columns. Together they stay within this."""


def extremes_of(values: NDArray[Any], starts: NDArray[Any]) -> Array:
    """By block of rows and then element, the minimum and maximum. NaN only where a block holds nothing else."""
    flat = values.reshape(len(values), -1)
    found = np.empty((len(starts), flat.shape[1], 2))
    for side, pick in enumerate((np.fmin, np.fmax)):
        if flat.shape[1] < _WIDE:
            found[..., side] = pick.reduceat(flat, starts)
        else:
            found[..., side] = [pick.reduce(block) for block in np.split(flat, starts[1:])]
    return found


def telling_rows(time: Array, values: NDArray[Any], edges: Array) -> NDArray[np.intp]:
    """The first, lowest, highest and last row between each edge and the next, and one of any gap of NaN."""
    starts = np.unique(np.append(0, np.searchsorted(time, edges)))
    starts = starts[starts < len(time)]
    counts = np.diff(starts, append=len(time))
    keep = [starts, starts + counts - 1]
    for element in values.reshape(len(time), -1).T:
        marks = [element == np.repeat(pick.reduceat(element, starts), counts) for pick in (np.fmin, np.fmax)]
        for rows in map(np.flatnonzero, (*marks, element != element)):
            firsts = np.searchsorted(rows, starts)
            keep.append(rows[firsts[firsts < len(rows)]])
    return np.unique(np.concatenate(keep))


def create_extremes(file: h5py.File, channel: int, shapes: Sequence[Shape]) -> None:
    """The empty dataset of a channel whose signals have these shapes. Its first column is the time."""
    width = 1 + sum(map(math.prod, shapes))
    chunk = (min(max(_CHUNKS_BYTES // (16 * width), 8), _MAX_CHUNK_BLOCKS), min(width, _CHUNK_COLUMNS), 2)
    name = f"extremes/{channel}"
    file.create_dataset(name, (0, width, 2), float, maxshape=(None, width, 2), chunks=chunk, fill_time="never")


class ExtremesWriter:
    """Follows the rows of one channel, and appends each block once it is complete."""

    def __init__(self, file: h5py.File, channel: int) -> None:
        self._dataset = file[f"extremes/{channel}"]
        self._open_block = np.full(self._dataset.shape[1:], np.nan)

    def append(self, earlier_rows: int, columns: Sequence[NDArray[Any]]) -> None:
        """Take the next rows: first the times, and then each signal that has elements."""
        rows = earlier_rows + len(columns[0])
        done, now_done = earlier_rows // BLOCK_ROWS, rows // BLOCK_ROWS
        starts = np.maximum(np.arange(done * BLOCK_ROWS, rows, BLOCK_ROWS) - earlier_rows, 0)
        blocks = np.concatenate([extremes_of(each, starts) for each in columns], axis=1)
        blocks[0, :, 0] = np.fmin(blocks[0, :, 0], self._open_block[:, 0])
        blocks[0, :, 1] = np.fmax(blocks[0, :, 1], self._open_block[:, 1])
        self._open_block[:] = blocks[-1] if rows % BLOCK_ROWS else np.nan
        if now_done > done:
            self._dataset.resize(now_done, axis=0)
            self._dataset[done:] = blocks[: now_done - done]

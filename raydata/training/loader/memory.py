"""The memory of batches is used again, since fresh pages cost more than filling them does."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np


class BatchMemory:
    """A block returns only when the last array or tensor that views it is gone, so a batch that
    the program keeps is never written over."""

    def __init__(self, spare_blocks: int) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=spare_blocks)

    def empty(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        block = self._block(size)
        # Views of this array refer to it, and not to the block, since a memoryview lies between.
        array = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(array, self._spare.append, block)
        return array.view(dtype).reshape(shape)

    def _block(self, size: int) -> np.ndarray:
        for _ in range(len(self._spare)):
            try:
                block = self._spare.popleft()
            except IndexError:  # another thread took the last
                break
            if size <= len(block) <= 2 * size:
                return block
            self._spare.append(block)
        return np.empty(size, np.uint8)

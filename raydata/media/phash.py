"""A perceptual hash has 256 bits, which rescaling and recompressing barely change.

Each bit is the sign of one of the 16 x 16 lowest frequencies of a picture's luma. The usual 64 bits
are too few: among a million photos, unrelated ones come as close as copies do.
Stored hashes are compared with new ones, so any change here needs a new version of the stats stage.
"""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from raydata.core import seeds
from raydata.media.measures import Sums, cell_edges

BITS = 256
_BANDS = 16
# A photo's amplitudes fall with their frequency. This levels them, and leaves out the mean.
_WEIGHTS = np.hypot(*np.mgrid[:_BANDS, :_BANDS]).ravel()
_FLAT = 2.0  # a weaker spectrum is noise of a few grey levels; photos have 50 and more
_STILL = 0.1  # motion below this share of a clip's spectrum is mostly compression noise
# In stripes, gradients and symmetric drawings most frequencies are zero, and noise would pick their
# signs. So each frequency also gets a little of all the others, with fixed random signs.
_LEAK = 0.2
_SIGNS = np.where(seeds.mixed(np.arange(BITS**2), 0) & np.uint64(1), 1, -1).reshape(BITS, BITS)
_MIX = (np.eye(BITS) + _LEAK * _SIGNS / BITS**0.5).astype(np.float32)


def phash(frames: Sequence[Sums]) -> bytes | None:
    """Hash a picture, or some frames of a clip. The result is None if they are flat."""
    spectra = [_spectrum(frame) for frame in frames]
    if (strength := max(map(np.linalg.norm, spectra))) < _FLAT:
        return None
    features = still = sum(spectra[1:], spectra[0]) / len(spectra)
    if len(spectra) > 1:
        # Clips from a fixed camera share their background, so what moves counts as much as it.
        motion = sum(np.roll(each - still, 67 * at) for at, each in enumerate(spectra, 1))
        features = still + motion * strength / (np.linalg.norm(motion) + _STILL * strength)
    return np.packbits(_MIX @ features.astype(np.float32) > 0).tobytes()


def colour_hash(colour: Sequence[float]) -> bytes:
    """Hash a flat picture. The result is far from every other hash, but for that of the same RGB
    colour."""
    return hashlib.sha256(bytes(round(level / 5) for level in colour)).digest()


def _spectrum(sums: Sums) -> np.ndarray:
    width, height = sums.size
    return (_cosines(height) @ sums.cells @ _cosines(width).T).ravel() * _WEIGHTS


@functools.lru_cache(1024)
def _cosines(length: int) -> np.ndarray:
    """Return each frequency's mean over each cell of a side. The cells may differ in size by a
    pixel."""
    edges = cell_edges(length)
    integrals = edges * np.sinc(np.outer(np.arange(_BANDS), edges / length))
    return np.diff(integrals) / np.diff(edges) / length

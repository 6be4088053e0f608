"""Generated pictures, and the reference that their pixels are held against."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def photo(width=200, height=150, seed=0):
    """Smooth shapes with finer detail on them, and no symmetry."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(
            random.integers(0, 256, (2 + height // cell, 2 + width // cell, 3), np.uint8)
        )
        for cell in (60, 6)
    ]
    coarse, fine = (layer.resize((width, height), Image.Resampling.BICUBIC) for layer in layers)
    return Image.blend(coarse, fine, 0.2)


def encoded(image, format="jpeg", orientation=None, **settings):
    if orientation:
        settings["exif"] = Image.Exif()
        settings["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    image.save(buffer, format, **{"quality": 92, **settings})
    return buffer.getvalue()


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def photo_folder(root, classes=("cat", "dog"), each=6, size=(80, 60)):
    for c, name in enumerate(classes):
        for n in range(each):
            put(root / name / f"{n:04d}.jpg", encoded(photo(*size, seed=1000 * c + n)))
    return root


def opened(data):
    return Image.open(io.BytesIO(data))


def reference(data, size=256, turned=True):
    from torchvision.transforms import functional

    rgb = (ImageOps.exif_transpose(opened(data)) if turned else opened(data)).convert("RGB")
    return np.asarray(functional.center_crop(functional.resize(rgb, size), size))


def psnr(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    assert a.shape == b.shape
    return 10 * np.log10(255**2 / max(1e-9, np.mean((a - b) ** 2)))


def tree(folder):
    """Every file's bytes, to show that nothing was touched."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

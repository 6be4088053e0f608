"""`annotate --vae` stores each picture's latent at its aspect bucket, for diffusion training."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydata.columns import ColumnType, Image, Viewport
from raydata.columns.value import Integers
from raydata.core.errors import BadInput, UsageError, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.ledger import NOTES, Entry
from raydata.core.limits import MAX_PIXELS
from raydata.core.records import Row
from raydata.media import geometry
from raydata.media.buckets import Buckets
from raydata.media.geometry import Size, Warp, Window
from raydata.stages.hub import loading
from raydata.stages.stage import Batch, Stage
from raydata.stages.stats import Pictures, stretch_notes
from raydata.store.job import Job

LATENT, ORIGINAL, CROP = "latent", "original_size", "crop_top_left"
_PIXELS_IN_A_PASS = {"cpu": 1 << 18, "cuda": 1 << 22}
_LATENT_STEP = 8  # a latent's sides are multiples of this, as a U-Net halves them three times
_SCALED_UP = Entry(
    "scaled_up", "pictures that were scaled up for the VAE", remedy="a smaller --size avoids that"
)
_SHRUNK = Entry(
    "scaled_up",
    "pictures that the build had made smaller than their bucket",
    remedy="a build with --encode keep has all their pixels",
)


class Vae:
    """A VAE is a diffusers `AutoencoderKL`, or the one in a pipeline's folder `vae`."""

    def __init__(self, name: str, device: str | None = None) -> None:
        import torch

        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        with loading(f"the VAE {name}", "diffusers") as library:
            kind, folder = library.AutoencoderKL, None
            try:
                config = kind.load_config(name)
            except OSError:
                config = kind.load_config(name, subfolder=(folder := "vae"))
            if config.get("_class_name") != kind.__name__:
                raise ValueError(
                    f"it is {config.get('_class_name', 'no diffusers model')}, not AutoencoderKL"
                )
            # SDXL's overflows in float16.
            model, loaded = kind.from_pretrained(
                name, subfolder=folder, torch_dtype=torch.float32, output_loading_info=True
            )
        if lacking := sorted(loaded["missing_keys"]):
            raise UsageError(f"{name} lacks some of its model's weights, such as {lacking[0]}.")
        self.model, self.config = model.to(self.device).eval(), model.config
        if self.config.in_channels != 3:
            raise UsageError(f"{name} takes {self.config.in_channels} channels, and not RGB.")
        self.factor = 2 ** (len(self.config.block_out_channels) - 1)

    @property
    def _scaling(self) -> list[Any]:
        names = "scaling_factor", "shift_factor", "latents_mean", "latents_std"
        return [self.config.get(name) for name in names]

    def digest(self) -> str:
        return fingerprint([sorted(self.model.state_dict().items()), self._scaling])

    def encode(self, pictures: np.ndarray) -> np.ndarray:
        """Return the posterior's mean for uint8 (N, H, W, 3), scaled for a diffusion model."""
        import torch

        def per_channel(values: Any) -> torch.Tensor:
            return torch.tensor(values, device=self.device).view(-1, 1, 1)

        factor, shift, mean, deviation = self._scaling
        pixels = torch.from_numpy(pictures).to(self.device).permute(0, 3, 1, 2)
        with torch.inference_mode():
            latents = self.model.encode(pixels / 127.5 - 1).latent_dist.mode()
            latents = (latents - per_channel(mean or shift or 0.0)) * factor
            return (latents / per_channel(deviation or 1.0)).half().cpu().numpy()


class Fitted(NamedTuple):
    """A picture has been scaled to cover its bucket, and cropped around its centre."""

    pixels: np.ndarray
    original: list[int]  # height and width, as SDXL takes them
    crop: list[int]  # top and left, in the original scaled as `pixels` are
    notes: tuple[Entry, ...]


class EncodeLatents:
    def __init__(self, name: str, picture: str, kind: ColumnType) -> None:
        self._vae, self._picture, self._kind = Vae(name), picture, kind

    def __call__(self, batch: Batch) -> Batch:
        pictures: list[Fitted | None] = batch[self._picture]
        latents: list[Any] = [None] * len(pictures)
        for places in self._passes(pictures):
            pixels = np.stack([picture.pixels for at in places if (picture := pictures[at])])
            for at, latent in zip(places, self._vae.encode(pixels), strict=True):
                if not np.isfinite(latent).all():
                    raise BadInput("not_finite", "its latent does not fit float16")
                latents[at] = latent
        stretched = stretch_notes(self._kind, 1).get(NOTES, [()])[0]
        return {
            LATENT: latents,
            ORIGINAL: [picture and picture.original for picture in pictures],
            CROP: [picture and picture.crop for picture in pictures],
            NOTES: [picture.notes + stretched if picture else () for picture in pictures],
        }

    def _passes(self, pictures: list[Fitted | None]) -> Iterator[list[int]]:
        by_shape = defaultdict(list)
        for at, picture in enumerate(pictures):
            if picture:
                by_shape[picture.pixels.shape].append(at)
        for (height, width, _), places in by_shape.items():
            step = max(1, _PIXELS_IN_A_PASS[self._vae.device] // (height * width))
            yield from (places[start : start + step] for start in range(0, len(places), step))


class LatentStage(Stage):
    takes_any_gpu = True

    def __init__(self, name: str, size: Size, job: Job) -> None:
        if not job.spec.image:
            raise UsageError(f"{opt('vae')} needs a column of single images, and there is none.")
        self._pictures, vae = Pictures.of(job), Vae(name, "cpu")
        step = _LATENT_STEP * vae.factor
        if min(size) < step or size[0] * size[1] > MAX_PIXELS:
            raise UsageError(
                f"{opt('size')} must be at least {step} for {name}, and a picture's size."
            )
        self._buckets = Buckets(size, step)
        self.seconds_per_row = size[0] * size[1] / 50_000
        pair = pa.list_(pa.int32())
        super().__init__(
            functools.partial(EncodeLatents, name, self._pictures.name, self._pictures.kind),
            columns={LATENT: np.float16, ORIGINAL: pair, CROP: pair},
            inputs=self._pictures.inputs,
            version=f"{vae.digest()} at {size[0]}x{size[1]}",
        )
        self.name = "latents"
        self.columns |= dict.fromkeys((ORIGINAL, CROP), Integers())

    def identity(self) -> str:
        """Its version has the model's digest, so a model's folder may move."""
        return f"{self.name} version {self.version}"

    def load(self, name: str, kind: ColumnType, rows: list[Row]) -> list[Any]:
        if name != self._pictures.name or not isinstance(kind, Image):
            return rows
        return [self._fitted(kind, row[name], row) if row[name] else None for row in rows]

    def _fitted(self, kind: Image, stored: bytes, row: Row) -> Fitted:
        seen: list[Any] = []

        def window(size: Size) -> Window:
            left, top, right, bottom = self._pictures.window(size, row).box  # without padding
            inside = int(right - left), int(bottom - top)
            bucket = self._buckets.size_for(inside)
            box = np.add(
                geometry.resize_then_crop(inside, bucket, bucket, None).box, (left, top) * 2
            )
            seen[:] = size, Window(tuple(box.tolist()), bucket)
            return seen[1]

        pixels = kind.photo(stored, row, Viewport(window))
        size, own = seen
        original, built = self._pictures.made_from(size, row)
        scale, _, left, _, _, top = Warp.of(built).then(Warp.of(own)).matrix
        is_enlarged = own.size[0] > 1.05 * (own.box[2] - own.box[0])
        notes = (_SCALED_UP,) if scale > 1.05 else (_SHRUNK,) if is_enlarged else ()
        rgb = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
        return Fitted(
            rgb, [original[1], original[0]], [max(0, round(-top)), max(0, round(-left))], notes
        )

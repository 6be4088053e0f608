"""What `dedup` finds among real photos, and what a million rows cost it."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps
from support.datasets import shard_of

import raydata
from benchmarks import inputs
from benchmarks.harness import chosen, measure, table
from raydata import columns
from raydata.columns.roles import PerceptualHash
from raydata.curation.dedup.vectors import Dataset
from raydata.sources.listing import reference_table
from raydata.store import plan
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job, Manifest
from raydata.store.layout import Layout

MODEL = "facebook/dinov2-small"


def cropped(share: float, place: float) -> Callable[[Image.Image], Image.Image]:
    def crop(image: Image.Image) -> Image.Image:
        width, height = (round(side * share) for side in image.size)
        left, top = round((image.width - width) * place), round((image.height - height) * place)
        return image.crop((left, top, left + width, top + height))

    return crop


# name -> the change, the suffix and the quality
COPIES = {
    "rescaled to half": (lambda i: i.resize((i.width // 2, i.height // 2)), "jpg", 90),
    "saved at quality 50": (lambda i: i, "jpg", 50),
    "converted to PNG": (lambda i: i, "png", 0),
    "cropped to 98% of each side": (cropped(0.98, 0.5), "jpg", 90),
    "cropped to 90%": (cropped(0.9, 0.5), "jpg", 90),
    "cropped to 75%, at a corner": (cropped(0.75, 0), "jpg", 90),
}


def marked(out: Path | str) -> dict[str, str]:
    """Each row's key, and that of the row that is kept in its place."""
    rows = Dataset.at(out).read(["key", "duplicate_of"])
    keys, originals = (rows[name].to_pylist() for name in ("key", "duplicate_of"))
    return {key: original or key for key, original in zip(keys, originals, strict=True)}


def main(arguments: argparse.Namespace) -> None:
    """Every photo and its copies in one dataset, built with the default options. The photos must
    all be distinct. `--counts` takes only so many of them."""
    photos = inputs.smallest(arguments.photos)[: arguments.counts[0] if arguments.counts else None]
    folder, out = inputs.fresh("copies"), inputs.fresh("copies-shards")
    folder.mkdir()
    for number, path in enumerate(photos):
        (folder / f"{number}-original.jpg").write_bytes(path.read_bytes())
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        for kind, (change, suffix, quality) in enumerate(COPIES.values()):
            change(image).save(folder / f"{number}-{kind}.{suffix}", quality=quality)
    raydata.build(raydata.ImageFolder(folder), out)
    rows = {name: {"": name} for name in [*COPIES, "distinct photos joined"]}
    for method in chosen(["hash", "embeddings"], arguments.sets):
        if method == "embeddings":
            raydata.annotate(out, image_encoder=MODEL)
        raydata.dedup(out, embeddings=method == "embeddings")
        kept = {key.partition(".")[0]: original for key, original in marked(out).items()}
        for kind, name in enumerate(COPIES):
            found = [kept[f"{n}-{kind}"] == kept[f"{n}-original"] for n in range(len(photos))]
            rows[name][method] = f"{np.mean(found):.1%}"
        wrong = {key.split("-")[0] for key in kept if key.split("-")[0] != kept[key].split("-")[0]}
        rows["distinct photos joined"][method] = f"{len(wrong)} of {len(photos):,}"
    table("Copies that are joined to their photo", list(rows.values()))


def synthetic(count: int, width: int, noise: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of vectors, and the number of the picture that each shows.

    Pictures come in 2,000 themes, whose sizes follow Zipf's law, so that the largest has an eighth
    of them. Two of one theme have a cosine of 0.3 to 0.75, and in the largest 0.75: hashes 59 bits
    apart, like the views of one car in one studio. A tenth of the rows are copies, each with up to
    `noise` added. Another tenth show picture 0: half as it is, and half as such copies.
    """
    random, block = np.random.default_rng(0), 10_000
    themes = random.standard_normal((2000, width), np.float32)
    shares = np.r_[0.75, random.uniform(0.3, 0.75, 1999)].astype(np.float32)[:, None]
    odds = 1 / np.arange(1, 2001)
    placeholder, earlier = random.standard_normal(width, np.float32), None
    for start in range(0, count, block):
        theme = random.choice(2000, block, p=odds / odds.sum())
        own = random.standard_normal((block, width), np.float32)
        vectors = shares[theme] ** 0.5 * themes[theme] + (1 - shares[theme]) ** 0.5 * own
        pictures = np.arange(start, start + block) + 1
        earlier = earlier or (vectors.copy(), pictures.copy())
        vectors[:1000], pictures[:1000] = earlier[0][-1000:], earlier[1][-1000:]
        vectors[1000:2000], pictures[1000:2000] = placeholder, 0
        earlier = vectors.copy(), pictures.copy()
        vectors[:1500] += random.uniform(0, noise, (1500, 1)) * own[:1500]
        order = random.permutation(block)
        yield vectors[order], pictures[order]


def synthetic_dataset(count: int, method: str) -> tuple[DatasetFolder, np.ndarray]:
    """Its rows have a hash or an embedding, and a few bytes in place of a picture."""
    by_hash, random = method == "hash", np.random.default_rng(1)
    kind = PerceptualHash() if by_hash else columns.Tensor.of("float32", (384,))
    sides = dict.fromkeys(["original_width", "original_height"], columns.Value(pa.int32()))
    types = {"key": columns.Key(), "image": columns.Image(), **sides, "vector": kind}
    folder = DatasetFolder.at(inputs.fresh("many-duplicates"))
    job = Job("write", Layout().recorded(), types, [], shard_size=10_000)
    keys = [f"{number:09d}" for number in range(count)]
    references = {"key": keys, "source": keys, "size": random.integers(10**4, 10**6, count)}
    job = plan.extend(folder, job, plan.regrouped([reference_table(references)], 10_000))
    receipts, shown = [], []
    for number, (vectors, pictures) in enumerate(synthetic(count, 256 if by_hash else 384, 0.15)):
        cells = np.packbits(vectors > 0, axis=1) if by_hash else vectors
        sizes = random.integers(200, 2000, (len(cells), 2)).tolist()
        rows = (
            {
                "key": keys[number * 10_000 + at],
                "image": vectors[at, :4].tobytes(),
                **dict(zip(sides, sizes[at], strict=True)),
                "vector": cell.tobytes().hex() if by_hash else cell.tobytes(),
            }
            for at, cell in enumerate(cells)
        )
        receipts.append(shard_of(folder, job.spec, number, rows))
        shown.append(pictures)
    folder.finish(Manifest(job, receipts))
    return folder, np.concatenate(shown)


_DEDUP = """
import json, sys, time, psutil, raydata
from benchmarks.harness import high_water
raydata.dedup(sys.argv[1], embeddings=sys.argv[2] == "embeddings")
print(json.dumps([time.process_time(), high_water(psutil.Process())]))
"""


def million(arguments: argparse.Namespace) -> None:
    """`--sets embeddings` compares vectors of 384 numbers in place of hashes."""
    count = -(-arguments.counts[0] // 10_000) * 10_000 if arguments.counts else 10**6
    rows = []
    for method in chosen(["hash", "embeddings"], arguments.sets or ["hash"]):
        folder, pictures = synthetic_dataset(count, method)
        done = measure([sys.executable, "-c", _DEDUP, folder.uri, method])
        cpu, peak = json.loads(done.output.splitlines()[-1])
        kept = np.array([int(key) for key in marked(folder.uri).values()])
        is_copy, right = kept != np.arange(count), pictures[kept] == pictures
        usual = pictures[pictures > 0]
        found = (is_copy & right)[pictures > 0].sum() / (len(usual) - len(np.unique(usual)))
        rows.append(
            {
                "": method,
                "seconds": f"{done.seconds:.0f}",
                "CPU seconds": f"{cpu:.0f}",
                "peak MB": f"{peak / 1e6:,.0f}",
                "copies found": f"{found:.2%}",
                "placeholders kept": len(np.unique(kept[pictures == 0])),
                "distinct rows joined": int((~right).sum()),
            }
        )
    table(f"`dedup` of {count:,} rows, a tenth of them one placeholder", rows)

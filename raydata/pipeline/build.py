"""`raydata.build` turns a source into shards."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.decoders.decoder import Transform
from raydata.pipeline.driver import check_result, run_build
from raydata.pipeline.dry_run.forecast import forecast
from raydata.pipeline.request import Request
from raydata.sources.listing import Source
from raydata.stages.stage import Stage
from raydata.store.census import logged_summary
from raydata.store.folder import DatasetFolder


def _build(source: Source, out: storage.PathLike, **options: Any) -> dict[str, Any]:
    own = {name: options.pop(name) for name in ("transform", "version", "columns", "stages")}
    request = Request(source, options, **own)
    folder = DatasetFolder.at(out)
    if request.run.dry_run:
        return forecast(request, folder).to_json()
    result = run_build(request, folder)
    check_result(result, request.run.max_failures)
    if counts := result.counts:
        level = logging.WARNING if counts.removed else logging.INFO
        logging.getLogger("raydata").log(level, "%s: inputs: %s.", folder.uri, counts)
    return logged_summary(folder, result.manifest, log=bool(result.built))


@implemented_by(_build)
def build(
    source: Source,
    out: storage.PathLike,
    *,
    transform: Transform | None = None,
    version: str | None = None,
    columns: Mapping[str, pa.DataType] | None = None,
    stages: Sequence[Stage] = (),
    size: int | str | tuple[int, int] | None = None,
    fit: str | None = None,
    no_upscale: bool | None = None,
    mode: str | None = None,
    srgb: bool | None = None,
    encode: str | None = None,
    quality: int | None = None,
    format: str | None = None,
    shard_size: int | None = None,
    shuffle: int | None = None,
    limit: int | None = None,
    lmdb_key: str | None = None,
    workers: int | None = None,
    max_failures: float | None = None,
    overwrite: bool | None = None,
    append: bool | None = None,
    update: bool | None = None,
    dry_run: bool | None = None,
    drop_lost: bool | None = None,
    decode_timeout: float | None = None,
    address: str | None = None,
    verbose: bool | None = None,
    text_encoder: str | None = None,
    # Images and pairs
    dtype: str | None = None,
    bands: int | str | Sequence[int] | None = None,
    range: str | tuple[float, float] | None = None,
    nodata: float | None = None,
    band_axis: str | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    # Pairs
    target: str | None = None,
    mask_map: storage.PathLike | Mapping[Any, int] | None = None,
    mask_ignore: int | None = None,
    # Videos
    clip_len: int | None = None,
    clips_per_video: int | None = None,
    sample: str | None = None,
    frame_step: int | str | tuple[int, int] | None = None,
    fps: float | None = None,
    short: str | None = None,
    random_crop: bool | None = None,
    random_flip: bool | None = None,
    seed: int | None = None,
    frames: bool | None = None,
    scenes: bool | None = None,
    folder_fps: float | None = None,
    audio: bool | None = None,
    audio_rate: int | None = None,
    audio_channels: int | None = None,
    # URLs
    timeout: float | None = None,
    max_bytes: int | None = None,
    retries: int | None = None,
    connections: int | None = None,
    per_host: int | None = None,
    user_agent: str | None = None,
    allow_private: bool | None = None,
    ignore_robots: bool | None = None,
    placeholders: str | None = None,
    no_verify_tls: bool | None = None,
    ignore_outage: bool | None = None,
    retry_failed: bool | None = None,
    min_size: int | None = None,
    max_area: int | None = None,
    max_aspect: float | None = None,
    keep_exif: bool | None = None,
) -> dict[str, Any]:
    """Build shards from `source` in the folder `out`, or finish those that are there.

    Args:
        source: An ImageFolder, PairFolders, VideoFolder or UrlTable.
        out: A folder, or an s3:// or gs:// prefix.
        transform: Takes each decoded sample, a dict, and returns it, or None to drop it.
        version: Identifies `transform` in place of a fingerprint of its code and values. Give it
            to one that fills a cache or notes the time, and change it when the rows would change.
        columns: The Arrow types of the columns that `transform` adds.
        stages: They add columns to batches of rows, in this order.

    The other arguments are the options of the matching command, with underscores. None takes
    the command's default, which `raydata images --help` and the like show.

    Returns:
        What `raydata inspect --json` prints, or with `dry_run` what `--dry-run --json` does.

    Raises:
        RaydataError: Too many inputs failed, or the request does not fit the dataset at `out`.
    """

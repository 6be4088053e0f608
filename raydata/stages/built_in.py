"""`annotate`'s options name the built-in stages, and a dataset records them for a repair."""

from collections.abc import Mapping
from typing import Any

from raydata.core.errors import UsageError, opt
from raydata.core.options import positive_pair
from raydata.stages.image import image_stages
from raydata.stages.latents import LatentStage
from raydata.stages.stage import Stage
from raydata.stages.stats import StatsStage
from raydata.stages.text import TextStage
from raydata.store.job import Annotation, Job


def stages_for(
    options: Mapping[str, Any], job: Job, existing: Mapping[str, Annotation] | None = None
) -> list[Stage]:
    """Return the stages for one of `stats`, `image_encoder`, `text_encoder` and `vae`.

    They continue the `existing` columns as those were begun.
    """
    if "image_encoder" in options:
        column = options.get("embedding_col")
        return image_stages(options["image_encoder"], job, column, existing or {})
    if "text_encoder" in options:
        if "caption" not in job.columns:
            raise UsageError(f"{opt('text_encoder')} needs captions, and the dataset has none.")
        return [TextStage(options["text_encoder"])]
    if "vae" in options:
        return [LatentStage(options["vae"], positive_pair("size", options["size"], "x"), job)]
    return [StatsStage(job)]

"""Train a small text-to-image model from stored latents and text embeddings, with Ray Train.

First run `raydata annotate DIR --vae NAME --size N --text-encoder NAME`. No picture is read. The
model learns by flow matching, and the score is its loss on the validation rows: lower is better.
"""

from typing import Any

import loop
import torch
from diffusers import UNet2DConditionModel
from torch import nn


class Denoiser(nn.Module):
    """This U-Net is told each picture's original size and crop, as SDXL's is."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        channels, words = len(data[0]["latent"]), data[0]["text_embedding"].shape[1]
        self.unet = UNet2DConditionModel(
            in_channels=channels,
            out_channels=channels,
            block_out_channels=(32, 64),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            layers_per_block=1,
            cross_attention_dim=words,
            addition_embed_type="text_time",
            addition_time_embed_dim=8,
            projection_class_embeddings_input_dim=words + 4 * 8,
        )

    def forward(self, noisy: torch.Tensor, time: torch.Tensor, batch: loop.Batch) -> torch.Tensor:
        words, mask = batch["text_embedding"], batch["text_mask"]
        added = {
            "text_embeds": words.sum(1) / mask.sum(1, keepdim=True),
            "time_ids": torch.cat([batch["original_size"], batch["crop_top_left"]], 1),
        }
        told = {"encoder_attention_mask": mask, "added_cond_kwargs": added}
        return self.unet(noisy, 1000 * time, words, **told).sample


def loss(model: nn.Module, batch: loop.Batch, draws: torch.Generator | None = None) -> Any:
    clean = batch["latent"].float()  # which is scaled already
    noise = torch.randn(clean.shape, generator=draws).to(clean)
    time = torch.rand(len(clean), generator=draws).to(clean)
    noisy = torch.lerp(clean, noise, time.view(-1, 1, 1, 1))
    return nn.functional.mse_loss(model(noisy, time, batch), noise - clean)


def score(model: nn.Module, batch: loop.Batch) -> tuple[Any, Any]:
    """Every epoch is scored with the same noise."""
    count = len(batch["latent"])
    return count * loss(model, batch, torch.Generator().manual_seed(0)), count


reading = {
    "columns": ["latent", "original_size", "crop_top_left", "text_embedding"],
    "buckets": "latent",
    "one_caption": True,
    **{"size": None, "augment": False, "normalize": False},  # these are for pictures
}
loop.fit(loop.Task(reading, Denoiser, loss, score), loop.parser(__doc__, size=0).parse_args())

"""Conversations, tiny models and films with sound."""

import json

import numpy as np
from PIL import Image

from support.films import ffmpeg
from support.pictures import put

FORMATS = ["parquet", "lmdb", "hdf5", "webdataset"]
SHADES = 40, 100, 160
SIZES = (40, 30), (20, 50), (32, 32)
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Qu'est-ce ? 猫"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "A shade."}], "weight": 1},
]


def shade(number):
    return Image.new("RGB", SIZES[number], (SHADES[number],) * 3)


def shades_of(sample):
    """The numbers of a sample's pictures."""
    means = (float(picture.float().mean()) for picture in sample["images"])
    return [int(np.abs(np.subtract(SHADES, mean)).argmin()) for mean in means]


def chat(folder):
    """LLaVA's layout: rows with 2, 1 and 0 pictures, whose ids are not in order."""
    for number in range(3):
        put(folder / f"pictures/coco/{number}.png", shade(number))
    rows = [{"id": "z", "image": ["coco/2.png", "coco/0.png"]}, {"id": 7, "image": "coco/1.png"}]
    rows = [{**row, "conversations": TALK[at:]} for at, row in enumerate([*rows, {"id": "c"}])]
    return folder / "pictures", put(folder / "chat.json", json.dumps(rows))


def tiny_vae(folder, **config):
    """A real AutoencoderKL with random weights, which halves each side."""
    import diffusers
    import torch

    torch.manual_seed(0)
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=[8, 8],
        norm_num_groups=4,
        **config,
    )
    vae.save_pretrained(folder)
    return vae.eval()


def with_beep(film, path, at, codec="aac", sound_starts=0.0, video_starts=0.0, seconds=4):
    """Add a stereo track to a film, with a beep that begins `at` seconds after its first frame."""
    begins = at + video_starts - sound_starts
    wave = f"if(between(t,{begins},{begins + 0.2}),0.5*sin(2*PI*1000*t),0)".replace(",", "\\,")
    path.parent.mkdir(parents=True, exist_ok=True)
    ffmpeg(
        *("-itsoffset", video_starts, "-i", film, "-itsoffset", sound_starts, "-f", "lavfi"),
        *("-i", f"aevalsrc={wave}|{wave}:s=48000:d={seconds}", "-c:v", "copy", "-c:a", codec, path),
    )
    return path


def beep_time(sample, rate=16_000):
    """When the beep begins, on the clock of the sample's timestamps."""
    loud = np.flatnonzero(np.abs(np.asarray(sample["audio"])[0]) > 0.2)
    return sample["audio_start"] + loud[0] / rate if len(loud) else None

"""These helpers look at what datasets, loaders and samplers give."""

from torch.utils.data import DataLoader

import raydata
from raydata import Loader, open_dataset


def keys(dataset):
    return [sample["key"] for sample in dataset]


def places(sampler):
    return [[pick.place for pick in batch] for batch in sampler]


def loader(sampler, **settings):
    return DataLoader(
        sampler.dataset, batch_sampler=sampler, collate_fn=raydata.collate, **settings
    )


def crops(batches):
    return [
        (key, image.numpy().tobytes())
        for batch in batches
        for key, image in zip(batch["key"], batch["image"], strict=True)
    ]


def in_epoch(path, epoch, **options):
    dataset = open_dataset(path, size=16, augment=True, **options)
    dataset.set_epoch(epoch)
    return {sample["key"]: sample["image"].numpy().tobytes() for sample in dataset}


def ranks(dataset, batch_size, world_size, **options):
    common = {"world_size": world_size, "workers": 0, **options}
    return [Loader(dataset, batch_size, rank=rank, **common) for rank in range(world_size)]

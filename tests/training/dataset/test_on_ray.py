"""`read_dataset` gives the same samples as a Ray Dataset."""

from concurrent.futures import ThreadPoolExecutor

import raydata


def test_a_look_at_a_ray_dataset_leaves_the_order_of_its_passes_alone(shards, local_ray):
    looked, fresh = (raydata.read_dataset(shards, columns=["key"], shuffle=True) for _ in range(2))
    looked.take(1)
    first = looked.take_all()
    assert first == fresh.take_all() and looked.take_all() != first


def test_read_dataset_streams_more_than_the_object_store_holds(shards, local_ray):
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    def spilled():
        return get_memory_info_reply(
            get_state_from_address(address)
        ).store_stats.spilled_bytes_total

    import ray

    address = ray.get_runtime_context().gcs_address
    before = spilled()
    dataset = raydata.read_dataset([shards] * 40, columns=["image"], size=192)
    total = sum(batch["image"].nbytes for batch in dataset.iter_batches(batch_size=64))
    assert total == 4800 * 3 * 192 * 192 > 3 * 150e6
    assert spilled() - before < 150e6


def test_ray_trains_workers_get_a_new_order_and_equal_steps_each_epoch(shards, local_ray):
    import ray.train

    def train(datasets):
        shard, epochs = datasets["train"], []
        for _ in range(2):
            batches = list(shard.iter_torch_batches(batch_size=16, collate_fn=raydata.collate))
            assert batches[0]["image"].shape == (16, 3, 32, 32)
            epochs.append([key for batch in batches for key in batch["key"]])
        return epochs

    # A TorchTrainer shares its `datasets=` out with this call.
    datasets = {"train": raydata.read_dataset(shards, size=32, augment=True, shuffle=True)}
    with ThreadPoolExecutor(2) as workers:
        zero, one = workers.map(train, ray.train.DataConfig().configure(datasets, 2, None, None))
    for mine, theirs in zip(zero, one, strict=True):
        assert len(mine) == len(theirs) == 60 and len({*mine, *theirs}) == 120
        assert len({key[:3] for key in mine[:16]}) == 3
    assert set(zero[0]) not in (set(zero[1]), set(one[1]))

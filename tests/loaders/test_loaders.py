"""`raydata.loaders`: the contract, and each fault of the scripts that it replaces."""

import asyncio
import itertools
import multiprocessing
import os
import random
import time
from concurrent.futures.process import BrokenProcessPool

import h5py
import lmdb
import numpy as np
import pytest
import torch
from PIL import Image
from support.films import film, in_order, number_of
from support.pictures import encoded, opened, photo, psnr, put, tree
from support.servers import served_photo
from torchvision.transforms import functional

import raydata
from raydata import RaydataError
from raydata.loaders import frames, image_text, segmentation
from raydata.loaders.lmdb_images import LMDBImageReader, LMDBImageWriter
from raydata.loaders.video import VideoDataset


def write(path, tensor, **settings):
    with LMDBImageWriter(path, **{"format": "png", **settings}) as writer:
        writer.put_images(tensor)
    return path


def script_pixels(picture, size):
    return functional.to_tensor(functional.center_crop(functional.resize(picture, size), size))


class TestLmdbImages:
    @pytest.mark.parametrize("channels", [1, 3, 4])
    def test_pixels_keys_and_length_are_the_scripts(self, tmp_path, channels):
        tensor = torch.rand(3, channels, 5, 6) * 1.2 - 0.1
        path = write(tmp_path / "db", tensor, zfill=3)
        with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as txn:
            assert [key for key, _ in txn.cursor()] == [b"000", b"001", b"002", b"length"]
            assert txn.get(b"length") == b"3"
        wanted = (tensor * 255 + 0.5).clamp(0, 255).byte()
        assert torch.equal(
            torch.stack([*map(functional.pil_to_tensor, LMDBImageReader(path, 3))]), wanted
        )

    def test_the_tensor_may_change_once_put_images_returns(self, tmp_path):
        tensor = torch.ones(50, 3, 64, 64)
        with LMDBImageWriter(tmp_path / "db") as writer:
            writer.put_images(tensor)
            tensor.zero_()
        last = LMDBImageReader(tmp_path / "db")[49]
        assert last.format == "WEBP" and np.asarray(last).min() > 250

    def test_the_map_grows_with_the_data(self, tmp_path):
        path = write(tmp_path / "db", torch.rand(12, 3, 768, 768), format="bmp")
        with lmdb.open(str(path), readonly=True, lock=False, map_size=0) as env:
            assert 21e6 < env.info()["map_size"] < 200e6

    def test_an_old_database_stays_until_the_new_one_is_whole(self, tmp_path):
        path = write(tmp_path / "db", torch.rand(2, 3, 4, 4))
        before = tree(tmp_path)
        with pytest.raises(ZeroDivisionError), LMDBImageWriter(path) as writer:
            writer.put_images(torch.rand(1, 3, 4, 4))
            raise ZeroDivisionError
        assert tree(tmp_path) == before
        assert len(LMDBImageReader(write(path, torch.rand(5, 3, 4, 4)))) == 5

    def test_anything_else_at_the_path_is_refused(self, tmp_path):
        with lmdb.open(str(tmp_path / "other")) as env, env.begin(write=True) as txn:
            txn.put(b"salary", b"1")
        for path in (put(tmp_path / "docs/a.txt", "mine"), tmp_path / "docs", tmp_path / "other"):
            with pytest.raises(RaydataError, match="not an image database"):
                write(path, torch.rand(1, 3, 4, 4))

    def test_a_failed_encoder_raises_and_does_not_hang(self, tmp_path):
        with pytest.raises(Exception, match="16383"):
            write(tmp_path / "db", torch.rand(1, 3, 1, 20000), format="webp")
        assert not os.listdir(tmp_path)

    def test_values_of_another_range_are_told_once(self, tmp_path, caplog):
        with LMDBImageWriter(tmp_path / "db") as writer:
            for low in (-0.1, -1, -2):
                writer.put_images(torch.linspace(low, 1, 12).view(1, 3, 2, 2))
        assert caplog.messages == ["put_images cuts values from -1 to 1 down to [0, 1]."]

    def test_an_index_past_the_end_raises_index_error(self, tmp_path):
        with pytest.raises(IndexError):
            LMDBImageReader(write(tmp_path / "db", torch.rand(2, 3, 4, 4)))[2]

    def test_a_raydata_shard_opens_even_with_raw_pixels(self, tmp_path):
        source = raydata.ImageFolder(put(tmp_path / "a.png", photo(9, 7)))
        raydata.build(source, tmp_path / "out", format="lmdb", encode="raw", fit="none")
        assert (
            LMDBImageReader(tmp_path / "out/part-00000.lmdb")[0].tobytes() == photo(9, 7).tobytes()
        )


class Numbers:
    """Counts how often it is pickled. Item `fatal` kills its worker."""

    pickled = 0

    def __init__(self, count=10, delay=0, fatal=None):
        self.count, self.delay, self.fatal = count, delay, fatal

    def __getstate__(self):
        Numbers.pickled += 1
        return self.__dict__

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.delay * (index % 2))
        return os._exit(1) if index == self.fatal else index


class TestFrames:
    def test_videos_give_rgb_for_mp4_and_else_rgba(self, tmp_path):
        path = film(tmp_path / "a.mp4", 20)
        assert (np.stack(list(frames.get_default_video_reader(str(path)))) == in_order(path)).all()
        read = list(frames.get_default_video_reader(film(tmp_path / "a.mkv", 20)))
        assert read[0].shape == (64, 96, 4) and [number_of(f) for f in read] == list(range(20))

    def test_a_str_folder_gives_plain_rgba_in_any_letter_case(self, tmp_path):
        files = {"b.JPG": encoded(photo(), orientation=6), "c.jpeg": encoded(photo().convert("L"))}
        files["a.png"] = encoded(Image.new("RGBA", (2, 2), (9, 8, 7, 0)), "png")
        for name, data in {**files, "d.txt": b""}.items():
            put(tmp_path / name, data)
        reader = frames.get_image_folder_process_reader(str(tmp_path), num_skip_frames=1)
        for array, data in zip(reader, files.values(), strict=True):
            assert psnr(array, opened(data).convert("RGBA")) > 90

    def test_pictures_that_are_left_out_for_their_suffix_are_told(self, tmp_path, caplog):
        for name in ("a.png", "b.bmp"):
            put(tmp_path / name, photo(8, 8))
        put(tmp_path / "c.txt", "no picture")
        assert len(frames.ImageDataset(tmp_path)) == len(image_text.Dataset(tmp_path, 8)) == 1
        assert caplog.text.count("for their suffix: 1, such as 'b.bmp'") == 2

    def test_items_and_batches_come_in_order(self):
        assert list(frames.ProcessPoolIterator(Numbers(delay=0.02))) == list(range(10))
        for drop_last, wanted in ((False, [[0, 1, 2], [3, 4]]), (True, [[0, 1, 2]])):
            batches = frames.ProcessPoolBatchIterator(Numbers(5), 3, drop_last=drop_last)
            assert [batch.tolist() for batch in batches] == wanted and len(batches) == len(wanted)

    def test_a_break_ends_the_workers_and_the_next_loop_starts_afresh(self):
        before, iterator = multiprocessing.active_children(), frames.ProcessPoolIterator(Numbers())
        for item in iterator:
            if item == 3:
                break
        assert set(multiprocessing.active_children()) <= set(before)
        assert list(iterator) == list(range(10)) and next(iterator) == 0

    def test_the_dataset_is_not_pickled_for_every_item(self):
        Numbers.pickled = 0
        assert len(list(frames.ProcessPoolIterator(Numbers(100)))) == 100 and Numbers.pickled <= 2

    def test_a_dead_worker_is_an_error(self):
        with pytest.raises(BrokenProcessPool):
            list(frames.ProcessPoolIterator(Numbers(fatal=4)))

    def test_async_iterators_leave_the_loop_free(self):
        async def run():
            async def collect():
                slow = frames.AsyncProcessPoolIterator(Numbers(2, delay=0.5))
                return [item async for item in slow]

            task, ticks = asyncio.create_task(collect()), 0
            while not task.done():
                ticks += await asyncio.sleep(0.005, 1)
            batches = frames.AsyncProcessPoolBatchIterator(Numbers(3), 2)
            return task.result(), ticks, [batch.tolist() async for batch in batches]

        items, ticks, batches = asyncio.run(run())
        assert items == [0, 1] and ticks > 10 and batches == [[0, 1], [2]]


class TestImageText:
    def test_downloads_overlap_and_failures_are_counted_and_logged(self, site, t5, caplog):
        collate = image_text.Collator(32, "url", "text", None, t5, "RGB", allow_private=True)
        batch = [{"url": f"{site.url}/slow/{n}", "text": "cat " * (n + 1)} for n in range(8)]
        calls = []
        collate._encoder._model.register_forward_hook(lambda *_: calls.append(1))
        images, texts = collate([{"url": f"{site.url}/html/0", "text": "x"}, *batch])
        assert site.most_busy > 1 and len(calls) == 1
        assert texts.shape == (8, 9, 512) and texts[0, :2].any() and not texts[0, 2:].any()
        assert psnr(images[5] * 255, script_pixels(opened(served_photo(5)), 32) * 255) >= 45
        assert collate.failures == {"not_image": 1} and "html/0" in caplog.text
        assert collate([{"url": f"{site.url}/html/0", "text": "x"}]) is None
        assert collate.fetch_single_image(f"{site.url}/ok/1").size == (120, 90)
        assert collate.fetch_single_image(f"{site.url}/drip/1", timeout=0.2) is None

    def test_private_addresses_are_refused_with_the_keyword(self, site, t5, caplog):
        collate = image_text.Collator(32, "url", "text", None, t5, "RGB")
        assert collate.fetch_single_image(f"{site.url}/ok/1") is None
        assert "allow_private=True" in caplog.text and not site.peers

    @pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK"])
    def test_a_one_token_caption_keeps_its_dimension_in_any_mode(self, t5, mode):
        collate = image_text.Collator(16, None, "text", "image", t5, mode)
        images, texts = collate([{"image": photo(), "text": ""}])
        assert texts.shape == (1, 1, 512)
        assert psnr(images[0] * 255, script_pixels(photo().convert(mode), 16) * 255) >= 45

    def test_items_are_the_scripts_flipped_half_of_the_time(self, tmp_path):
        picture = opened(
            put(tmp_path / "deep/a.JPG", encoded(photo(203, 150), orientation=6)).read_bytes()
        )
        wanted = [script_pixels(p, 32) * 255 for p in (picture, functional.hflip(picture))]
        torch.manual_seed(0)
        dataset = image_text.Dataset(str(tmp_path), 32)
        scores = np.array(
            [[psnr(item, w) for w in wanted] for item in (dataset[0] * 255 for _ in range(40))]
        )
        assert scores.max(1).min() >= 45 and 10 < scores.argmax(1).sum() < 30

    def test_a_grey_photo_among_colour_ones_batches_endlessly(self, tmp_path):
        put(tmp_path / "a.jpg", photo())
        put(tmp_path / "b.png", photo().convert("L"))
        settings = {"batch_size": 2, "image_size": 8, "cycle_dl": True, "pin_memory": False}
        batches = itertools.islice(image_text.get_images_dataloader(tmp_path, **settings), 3)
        assert [batch.shape for batch in batches] == [(2, 3, 8, 8)] * 3


def carvana(root):
    for n in (3, 1, 4, 0, 2):
        put(root / f"train/{n}.jpg", photo(20, 12, n))
        inside = Image.fromarray((np.arange(240).reshape(12, 20) > 40 * n).astype(np.uint8))
        inside.putpalette([0, 0, 0, 255, 255, 255])
        put(root / f"train_masks/{n}_mask.gif", inside)
    return root


class TestSegmentation:
    def test_batches_have_any_size_sorted_names_and_grey_masks(self, tmp_path):
        dataset = segmentation.Dataset(tmp_path / "cache.h5", carvana(tmp_path), batch_size=2)
        batches = list(dataset.batch_iterator(number_of_examples=3, num_epochs=2))
        assert [(e, b, names) for e, b, _, _, names in batches] == [
            (e, b, names) for e in (0, 1) for b, names in enumerate([["0.jpg", "1.jpg"], ["2.jpg"]])
        ]
        _, _, x, y, _ = batches[1]
        assert (x[0] == np.asarray(Image.open(tmp_path / "train/2.jpg"))).all()
        assert (y.ravel() == 255 * (np.arange(240) > 80)).all() and y.shape == (1, 12, 20, 1)
        shuffled = list(dataset.batch_iterator(batch_size=5, num_epochs=8, shuffle=True))
        assert len({tuple(names) for *_, names in shuffled}) > 1
        assert all(
            (x[names.index("2.jpg")] == dataset[2][0]).all() for _, _, x, _, names in shuffled
        )

    def test_a_missing_mask_is_named_before_any_work(self, tmp_path):
        (carvana(tmp_path) / "train_masks/4_mask.gif").unlink()
        with pytest.raises(RaydataError, match="4_mask"):
            segmentation.Dataset(tmp_path / "cache.h5", tmp_path)

    def test_a_build_that_fails_leaves_no_half_cache(self, tmp_path):
        put(carvana(tmp_path) / "train/4.jpg", "junk")
        with pytest.raises(RaydataError, match="4.jpg"):
            segmentation.Dataset(tmp_path / "cache.h5", tmp_path)
        assert sorted(os.listdir(tmp_path)) == ["train", "train_masks"]

    @pytest.mark.parametrize("compression", [None, "gzip"])
    def test_large_samples_come_back_whole(self, tmp_path, compression):
        x = np.random.default_rng(0).integers(0, 256, (3, 40, 50, 3), np.uint8)
        with h5py.File(tmp_path / "cache.h5", "w") as file:
            file.create_dataset("x_data", data=x, chunks=(1, 40, 50, 3), compression=compression)
            file["y_data"], file["names"] = x[..., :1], ["a", "b", "c"]
        assert (next(segmentation.Dataset(tmp_path / "cache.h5").batch_iterator())[2] == x).all()

    def test_another_programs_cache_opens(self, tmp_path):
        with h5py.File(tmp_path / "cache.h5", "w") as file:
            file["x_data"], file["y_data"] = (
                np.ones((1, 2, 2, 3), "u1"),
                np.ones((1, 2, 2, 1), "u1"),
            )
            file["names"] = np.array([[b"a.jpg"]])
        assert next(segmentation.Dataset(tmp_path / "cache.h5").batch_iterator())[4] == ["a.jpg"]


WHOLE = {"resize_shape": (64, 96), "clip_len": 4, "crop_size": 64}


def as_frames(clip):
    return np.round((clip.transpose(1, 2, 3, 0) + 1) * 127.5)


class TestVideo:
    def test_training_clips_start_anywhere_step_by_1_or_2_and_flip_only_sideways(self, tmp_path):
        truth = np.stack(in_order(path := film(tmp_path / "a/x.mp4")))
        dataset, found = VideoDataset([tmp_path], **WHOLE), []
        random.seed(0)
        for _ in range(30):
            clip = as_frames(dataset.loadvideo(path))
            ways = itertools.product(range(57), (1, 2), (1, -1))
            found += [w for w in ways if np.array_equal(truth[w[0] :: w[1]][:4, :, :: w[2]], clip)]
        starts, steps, sides = map(set, zip(*found, strict=True))
        assert len(found) == 30 and len(starts) > 10 and steps == {1, 2} and sides == {1, -1}

    def test_a_clip_is_decoded_from_its_keyframe_and_not_from_frame_0(self, tmp_path):
        data = bytearray(film(tmp_path / "a/x.mp4", 200).read_bytes())
        at = data.index(b"mdat") + 1000
        data[at : at + 500] = bytes(500)
        clip = VideoDataset([tmp_path], mode="val", **WHOLE).loadvideo(
            put(tmp_path / "a/x.mp4", bytes(data))
        )
        assert [number_of(frame) for frame in as_frames(clip)] == [98, 99, 100, 101]

    def test_validation_is_fixed_and_a_crop_may_be_the_whole_frame(self, tmp_path):
        data = film(tmp_path / "a/0.mp4").read_bytes()
        for n in range(1, 12):
            put(tmp_path / f"a/{n}.mp4", data)
        dataset = VideoDataset([tmp_path], mode="val", resize_shape=(32, 32), crop_size=32)
        clip = dataset[0][0]
        assert len(dataset) == 10 and (clip == dataset[0][0]).all()
        assert (
            clip.shape == (3, 32, 32, 32)
            and clip.dtype == np.float32
            and -1 <= clip.min() < 0 < clip.max() <= 1
        )

    def test_videos_that_are_left_out_are_told(self, tmp_path, caplog):
        for name in ("loose", *(f"a/{n}" for n in range(12))):
            put(tmp_path / f"{name}.mp4", "")
        VideoDataset([tmp_path], mode="val")
        assert "no class folder: 1" in caplog.text and "and leaves out 2" in caplog.text

    def test_ranks_share_one_label_map_and_have_equal_disjoint_shares(self, tmp_path):
        for n in range(10):
            put(tmp_path / f"{n % 2}/class{n % 5}/{n}.avi", "")
        ranks = [VideoDataset([tmp_path / "0", tmp_path / "1"], rank, 3, True) for rank in range(3)]
        assert len({name for rank in ranks for name in rank.fnames}) == 9 == 3 * len(ranks[0])
        for rank in ranks:
            assert rank.label2index == {f"class{n}": n for n in range(5)}
            assert [int(name[-5]) % 5 for name in rank.fnames] == rank.label_array.tolist()

    def test_a_short_or_cut_video_is_replaced_along_with_its_label(self, tmp_path):
        film(tmp_path / "a/short.mp4", 3)
        os.truncate(film(tmp_path / "a/cut.mkv"), 2000)
        with pytest.raises(RaydataError, match="None of the 2 videos"):
            VideoDataset([tmp_path], **WHOLE)[0]
        film(tmp_path / "b/good.mp4")
        assert [label for _, label in VideoDataset([tmp_path], **WHOLE)] == [1, 1, 1]


class Everything(torch.utils.data.Dataset):
    def __init__(self, datasets, collator, url):
        self.datasets, self.collator, self.url = datasets, collator, url

    def __len__(self):
        return 2

    def __getitem__(self, index):
        lmdb_image, frame, tensor, pair, video = (dataset[0] for dataset in self.datasets)
        texts = self.collator([{"url": self.url, "text": "a cat"}])[1]
        return [
            tuple(np.shape(a))
            for a in (lmdb_image, frame, tensor, pair[0], video[0], texts.numpy())
        ]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_every_dataset_works_in_loader_workers(tmp_path, site, t5, start):
    film(tmp_path / "videos/a/x.mp4")
    datasets = [
        LMDBImageReader(write(tmp_path / "db", torch.rand(1, 3, 4, 4))),
        frames.ImageDataset(carvana(tmp_path) / "train"),
        image_text.Dataset(tmp_path / "train", 8),
        segmentation.Dataset(tmp_path / "cache.h5", tmp_path),
        VideoDataset([tmp_path / "videos"], **WHOLE),
    ]
    collator = image_text.Collator(8, "url", "text", None, t5, "RGB", allow_private=True)
    everything = Everything(datasets, collator, f"{site.url}/ok/1")
    here = everything[0]
    loader = torch.utils.data.DataLoader(
        everything, None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert [list(map(tuple, shapes)) for shapes in loader] == [here, here]

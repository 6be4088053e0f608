"""Rows with 0 or more pictures, from each layout to a batch."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from support.checks import checksums, failures
from support.multimodal import FORMATS, SIZES, TALK, chat, shade, shades_of
from support.pictures import encoded, opened, photo, psnr, put, reference
from support.servers import served_photo
from torchvision import transforms
from torchvision.transforms import v2

import raydata
from raydata import ImageFolder, RaydataError, UrlTable
from raydata.cli.main import main


def build(source, out, **options):
    return raydata.build(source, out, **{"fit": "none", "workers": 0, **options})


def png(number):
    return encoded(shade(number), "png")


def tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def rows_of(out, **options):
    return list(raydata.open_dataset(out, **options))


@pytest.fixture
def source(tmp_path):
    pictures, table = chat(tmp_path)
    return ImageFolder(pictures, list=table, multi=True)


@pytest.mark.parametrize("format", FORMATS)
def test_llava_rows_keep_their_pictures_and_conversations_in_every_format(source, tmp_path, format):
    summary = build(source, out := tmp_path / "out", format=format, shard_size=2)
    assert summary["written"] == 3 and not summary["warnings"] and "label" not in summary["columns"]
    before = checksums(out)
    (out / "__raydata/index/part-00000.parquet").unlink()
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0
    assert checksums(out) == before
    assert main(f"convert {out} --out {tmp_path}/other --format parquet --workers 0".split()) == 0
    for rows in map(rows_of, (out, tmp_path / "other")):
        assert [row["key"] for row in rows] == ["z", "7", "c"]
        assert list(map(shades_of, rows)) == [[2, 0], [1], []]
        assert [row["conversations"] for row in rows] == [TALK, TALK[1:], TALK[2:]]
        assert [tuple(each.shape) for each in rows[0]["images"]] == [(3, 32, 32), (3, 30, 40)]
        assert (rows[0]["widths"], rows[0]["image_count"]) == ([32, 40], 2)


def test_other_tools_see_a_list_of_pictures(source, tmp_path):
    import datasets

    build(source, out := tmp_path / "out")
    (first, _, last) = pq.read_table(out).to_pylist()
    assert [opened(file).size for file in first["images"]] == [SIZES[2], SIZES[0]]
    assert json.loads(first["conversations"]) == TALK and last["images"] == []
    loaded = datasets.load_dataset(str(out), split="train", cache_dir=tmp_path / "cache")
    assert [picture.size for picture in loaded[0]["images"]] == [SIZES[2], SIZES[0]]


def test_pictures_are_fitted_as_single_ones_are(tmp_path):
    files = [encoded(photo(300, 200, seed)) for seed in range(2)]
    for number, file in enumerate(files):
        put(tmp_path / f"in/scene.{number}.jpg", file)
    build(
        ImageFolder(tmp_path / "in", multi=True),
        tmp_path / "out",
        fit="crop",
        size=64,
        encode="png",
    )
    ((sample),) = rows_of(tmp_path / "out")
    for picture, file in zip(sample["images"], files, strict=True):
        assert psnr(picture.permute(1, 2, 0), reference(file, 64)) > 45


@pytest.mark.parametrize("content, reason", [(None, "missing"), ("junk", "not_image")])
def test_a_picture_that_fails_costs_its_row_and_is_named(source, tmp_path, content, reason):
    file = tmp_path / "pictures/coco/0.png"
    file.unlink() if content is None else put(file, content)
    assert build(source, tmp_path / "out")["failures"] == {reason: 1}
    assert failures(tmp_path / "out")["z"]["message"].startswith("coco/0.png: ")


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_a_row_that_holds_only_lists_is_one_row_and_without_multi_a_hint(tmp_path, suffix):
    pictures, _ = chat(tmp_path)
    rows = [{"images": [f"{n}.png", f"{n + 1}.png"], "messages": TALK[1:]} for n in range(2)]
    text = json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows))
    table = put(tmp_path / f"zipped.{suffix}", text)
    summary = build(ImageFolder(pictures, list=table, multi=True), tmp_path / "out")
    assert list(map(shades_of, rows_of(tmp_path / "out"))) == [[0, 1], [1, 2]]
    assert rows_of(tmp_path / "out")[1]["messages"] == TALK[1:]
    assert "hashed split may put on both" in summary["warnings"][0]
    plain = build(ImageFolder(pictures, list=table, path_col="images"), tmp_path / "plain")
    assert "--multi keeps each as one row" in "".join(plain["warnings"])


def test_lists_of_pictures_without_multi_point_to_it(tmp_path):
    pictures, table = chat(tmp_path)
    summary = build(ImageFolder(pictures, list=table), tmp_path / "out")
    assert "--multi reads them" in "".join(summary["warnings"])


@pytest.mark.parametrize("cell", ['"[""2.png"", ""0.png""]"', "\"['2.png', '0.png']\""])
def test_a_csv_cell_may_hold_a_list_as_json_or_pandas_write_it(tmp_path, cell):
    pictures, _ = chat(tmp_path)
    table = put(tmp_path / "rows.csv", f"Images,text,label\n{cell},two,a\n1.png,one,b\n,none,a\n")
    summary = build(ImageFolder(pictures, list=table, multi=True), tmp_path / "out")
    rows = rows_of(tmp_path / "out")
    assert list(map(shades_of, rows)) == [[2, 0], [1], []] and summary["classes"] == ["a", "b"]
    assert [(row["caption"], row["label"]) for row in rows] == [("two", 0), ("one", 1), ("none", 0)]


def test_a_list_of_captions_stays_with_its_pictures(tmp_path):
    pictures, _ = chat(tmp_path)
    row = {"id": "a", "images": ["0.png", "1.png"], "captions": ["dark", "lighter"]}
    build(
        ImageFolder(pictures, list=put(tmp_path / "t.jsonl", json.dumps(row)), multi=True),
        tmp_path / "out",
    )
    assert [each["captions"] for each in rows_of(tmp_path / "out")] == [["dark", "lighter"]]


def test_a_tars_samples_keep_their_texts_between_their_pictures(tmp_path):
    members = {"a.10.png": png(0), "a.0.txt": "first", "a.2.png": png(2), "a.3.txt": "then"}
    members |= {"a.json": '{"meta": {"k": 1}}', "b.0.txt": "alone", "b.json": '{"meta": [2]}'}
    members |= {"c.intro.txt": "see", "c.photo.png": png(1), "c.end.txt": "bye", "c.json": "{}"}
    archive = tar(tmp_path / "docs.tar", members)
    assert not build(ImageFolder(archive, multi=True), tmp_path / "out")["warnings"]
    rows = rows_of(tmp_path / "out")
    assert list(map(shades_of, rows)) == [[2, 0], [], [1]]
    expected = [["first", None, "then", None], ["alone"], ["see", None, "bye"]]
    assert [row["texts"] for row in rows] == expected
    assert [row["meta"] for row in rows] == [{"k": 1}, [2], None]
    plain = build(ImageFolder(archive), tmp_path / "plain")
    assert "--multi keeps them" in "".join(plain["warnings"])


def test_views_come_in_one_order_unless_their_json_lists_them(tmp_path):
    members = {"0.right.png": png(1), "0.left.png": png(0), "0.cls": "1", "0.txt": "a room"}
    members |= {"1.left.png": png(0), "1.right.png": png(1), "1.cls": "0", "1.txt": "a yard"}
    members |= {"0.json": "{}", "1.json": '{"images": ["right.png", "1.left.png"]}'}
    build(ImageFolder(tar(tmp_path / "views.tar", members), multi=True), tmp_path / "out")
    rows = rows_of(tmp_path / "out")
    assert list(map(shades_of, rows)) == [[0, 1], [1, 0]]
    assert [(row["label"], row["caption"]) for row in rows] == [(1, "a room"), (0, "a yard")]
    assert rows[0]["image_names"] == ["0.left.png", "0.right.png"]


def test_hugging_face_tables_give_their_lists_of_images(tmp_path):
    import datasets

    columns = {"images": [[shade(2), shade(0)], [], [shade(1)]], "texts": [[{"user": "?"}]] * 3}
    datasets.Dataset.from_dict(columns).to_parquet(table := tmp_path / "train.parquet")
    build(UrlTable(table, image_col="images", multi=True), tmp_path / "out")
    rows = rows_of(tmp_path / "out")
    assert list(map(shades_of, rows)) == [[2, 0], [], [1]] and rows[1]["texts"] == [{"user": "?"}]
    with pytest.raises(RaydataError, match="list of images in each row: give multi"):
        build(UrlTable(table, image_col="images"), tmp_path / "plain")
    with pytest.raises(RaydataError, match="give image_col images"):
        build(UrlTable(table, multi=True), tmp_path / "plain")


def test_lists_of_urls_arrive_in_order_and_a_transient_failure_is_tried_again(site, tmp_path):
    links = [f"{site.url}/slow/1", None, f"{site.url}/ok/2"]
    rows = [{"images": links, "texts": [None, "and", None]}, {"images": [], "texts": ["none"]}]
    rows += [
        {"images": [f"{site.url}/ok/3", f"{site.url}/{end}"]} for end in ("status/0/404", "flaky/4")
    ]
    table = put(tmp_path / "pages.jsonl", "\n".join(map(json.dumps, rows)))
    source, out = UrlTable(table, multi=True), tmp_path / "out"
    options = {"allow_private": True, "retries": 0, "encode": "keep"}
    assert build(source, out, **options)["failures"] == {"http_404": 1, "http_503": 1}
    assert failures(out)["000000002"]["message"].startswith(f"{site.url}/status/0/404: ")
    first, second = rows_of(out, decode=False)
    assert first["images"] == [served_photo(1), served_photo(2)] and first["image_names"] == links
    assert (second["images"], second["texts"]) == ([], ["none"])
    site.recovered = True
    assert build(source, out, retry_failed=True, **options)["failures"] == {"http_404": 1}


@pytest.mark.parametrize("format", FORMATS)
def test_a_second_column_of_pictures_is_fitted_like_the_first(tmp_path, format):
    classes = np.repeat(np.arange(4, dtype=np.uint8), 50)[None].repeat(100, 0)
    files = [encoded(photo(200, 100, seed), "png") for seed in range(2)]
    cells = {
        "image": files[0],
        "edited": files[1],
        "annotation": encoded(Image.fromarray(classes), "png"),
    }
    rows = [{name: {"bytes": data, "path": None} for name, data in cells.items()}] * 2
    rows = [rows[0] | {"sound": b"RIFF"}, rows[1] | {"edited": None}]
    pq.write_table(pa.Table.from_pylist(rows), table := tmp_path / "pairs.parquet")
    options = {"size": 50, "fit": "crop", "format": format} | (
        {} if format == "hdf5" else {"encode": "png"}
    )
    summary = build(UrlTable(table, image_col="image"), out := tmp_path / "out", **options)
    assert summary["understood"]["pictures"] == "also edited as photos, annotation as masks"
    first, second = rows_of(out)
    assert psnr(first["edited"].permute(1, 2, 0), reference(files[1], 50)) > 45
    assert first["annotation"][0].tolist() == [1] * 25 + [2] * 25
    assert second["edited"] is None and first["sound"] == b"RIFF"
    assert "edited" not in pq.read_schema(out / "__raydata/index/part-00000.parquet").names


def test_an_update_follows_the_table_and_its_pictures(source, tmp_path):
    build(source, out := tmp_path / "out")
    rows = json.loads((tmp_path / "chat.json").read_text())
    rows[0]["image"].pop()
    rows[2]["conversations"] = TALK
    put(tmp_path / "chat.json", json.dumps([{"id": "n", "image": "0.png"}, rows[0], rows[2]]))
    with pytest.raises(RaydataError, match="update"):
        build(source, out)
    build(source, out, update=True)
    assert {row["key"]: shades_of(row) for row in rows_of(out)} == {"z": [2], "c": [], "n": [0]}
    assert raydata.open_dataset(out)["c"]["conversations"] == TALK
    put(tmp_path / "pictures/coco/2.png", shade(1))
    build(source, out, update=True)
    assert shades_of(raydata.open_dataset(out)["z"]) == [1]


def test_an_update_does_not_drop_the_rows_of_text_of_a_forgotten_table(tmp_path):
    pictures, table = chat(tmp_path)
    texts = put(
        tmp_path / "texts.json", json.dumps([{"id": "t", "image": None, "conversations": TALK}])
    )
    build(ImageFolder(pictures, list=[table, texts], multi=True), tmp_path / "out")
    with pytest.raises(RaydataError, match="would remove t"):
        build(ImageFolder(pictures, list=table, multi=True), tmp_path / "out", update=True)


def test_a_table_of_text_alone_may_stand_beside_one_with_pictures(tmp_path):
    pictures, table = chat(tmp_path)
    texts = put(tmp_path / "texts.json", json.dumps([{"id": "t", "conversations": TALK}]))
    build(ImageFolder(pictures, list=[table, texts], multi=True), tmp_path / "out")
    assert list(map(shades_of, rows_of(tmp_path / "out"))) == [[2, 0], [1], [], []]


def test_conversations_about_one_picture_stay_on_one_side_of_a_split(tmp_path):
    for number in range(20):
        put(tmp_path / f"in/{number}.png", photo(16, 16, number))
    rows = [{"image": f"{number % 20}.png", "conversations": TALK} for number in range(80)]
    table = put(tmp_path / "rows.json", json.dumps(rows))
    build(ImageFolder(tmp_path / "in", list=table, multi=True), tmp_path / "out")
    train, val = (
        {row["image_names"][0] for row in rows_of(tmp_path / "out", split=side, val_fraction=0.4)}
        for side in ("train", "val")
    )
    assert train and val and train.isdisjoint(val)


def test_an_export_and_the_report_have_every_picture(source, tmp_path):
    build(source, out := tmp_path / "out", encode="png")
    assert not raydata.export(out, tmp_path / "files")["warnings"]
    build(ImageFolder(tmp_path / "files", multi=True), tmp_path / "again")
    rows = rows_of(tmp_path / "again")
    assert {row["key"]: shades_of(row) for row in rows} == {"z": [2, 0], "7": [1], "c": []}
    assert rows[0]["conversations"] == TALK
    assert main(["report", str(out), "--out", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/jpeg") >= 2 and "A shade." in page


def test_batches_list_the_pictures_and_buckets_keep_rows_of_text_apart(source, tmp_path):
    build(source, out := tmp_path / "out")
    (batch,) = raydata.Loader(raydata.open_dataset(out, size=16, normalize=True), 3, evaluate=True)
    assert [len(pictures) for pictures in batch["images"]] == [2, 1, 0]
    assert (batch["images"][0][1].shape, batch["images"][0][1].dtype) == (
        (3, 16, 16),
        torch.float32,
    )
    assert batch["conversations"][0] == TALK
    counted = raydata.Loader(raydata.open_dataset(out, buckets="image_count"), 3, evaluate=True)
    assert sorted(batch["image_count"].tolist() for batch in counted) == [[0], [1], [2]]


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.Resize((8, 8)), v2.ToDtype(torch.float32, scale=True)]),
        transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()]),
        lambda sample: {**sample, "images": [p[:, :8, :8] / 255 for p in sample["images"]]},
    ],
    ids=["v2", "v1", "function"],
)
def test_a_transform_reaches_every_picture(source, tmp_path, transform):
    build(source, tmp_path / "out")
    first, _, last = rows_of(tmp_path / "out", transform=transform)
    assert [tuple(each.shape) for each in first["images"]] == [(3, 8, 8)] * 2 and last[
        "images"
    ] == []
    assert [round(255 * float(each.mean())) for each in first["images"]] == [160, 40]


def test_a_builds_transform_and_stage_get_a_list_of_arrays(source, tmp_path):
    def halved(sample):
        return {**sample, "images": [pixels[::2, ::2] for pixels in sample["images"][:1]]}

    def measured(batch):
        return {"area": [sum(p.size // 3 for p in pictures) for pictures in batch["images"]]}

    stage = raydata.Stage(measured, columns={"area": pa.int64()}, inputs=["images"])
    build(source, tmp_path / "out", transform=halved, stages=[stage])
    rows = rows_of(tmp_path / "out")
    assert [(row["area"], row["widths"]) for row in rows] == [(256, [16]), (250, [10]), (0, [])]


def test_a_users_own_pipeline_and_ray_data_keep_the_rows(local_ray, source, tmp_path):
    references = raydata.read_images(*source.paths, list=source.options.list, multi=True)
    options = {"fn_constructor_kwargs": {"fit": "none"}, "concurrency": 1}
    raydata.write(references.map_batches(raydata.DecodeImages, **options), tmp_path / "out")
    raydata.write(raydata.read_dataset(tmp_path / "out", decode=False), tmp_path / "copy")
    rows = rows_of(tmp_path / "copy")
    assert list(map(shades_of, rows)) == [[2, 0], [1], []] and rows[0]["conversations"] == TALK
    samples = raydata.read_dataset(tmp_path / "copy").take_all()
    assert [np.shape(each) for each in samples[0]["images"]] == [(3, 32, 32), (3, 30, 40)]
    assert list(samples[0]["conversations"]) == TALK and not len(samples[2]["images"])


def test_a_row_with_too_many_pictures_fails_before_any_is_read(tmp_path):
    pictures, _ = chat(tmp_path)
    rows = [{"images": ["0.png"] * 10_001}, {"images": ["0.png"]}]
    source = ImageFolder(pictures, list=put(tmp_path / "t.json", json.dumps(rows)), multi=True)
    assert build(source, tmp_path / "out")["failures"] == {"too_large": 1}


@pytest.mark.parametrize(
    "words, message",
    [
        ("--multi --encode raw", "choose another --encode"),
        ("--multi --tile 8", "no option tile"),
        ("--multi --boxes x", "--boxes does not go with --multi"),
        ("--label-type none --class-depth 1", "--class-depth gives labels"),
    ],
)
def test_options_that_cannot_apply_are_refused(tmp_path, capsys, words, message):
    assert main(f"images {chat(tmp_path)[0]} --out {tmp_path}/out {words}".split()) == 2
    assert message in capsys.readouterr().err


def test_label_type_none_gives_no_column_of_labels(tmp_path):
    pictures, _ = chat(tmp_path)
    put(pictures / "more/0.png", shade(0))
    summary = build(ImageFolder(pictures, label_type="none"), tmp_path / "out")
    assert "label" not in summary["columns"] and not summary["classes"] and not summary["warnings"]
    put(pictures / "most/0.png", shade(0))
    assert (
        build(ImageFolder(pictures, label_type="none"), tmp_path / "out", append=True)["rows"] == 5
    )
    table = put(tmp_path / "t.csv", "file,label\nmore/0.png,odd\n")
    build(ImageFolder(pictures, list=table, label_type="none"), tmp_path / "listed")
    assert rows_of(tmp_path / "listed")[0]["table_label"] == "odd"

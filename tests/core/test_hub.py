"""`hf://datasets/...` as a source, against a local server."""

import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.hub import Hub
from support.multimodal import chat, shade, shades_of
from support.pictures import encoded, photo, photo_folder, put

import raydata
from raydata import ImageFolder, RaydataError, UrlTable
from raydata.core.storage import files

SET = "hf://datasets/owner/set"
pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The library has read its variables by now, so its constants are set too."""
    from huggingface_hub import constants

    server = Hub(tmp_path / "hub")
    for name, value in {
        "HF_ENDPOINT": server.url,
        "HF_HUB_OFFLINE": "0",
        "RAYDATA_STORE_RETRY_SECONDS": "10",
    }.items():
        monkeypatch.setenv(name, value)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(files, "_buckets", {})
    yield server
    server.shutdown()
    server.server_close()


def build(source, out, **options):
    return raydata.build(source, out, **{"size": 16, "workers": 0, **options})


def test_a_folder_builds_as_its_copy_does_and_an_update_sees_a_change(hub, tmp_path):
    root = photo_folder(hub.root / "main/my data", each=3)
    hub.refusals = 2
    assert build(ImageFolder(f"{SET}/my data"), out := tmp_path / "out", workers=2)["written"] == 6
    assert sum("/tree/" in path for path in hub.requests) == 3  # the pages of one listing
    build(ImageFolder(root), tmp_path / "copy")
    assert pq.read_table(out) == pq.read_table(tmp_path / "copy")
    put(root / "cat/0000.jpg", encoded(photo(seed=99)))
    with pytest.raises(RaydataError, match="cat/0000.jpg has changed"):
        build(ImageFolder(f"{SET}/my data"), out)


def test_tables_tars_and_conversations_are_read_by_glob_and_revision(hub, tmp_path):
    rows = [{"images": [{"bytes": encoded(shade(n), "png"), "path": None}]} for n in (2, 0)]
    (hub.root / "v1/data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), hub.root / "v1/data/train-00000.parquet")
    with tarfile.open(hub.root / "v1/data/a.tar", "w") as archive:
        (info := tarfile.TarInfo("0.png")).size = len(data := encoded(shade(1), "png"))
        archive.addfile(info, io.BytesIO(data))
    chat(hub.root / "main")
    sources = {
        (2, 0): UrlTable(f"{SET}@v1/data/train-*.parquet", image_col="images", multi=True),
        (1,): ImageFolder(f"{SET}@v1/data/*.tar", multi=True),
        (2, 0, 1): ImageFolder(SET, list=f"{SET}/chat.json", multi=True),
    }
    for expected, source in sources.items():
        build(source, out := tmp_path / str(len(expected)))
        assert tuple(n for row in raydata.open_dataset(out) for n in shades_of(row)) == expected


def test_a_private_dataset_takes_the_users_token(hub, tmp_path, monkeypatch):
    photo_folder(hub.root / "main", each=1)
    hub.token = "secret"
    with pytest.raises(RaydataError, match="hf auth login"):
        build(ImageFolder(SET), tmp_path / "out")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    files._buckets.clear()
    assert build(ImageFolder(SET), tmp_path / "out")["classes"] == ["cat", "dog"]


@pytest.mark.parametrize(
    "path, out, message",
    [
        (f"{SET}/absent", None, "does not exist"),
        (f"{SET}@absent", None, "revision not found"),
        ("hf://owner/set", None, "hf://datasets/OWNER/NAME"),
        (f"{SET}/cat", f"{SET}/shards", "only reads hf://"),
    ],
)
def test_mistakes_get_one_sentence(hub, tmp_path, path, out, message):
    photo_folder(hub.root / "main", each=1)
    with pytest.raises(RaydataError, match=message):
        build(ImageFolder(path), out or tmp_path / "out")

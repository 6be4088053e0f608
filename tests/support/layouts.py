"""Small datasets as they are shipped, and what raydata makes of them."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

import raydata
from raydata.cli.main import main
from raydata.pipeline.request import Request
from support.checks import listed
from support.pictures import encoded, photo, put

JPEG = encoded(photo(40, 30))


def files(root, *names):
    for name in names:
        put(root / name, JPEG)
    return root


def archive(path, members):
    """A tar or a zip. A member's content is text, bytes, or None for a photo."""
    contents = {n: c.encode() if isinstance(c, str) else c or JPEG for n, c in members.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as file:
            for name, content in contents.items():
                file.writestr(name, content)
        return path
    with tarfile.open(path, "w") as file:
        for name, content in contents.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            file.addfile(header, io.BytesIO(content))
    return path


def embedded(path, metadata=None, **columns):
    """A Parquet table with another small picture in each row."""
    count = len(next(iter(columns.values())))
    images = [encoded(photo(8, 8, seed)) for seed in range(count)]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, **columns}).replace_schema_metadata(metadata), path)
    return path


def listing(source):
    return Request(source, {}).listing


def column(source, name):
    return {row["key"]: row.get(name) for row in listed(source)}


def build(source, out, **options):
    raydata.build(source, out, **{"size": 16, "workers": 0, **options})
    return out


def run(capsys, *words, status=0):
    """What a command prints. A build runs in this process."""
    capsys.readouterr()
    quick = ["--workers", "0"] if "--out" in words and words[0] not in ("report", "export") else []
    code = main([*map(str, words), *quick])
    printed = capsys.readouterr()
    assert code == status, printed
    return printed.out + printed.err


def values(dataset, name, **options):
    """One column of every sample, by key."""
    samples = raydata.open_dataset(dataset, columns=list({"key", name}), **options)
    return {s["key"]: s[name].tolist() if hasattr(s[name], "tolist") else s[name] for s in samples}


def keys(dataset, **options):
    return set(values(dataset, "key", **options))


def told(source):
    """The entries of a source's ledger, as the summary shows them."""
    return "\n".join(map(str, listing(source).ledger))

"""Seeded random sequences of commands, with kills, damage, moved sources and mistakes, are
held against a model of what the dataset must hold."""

import itertools
import os
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from support.checks import manifest
from support.killed import KILLED, run
from support.pictures import encoded, put, tree

import raydata
from raydata.cli.main import main

FORMATS = ["parquet", "lmdb", "hdf5", "webdataset"]


def picture(shade):
    return encoded(Image.new("L", (8, 8), shade), "png")


class World:
    """`inputs` is what the sources hold, and `stored` what the dataset must: a name to a shade
    and a caption. An input with no shade fails."""

    def __init__(self, home, seed):
        self.home, self.random = home, random.Random(seed)
        self.root, self.out = home / "source-0", home / "out"
        self.inputs, self.stored, self.numbers = {}, None, itertools.count(1)
        self.format, self.size = self.random.choice(FORMATS), 4
        self.moved = False

    def words(self, *flags):
        options = ["--format", self.format, "--size", self.size, "--shard-size", 3, "--workers", 0]
        return [*self.command(), "--out", self.out, "--encode", "raw", *options, *flags]

    def rows(self, stored):
        return {name: entry for name, entry in (stored or {}).items() if entry[0] is not None}

    def read(self, out):
        data = raydata.open_dataset(out)
        rows = [data[at] for at in range(len(data))]
        found = {self.name(r, data.classes): (int(r["image"][0, 0, 0]), r["caption"]) for r in rows}
        assert len(found) == len(rows) == len({row["key"] for row in rows})
        return found

    def check(self, out, stored):
        assert main(["verify", str(out)]) == 0
        assert self.read(out) == self.rows(stored) and manifest(out)["inputs"] == len(stored)

    def change(self, words, out, before, after):
        """Half of the time it is killed first, at any step."""
        if self.random.random() < 0.5 and run(words, self.random.randint(1, 60)) == KILLED:
            if (out / "__raydata/manifest.json").exists():
                assert self.read(out) in (self.rows(before), self.rows(after))
            else:
                assert before is None or (out / "__raydata/commit.json").exists()
                with pytest.raises(raydata.RaydataError):
                    raydata.open_dataset(out)
        assert run(words) == 0
        self.check(out, after)

    def commit(self, after, *flags):
        classes = (
            manifest(self.out)["classes"] if self.stored and "--overwrite" not in flags else []
        )
        self.change(self.words(*flags), self.out, self.stored, after)
        assert manifest(self.out)["classes"][: len(classes)] == classes
        self.stored = after

    def refused(self, *flags, source=None):
        before, (command, root, *words) = self.files(), self.words(*flags)
        assert run([command, source or root, *words]) in (1, 2) and self.files() == before

    def files(self):
        return {n: data for n, data in tree(self.out).items() if "/changes/" not in n}

    def move(self):
        self.root = self.root.rename(self.home / f"source-{next(self.numbers)}")
        self.moved = True

    def overwrite(self):
        self.format, self.size = self.random.choice(FORMATS), self.random.choice([4, 6])
        self.commit(self.fresh(), "--overwrite")
        self.moved = False

    def wrong_options(self):
        self.refused("--size", 5, *self.random.choice([[], ["--append"], ["--update"]]))
        if len(self.rows(self.fresh())) < len(self.inputs):
            self.refused("--overwrite", "--max-failures", 0)
        self.check(self.out, self.stored)

    def limit(self):
        """An update that sees a single input."""
        if len(self.stored.keys() & self.inputs.keys()) > 1:
            self.refused("--update", "--limit", 1)

    def lose_manifest(self):
        path = self.out / "__raydata/manifest.json"
        before = path.read_bytes()
        path.unlink() if self.random.random() < 0.5 else os.truncate(path, len(before) // 2)
        assert run(["verify", self.out, "--repair", "--workers", 0]) == 0
        assert path.read_bytes() == before

    def convert(self):
        copy, words = self.home / "copy", ["--format", self.random.choice(FORMATS), "--workers", 0]
        words = ["convert", self.out, "--out", copy, "--overwrite", *words]
        self.change(words, copy, getattr(self, "copied", None), self.stored)
        self.copied = self.stored

    def repair(self):
        backup = shutil.copytree(self.out, self.home / f"backup-{next(self.numbers)}")
        shard = self.random.choice(manifest(self.out)["shards"])
        path, index = (
            self.out / shard["file"],
            f"__raydata/index/part-{shard['number']:05d}.parquet",
        )
        damage = self.random.choice(["index", "flip", "cut", "delete"])
        data = bytearray(path.read_bytes())
        data[self.random.randrange(len(data))] ^= 0x55
        {
            "index": (self.out / index).unlink,
            "flip": lambda: path.write_bytes(data),
            "cut": lambda: os.truncate(path, len(data) // 2),
            "delete": path.unlink,
        }[damage]()
        words, damaged = ["verify", self.out, "--repair", "--workers", 0], self.files()
        killed = run(words, self.random.randint(1, 40)) == KILLED
        if run(words) == 0:
            self.check(self.out, self.stored)
            return
        assert damage != "index" and not self.sources_are_as_built()
        assert self.files() == damaged or killed
        assert run([*words, "--drop-lost"]) == 0
        left, wanted = self.read(self.out), self.rows(self.stored)
        assert left.items() <= wanted.items() and len(left) >= len(wanted) - shard["rows"]
        shutil.rmtree(self.out)
        backup.rename(self.out)


class Photos(World):
    steps = (
        "add edit remove move build append update overwrite wrong_options convert repair "
        "limit narrower unmounted lose_manifest"
    )

    def command(self):
        return ["images", self.root]

    def name(self, row, classes):
        assert row["key"].startswith(f"{classes[row['label']]}/")
        return row["key"]

    def fresh(self):
        return dict(self.inputs)

    def sources_are_as_built(self):
        return not self.moved and self.stored.items() <= self.inputs.items()

    def write(self, name, broken):
        number = next(self.numbers)
        self.inputs[name] = None if broken else number, f"caption {number}"
        for path, content in [
            (self.root / name, "junk" if broken else picture(number)),
            ((self.root / name).with_suffix(".txt"), f"caption {number}"),
        ]:
            os.utime(put(path, content), (number, number))

    def add(self):
        for _ in range(3):
            self.write(
                f"{self.random.choice('zyxw')}/{next(self.numbers)}.png", self.random.random() < 0.2
            )

    def others(self):
        return sorted(set(self.inputs) - {"m/first.png"})

    def begin(self):
        self.write("m/first.png", broken=False)

    def edit(self):
        for name in self.random.sample(self.others(), min(1, len(self.others()))):
            self.write(name, self.random.random() < 0.2)

    def remove(self):
        for name in self.random.sample(self.others(), min(2, len(self.others()))):
            (self.root / name).unlink()
            del self.inputs[name]

    def other_class(self):
        """Return a class besides m in which a stored input is still there, if there is one."""
        return min((name[0] for name in self.others() if name in self.stored), default=None)

    def narrower(self):
        if self.other_class():
            self.refused("--update", source=self.root / self.random.choice(["m", "m*", "*/f*"]))

    def unmounted(self):
        if name := self.other_class():
            (self.root / name).rename(self.home / "disk")
            (self.root / name).symlink_to(self.home / "nowhere")
            self.refused("--update")
            (self.root / name).unlink()
            (self.home / "disk").rename(self.root / name)

    def build(self):
        self.commit(self.stored) if self.stored == self.inputs else self.refused()

    def append(self):
        if any(self.stored.get(name, now) != now for name, now in self.inputs.items()):
            return self.refused("--append")
        self.commit(self.stored | self.inputs, "--append")

    def update(self):
        self.commit(self.fresh(), "--update")
        self.moved = False


class Links(World):
    """Links go down and come up again. A row that was downloaded stays, whatever its link does."""

    steps = (
        "add edit remove flap flap move retry append update overwrite wrong_options convert repair "
        "limit lose_manifest"
    )

    def begin(self):
        world, self.down, self.tables = self, set(), {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                number = int(self.path[1:])
                self.send_response(503 if number in world.down else 200)
                self.end_headers()
                self.wfile.write(picture(number))

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.add()
        self.first = min(self.inputs)

    def command(self):
        return ["urls", self.root, "--allow-private", "--retries", 0, "--ignore-outage"]

    def name(self, row, classes):
        return int(row["url"].rpartition("/")[2])

    def fresh(self):
        return {n: (None if n in self.down else n, caption) for n, caption in self.inputs.items()}

    def sources_are_as_built(self):
        return not self.down & set(self.rows(self.stored))

    def save(self, table):
        url = f"http://127.0.0.1:{self.server.server_port}"
        rows = [f"{url}/{n},{self.inputs[n]}\n" for n in self.tables[table] if n in self.inputs]
        stamp = next(self.numbers)
        os.utime(put(self.root / table, "url,caption\n" + "".join(rows)), (stamp, stamp))

    def add(self):
        numbers = [next(self.numbers) for _ in range(3)]
        self.inputs |= {n: f"caption {n}" for n in numbers}
        self.tables[table := f"{numbers[0]:03d}.csv"] = numbers
        self.save(table)

    def touch(self, change):
        for number in self.random.sample(
            others := sorted(set(self.inputs) - {self.first}), min(1, len(others))
        ):
            change(number)
            self.save(next(table for table, numbers in self.tables.items() if number in numbers))

    def edit(self):
        self.touch(lambda n: self.inputs.update({n: f"edited {next(self.numbers)}"}))

    def remove(self):
        self.touch(self.inputs.pop)

    def flap(self):
        # A stopped overwrite would resume with what the server answered then.
        shutil.rmtree(self.out / "__raydata/changes", ignore_errors=True)
        self.down = {n for n in self.inputs if n != self.first and self.random.random() < 0.4}

    def updated(self):
        """A link is fetched only if it is new, or had failed and has a new caption."""
        old = self.stored
        known = {n for n in old if old[n][0] is not None or old[n][1] == self.inputs.get(n)}
        return {
            n: (old[n][0] if n in known else now, text) for n, (now, text) in self.fresh().items()
        }

    def update(self):
        self.commit(self.updated(), "--update")

    def append(self):
        self.update()
        self.add()
        self.commit(self.updated(), "--append")

    def retry(self):
        self.update()
        self.commit(self.fresh() | self.rows(self.stored), "--retry-failed")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RAYDATA_MODEL_SEEDS", 3))))
@pytest.mark.parametrize("kind", [Photos, Links])
def test_no_sequence_of_commands_kills_and_damage_leaves_a_wrong_dataset(
    tmp_path, request, kind, seed
):
    world = kind(tmp_path, seed)
    world.begin()
    if kind is Links:
        request.addfinalizer(world.server.shutdown)
    world.add()
    world.commit(world.fresh())
    for step in world.random.choices(kind.steps.split(), k=24):
        print(f"-- {step}")
        getattr(world, step)()

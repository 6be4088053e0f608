"""Conditions in SQL's words: in the readers' `filter`, and as `convert --where`."""

import datetime
import decimal
import math
import random
import re

import duckdb
import pyarrow as pa
import pytest
from support.checks import failures, manifest
from support.datasets import dataset_of
from support.pictures import photo_folder, tree

import raydata
from raydata.cli.main import main
from raydata.columns import Image, Key, Label, LabelSet, Value
from raydata.columns.where import Where
from raydata.core.errors import UsageError

SEED, COUNT, BACKSLASH = 0, 400, "\\"
TABLE = pa.table(
    {
        "key": ["a", "b", "c"],
        "label": [0, 1, None],
        "tags": [[0, 1], [], None],
        "score": pa.array([0.1, 60, None], pa.float32()),
        "width": pa.array([100_000, 2, 3], pa.int32()),
        "group": pa.array(["1", "x", None]).dictionary_encode(),
        "taken at": [datetime.datetime(2020, 1, 2), None, datetime.datetime(2021, 1, 1)],
        "hash": pa.array([2**64 - 1, 1, 2], pa.uint64()),
        "meta": [{"n": 1}, {"n": 2}, None],
        "empty": [None] * 3,
    }
)
COLUMNS = {field.name: Value(field.type) for field in TABLE.schema}
COLUMNS |= {"label": Label(), "tags": LabelSet(), "image": Image()}


def matching(text, classes=("cat", "dog")):
    return "".join(Where(text, COLUMNS, classes).rows(TABLE)["key"].to_pylist())


@pytest.mark.parametrize(
    ("text", "keys"),
    {
        "score > 50 and empty is null": "b",
        "label = 'cat'": "a",
        "'dog' == label": "b",
        "label != 'cat'": "b",
        "label in ('cat', 1)": "ab",
        "label not like 'd%'": "a",
        "tags = 'dog'": "a",
        "'dog' in tags and length(tags) = 2": "a",
        "tags != 'dog'": "b",
        "score = 0.1 and score <= 0.1 and score in (0.1, 3)": "a",
        "width * width > 1e9": "a",
        "width / 2 = 1.5": "c",
        "cast(group as int) = 1": "a",
        "\"taken at\" > '2020-06-01'": "c",
        "hash = 18446744073709551615 or hash = 1": "ab",
        "meta.n = 2": "b",
        "empty > 3 or empty like 'x' or empty in (1)": "",
        "WIDTH NOT BETWEEN 2 AND 3": "a",
        "regexp_like(upper(key), 'A|C')": "ac",
        " or ".join(f"width = {n}" for n in range(3, 2000)): "c",
    }.items(),
    ids=lambda value: value[:30],
)
def test_a_condition_means_what_it_says(text, keys):
    assert matching(text) == keys


@pytest.mark.parametrize(
    ("text", "said"),
    {
        "scor > 1": "no column 'scor'; did you mean 'score'",
        'label = "cat"': "Text goes in 'quotes'",
        "label = 'cow'": "no class 'cow'; there are cat, dog",
        "group > 0": r"group is text, but 0 is a number; cast\(group as float\)",
        "score = 'high'": "score is a number, but 'high' is text",
        "1 < width < 5": "true or false, but 5 is a number",
        "width": "needs true or false",
        "image is null": "cannot look into image",
        "cast(score as decimal(4, 1)) = 1": "cast as int, bigint, float or double",
        "key like 'a!' escape '!'": "ends with its escape character",
        "score = null": "write `is null`",
        "(score > 1) & (width > 1)": "write `and`",
        "score >": "cannot be read near '>'",
        "key = 'a": "not closed",
        "regexp_like(key, '(')": "Invalid regular expression",
        "score > 1; width > 1": "not one condition",
        "read_text('notes.txt') = key": "cannot have READ_TEXT",
        "key in (select * from 'keys.csv')": "cannot have",
        "__import__('os').getcwd()": "cannot have",
        " ": "is empty",
        "(" * 5000 + "true" + ")" * 5000: "nested too deeply|cannot be read",
    }.items(),
    ids=lambda value: value[:30],
)
def test_a_mistake_gets_one_sentence_before_any_row_is_read(text, said):
    with pytest.raises(UsageError, match=said) as raised:
        Where(text, COLUMNS, ["cat", "dog"])
    assert "\n" not in str(raised.value)


def test_a_number_that_names_one_class_and_indexes_another_is_refused():
    assert matching("label = 1", ["0", "1"]) == "b" and matching("label = '1'", ["1", "2"]) == "a"
    with pytest.raises(UsageError, match="label = '1'"):
        matching("label = 1", ["1", "2"])


def test_random_conditions_choose_the_rows_that_duckdb_does():
    draw = random.Random(0)
    values = {"x": [None, *range(-3, 4)], "y": [None, -1.5, 0.0, 2.0], "t": [None, "", "ab", "B"]}
    rows = pa.table({name: draw.choices(each, k=60) for name, each in values.items()})
    rows = rows.append_column("n", pa.array(range(60)))
    tests = ["x > 0", "x <> y", "x % 2 = -1", "x / 2 >= y", "-x * y < 1", "x in (1, 2.0)"]
    tests += ["t not in ('ab', '')", "t ilike '%b'", "y is not null", "x not between -1 and y"]
    tests += ["(x > y) is not true", "coalesce(x, 0) = 0", "length(t) < abs(x)", "t < 'a'"]
    tests += ["least(x, y) < 0", "greatest(x, y, 0) > 1", "x in (y, 1)", "cast(y as int) = -2"]

    def condition(depth):
        if not depth:
            return draw.choice(tests)
        shape = draw.choice(["{} and {}", "{} or {}", "not ({} or {})", "({}) and not {}"])
        return shape.format(condition(depth - 1), condition(draw.randrange(depth)))

    columns = {field.name: Value(field.type) for field in rows.schema}
    for text in [*tests, *(condition(3) for _ in range(60))]:
        wanted = [n for (n,) in duckdb.sql(f"select n from rows where {text}").fetchall()]
        assert Where(text, columns, []).rows(rows)["n"].to_pylist() == wanted, text


def decimals(*texts):
    return [decimal.Decimal(text) for text in texts]


NUMBERS = {
    "x": pa.array([None, -3, -1, 0, 1, 2, 3, 30, 2**24 + 1, 2**31]),
    "f": pa.array([None, 0.1, 0.3, -0.0, 1, 2.5, -1.5, 2**24, math.nan, -math.inf], pa.float32()),
    "d": pa.array([None, 0.1, 0.3, 0, -0.0, 0.5, 2.5, 1, 1e300, math.nan, math.inf]),
    "p": pa.array([None, *decimals("0.1", "0.3", "2.5", "-1.5", "3")], pa.decimal128(9, 2)),
}
SPELLED = [None, "", "ab", "1", "+1", "2.5", ".5", "-1.5", " 3 ", "1e2", "NaN", "-inf", "0.1"]
SPELLED += ["1_0_0", "9007199254740993", "9999999999999999999", "2147483648", "1.", "1e99"]


def check_against_duckdb(values, conditions, count=300):
    """Text that is no number gives null, as in DuckDB's `try_cast`."""
    draw = random.Random(0)
    rows = {
        name: each.take(draw.choices(range(len(each)), k=count)) for name, each in values.items()
    }
    rows = pa.table(rows | {"n": range(count)})
    columns = {field.name: Value(field.type) for field in rows.schema}
    (database := duckdb.connect()).sql("create table kept as select * from rows")
    compared = 0
    for text in conditions:
        query = f"select n from kept where {text.replace('cast(', 'try_cast(')} order by n"
        try:
            wanted = [n for (n,) in database.sql(query).fetchall()]
        except duckdb.Error:  # an overflow, or a remainder of 0
            continue
        assert Where(text, columns, []).rows(rows)["n"].to_pylist() == wanted, text
        compared += 1
    assert compared > 0.6 * len(conditions)


def test_numbers_of_every_type_and_casts_agree_with_duckdb():
    draw = random.Random(SEED)
    constants = ["0.1", "0.3", "1", "0", "3", "2.5", "1e-1", "16777217", "-0.1"]
    shapes = [f"({{}} {sign} {{}})" for sign in "+-*/%"] + ["abs({})", "-({})"]
    shapes += [f"{name}({{}}, {{}})" for name in ("least", "greatest", "coalesce")]
    kinds = "int", "bigint", "smallint", "float", "real", "double"

    def number():
        first, second = draw.choice(list(NUMBERS)), draw.choice([*NUMBERS, *constants])
        cast = f"cast({draw.choice([first, 't'])} as {draw.choice(kinds)})"
        return draw.choice([first, cast, *[draw.choice(shapes).format(first, second)] * 2])

    def condition():
        tests = [f"{{}} {sign} {{}}" for sign in ("=", "!=", "<", "<=", ">", ">=")]
        tests += ["{} in ({}, {})", "{} between {} and {}", "isnan({} * 1e0)"]
        others = (draw.choice([number(), *draw.sample(constants, 2)]) for _ in range(2))
        return draw.choice(tests).format(number(), *others)

    conditions = [condition() for _ in range(COUNT)] + ["cast(t as bigint) = 9007199254740993"]
    check_against_duckdb(NUMBERS | {"t": pa.array(SPELLED)}, conditions)


def test_patterns_with_backslashes_agree_with_duckdb():
    draw = random.Random(SEED)

    def word(letters):
        return "".join(draw.choices(letters, k=draw.randrange(4)))

    conditions = [
        f"t {draw.choice(['like', 'ilike', 'not like'])} '{word(r'aA%%_!.' + 2 * BACKSLASH)}'"
        + draw.choice(["", "", " escape '!'", f" escape '{BACKSLASH}'"])
        for _ in range(COUNT // 2)
    ]
    texts = pa.array([word("aA%_!.\n" + BACKSLASH) for _ in range(300)])
    check_against_duckdb({"t": texts}, [c for c in conditions if not re.search(r"[!\\]' e", c)])


def test_readings_that_may_surprise_are_told_once(caplog):
    rows = pa.table({"score": [math.nan, 1, 0], "key": ["a_b", "a\\xb", "0x1f"]})
    columns = {field.name: Value(field.type) for field in rows.schema}

    def count(text):
        where = Where(text, columns, [])
        return len(where.rows(rows)) and len(where.rows(rows))

    assert count("score > 0.5 and not isnan(score)") == 1
    assert count(r"key like 'a\_b' escape '\'") == 1 and not caplog.text
    assert count("score > 0.5") == 2 and caplog.text.count("`not isnan(score)` leaves") == 1
    assert count(r"key like 'a\_b'") == 1 and caplog.text.count("looks for a backslash") == 1
    with pytest.raises(UsageError, match="hexadecimal"):
        count("cast(key as int) = 31")


def test_a_mixture_is_filtered_by_class_names_whatever_their_numbers(tmp_path):
    for name, classes in (("one", ["cat", "dog"]), ("two", ["dog", "eel"])):
        rows = [{"key": f"{name} {each}", "label": n} for n, each in enumerate(classes)]
        dataset_of(tmp_path / name, {"key": Key(), "label": Label()}, rows, classes=classes)
    both = [tmp_path / "one", tmp_path / "two"]
    chosen = raydata.open_dataset(both, columns=["key"], filter="label in ('dog', 'eel')")
    assert [sample["key"] for sample in chosen] == ["one dog", "two dog", "two eel"]


def convert(source, out, *flags):
    return main(["convert", str(source), "--out", str(out), "--workers", "0", *flags])


def test_convert_takes_the_matches_and_says_how_many_it_left(shards, tmp_path, capsys):
    flags = ["--where", "label = 'bee' and key like '%0.jpg'", "--format", "lmdb"]
    assert convert(shards, tmp_path / "out", *flags) == 0
    said = capsys.readouterr().out
    assert "6 = 4 written + 2 failed" in said and "120 rows of out = 4 taken + 116 left out" in said
    keys = [sample["key"] for sample in raydata.open_dataset(tmp_path / "out")]
    assert keys == [f"bee/00{n}0.jpg" for n in range(4)]
    assert failures(tmp_path / "out") == failures(shards)
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert convert(shards, tmp_path / "none", "--where", "width < 0") == 2
    assert "None of the 120 rows" in capsys.readouterr().err
    assert not (tmp_path / "none").exists()


def test_convert_resumes_under_its_own_condition_only(shards, tmp_path, capsys):
    out, flags = tmp_path / "out", ["--shard-size", "16", "--where", "label != 'ant'"]
    assert convert(shards, out, *flags) == 0
    whole, first = tree(out), (out / "part-00000.parquet").stat().st_mtime_ns
    for lost in ("__raydata/manifest.json", "__raydata/receipts/part-00003.json"):
        (out / lost).unlink()
    for other in (flags[:2], [*flags[:3], "label != 'cat'"], [*flags[:3], "true", "--append"]):
        assert convert(shards, out, *other) == 2
        assert "was built with --where label != 'ant', not" in capsys.readouterr().err
    assert convert(shards, out, *flags) == 0
    assert (out / "part-00000.parquet").stat().st_mtime_ns == first
    assert all(data == whole[name] for name, data in tree(out).items() if "receipts" not in name)
    assert convert(out, tmp_path / "plain") == 0  # which does not inherit the condition
    assert convert(out, tmp_path / "plain", *flags[2:]) == 2


def test_annotated_columns_are_filtered_with_a_warning_while_rows_lack_them(tmp_path, caplog):
    root, out = photo_folder(tmp_path / "in", each=2), tmp_path / "out"
    raydata.build(raydata.ImageFolder(root), out, size=24, workers=0)
    raydata.annotate(out, stats=True, workers=0)
    assert len(raydata.open_dataset(out, filter="brightness > 0")) == 4 and not caplog.text
    photo_folder(root, ["eel"], 2)
    raydata.build(raydata.ImageFolder(root), out, size=24, append=True, workers=0)
    caplog.clear()
    assert len(raydata.open_dataset(out, filter="label = 'eel'")) == 2 and not caplog.text
    assert len(raydata.open_dataset(out, filter="brightness > 0")) == 4
    assert convert(out, tmp_path / "bright", "--where", "brightness > 0") == 0
    assert caplog.text.count("2 rows have no brightness yet") == 2
    assert "phash yet in the source" in str(manifest(tmp_path / "bright")["ledger"])
    assert len(raydata.open_dataset(tmp_path / "bright", filter="sharpness > 0")) == 4

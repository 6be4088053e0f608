"""Each decoder tells the ledger what it leaves out or assumes, and the flag it names mends that."""

import json
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from support.checks import decoded, reasons
from support.films import ffmpeg, film, film_of, needs_ffmpeg, shot
from support.pictures import encoded, opened, photo, put

from raydata import ImageFolder, PairFolders, VideoFolder, build
from raydata.core.errors import UsageError
from raydata.core.ledger import NOTES
from raydata.sources.mask_map import mask_map

SMALL = photo(24, 16)
RAMP = np.linspace(0, 1, 24 * 16, dtype=np.float32).reshape(16, 24)
DISC = Image.fromarray((np.hypot(*np.ogrid[-20:20, -40:40]) < 15).astype(np.uint8) * 255)


def told(source, **options):
    (rows,) = decoded(source, **options).values()
    entries = [entry for row in rows for entry in row.get(NOTES, ())]
    assert len({entry.kind for entry in entries}) == len(entries)
    return {entry.kind: entry.count for entry in entries}


def tiff(image, **settings):
    return encoded(image, "tiff", quality=None, **settings)


def several(format):
    more = [photo(24, 16, seed) for seed in (1, 2)]
    quality = {"quality": None} if format == "tiff" else {}
    return encoded(SMALL, format, save_all=True, append_images=more, **quality)


def profile(*primaries):
    """An sRGB profile, or one with these XYZ values for red, green and blue."""
    data = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, values in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=False):
        (at,) = struct.unpack_from(">I", data, data.index(tag) + 4)
        struct.pack_into(">3i", data, at + 8, *(round(value * 65536) for value in values))
    return bytes(data)


PROPHOTO = profile((0.7977, 0.288, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249))
ADOBE = profile((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))
KEEP, RGBA = {"encode": "keep"}, {"mode": "RGBA"}
FAINT = Image.new("RGBA", (24, 16), (20, 40, 70, 10))
PICTURES = {  # a file, what is told of it, and the options with which nothing is
    "plain.jpg": (encoded(SMALL, icc_profile=profile()), {}, {}),
    "adobe.jpg": (encoded(SMALL, icc_profile=ADOBE), {}, {}),
    "cut-profile.jpg": (encoded(SMALL, icc_profile=PROPHOTO[:200]), {}, {}),
    "previews.jpg": (several("mpo"), {}, {}),
    "opaque.png": (encoded(SMALL.convert("RGBA"), "png"), {}, {}),
    "overviews.tiff": (
        tiff(SMALL, save_all=True, append_images=[SMALL], tiffinfo={254: 1}),
        {},
        {},
    ),
    **{f"plain.{f}": (encoded(SMALL, f), {}, {}) for f in ("gif", "webp", "avif", "ppm", "bmp")},
    "plain.jp2": (encoded(SMALL, "jpeg2000"), {}, {}),
    **{
        f"pages.{f}": (several(f), {"pages_dropped": 2}, KEEP)
        for f in ("gif", "tiff", "webp", "png")
    },
    "float.tiff": (tiff(Image.fromarray(280 + 30 * RAMP)), {"bits_dropped": 1}, KEEP),
    "12-bit.tiff": (tiff(Image.fromarray((4095 * RAMP).astype("u2"))), {"bits_dropped": 1}, KEEP),
    "deep.ppm": (b"P6 # note\n1 1 65535\n" + bytes(6), {"bits_dropped": 1}, KEEP),
    "faint.png": (encoded(FAINT, "png"), {"alpha_dropped": 1}, RGBA),
    "infrared.tiff": (tiff(FAINT), {"band_as_alpha": 1}, RGBA),
    "fourth.tiff": (tiff(SMALL.convert("RGBX")), {"bands_dropped": 1}, KEEP),
    "wide.jpg": (encoded(SMALL, icc_profile=PROPHOTO), {"profile_ignored": 1}, {"srgb": True}),
    "wide.png": (
        encoded(SMALL, "png", icc_profile=PROPHOTO),
        {"profile_ignored": 1},
        {"srgb": True},
    ),
}


@pytest.mark.parametrize("name", PICTURES)
def test_what_a_picture_loses_is_told_until_its_flag_is_given(tmp_path, monkeypatch, name):
    data, wanted, remedy = PICTURES[name]
    source = ImageFolder(put(tmp_path / name, data).parent)
    assert told(source, size=8) == told(source, size=8, encode="raw") == wanted
    assert told(source, **remedy) == {}
    monkeypatch.setenv("RAYDATA_KERNEL", "0")
    assert told(source, size=8) == wanted


def test_ten_bits_of_heic_are_told(tmp_path):
    pillow_heif.from_bytes("RGB;16", (16, 16), bytes(16 * 16 * 6)).save(tmp_path / "0.heic")
    assert told(ImageFolder(tmp_path), size=8) == {"bits_dropped": 1}


@needs_ffmpeg
@pytest.mark.parametrize("name", ["0.png", "0.tiff", "0.jp2", "0.avif"])
def test_deep_colour_is_told(tmp_path, name):
    layout = "yuv420p10le" if name == "0.avif" else "rgb48"
    ffmpeg(
        "-f", "lavfi", "-i", "testsrc=16x16", "-frames:v", 1, "-pix_fmt", layout, tmp_path / name
    )
    assert told(ImageFolder(tmp_path), size=8) == {"bits_dropped": 1}


def pair(root, mask, name="0.png", orientation=None):
    put(root / "images/0.jpg", encoded(photo(*mask.size), orientation=orientation))
    put(root / "masks" / name, mask)
    return PairFolders(root / "images", root / "masks")


def test_white_objects_that_padding_would_join_are_told(tmp_path):
    source = pair(tmp_path, DISC)
    assert told(source, fit="pad") == {"mask_like_padding": 1}
    assert told(source) == told(source, fit="pad", mask_ignore=254) == {}
    assert told(source, fit="pad", mask_map="0=0,255=1") == {}
    DISC.copy().point(lambda value: value or 3).save(tmp_path / "masks/0.png")  # 255 is ignored
    assert told(source, fit="pad") == {}


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_lossy_mask_is_told_and_ranges_mend_it(tmp_path, mode):
    source, ranges = pair(tmp_path, DISC.convert(mode), "0.jpg"), "0-127=0,128-255=1"
    assert mode == "RGB" or told(source) == {"lossy_masks": 1}
    ((row,),) = decoded(source, fit="none", mask_map=ranges).values()
    assert NOTES not in row and (np.asarray(opened(row["mask"])) == np.asarray(DISC) // 255).all()


@pytest.mark.parametrize(
    "text", ["9-3=1", "0-9=0,9-20=1", "0-70000=1", "0=1-2", "-1=0", "1-2 3 4=0"]
)
def test_a_wrong_range_is_refused(text):
    with pytest.raises(UsageError):
        mask_map(text)


@pytest.mark.parametrize("orientation, wanted", [(3, {"mask_turn_assumed": 1}), (6, {})])
def test_a_masks_turn_is_told_where_its_size_does_not_show_it(tmp_path, orientation, wanted):
    assert told(pair(tmp_path, DISC, orientation=orientation)) == wanted


def test_a_target_loses_what_an_image_does(tmp_path):
    source = pair(tmp_path, FAINT)
    assert told(source, target="image", size=8) == {"alpha_dropped": 1}
    put(
        tmp_path / "masks/0.png",
        encoded(
            SMALL.convert("L"), "png", save_all=True, append_images=[Image.new("L", SMALL.size)]
        ),
    )
    assert told(source, target="depth", size=8) == told(source, size=8) == {"pages_dropped": 1}


def boxed(root, *boxes, orientation=None, **options):
    put(root / "images/0.jpg", encoded(photo(120, 40), orientation=orientation))
    document = {
        "images": [{"id": 0, "file_name": "0.jpg"}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": box} for box in boxes],
    }
    return ImageFolder(
        root / "images", boxes=put(root / "coco.json", json.dumps(document)), **options
    )


def test_boxes_that_the_crop_leaves_out_are_counted(tmp_path):
    source = boxed(tmp_path, [0, 0, 10, 10], [100, 0, 10, 10], [35, 0, 10, 10], [60, 0, 1, 40])
    assert told(source, size=8) == {"boxes_cropped_away": 2}
    assert all(told(source, fit=fit) == {} for fit in ("pad", "shortest", "longest"))


def test_a_bad_box_is_left_out_and_fails_only_an_image_that_has_no_other(tmp_path):
    outside = [300, 0, 10, 10]
    source = boxed(tmp_path, outside, [50, 0, 10, 10], [70, 5, 10, 0])
    ((row,),) = decoded(source, fit="none").values()
    assert np.frombuffer(row["boxes"], np.float32).tolist() == [50, 0, 60, 10]
    assert row["box_labels"] == [0] and told(source) == {"bad_boxes": 2}
    assert reasons(decoded(boxed(tmp_path, outside))) == {"0.jpg": "bad_annotation"}


def test_a_guess_at_how_boxes_were_drawn_is_told(tmp_path):
    box = [50, 0, 10, 10]
    assert told(boxed(tmp_path, box, orientation=3)) == {"box_frame_assumed": 1}
    assert told(boxed(tmp_path, box, orientation=3, box_frame="stored")) == {}


def test_a_caption_file_that_a_table_overrides_is_told(tmp_path):
    put(tmp_path / "in/0.jpg", SMALL)
    put(tmp_path / "in/0.txt", "from the file\n")
    for caption, wanted in (("from the file", {}), ("another", {"caption_overridden": 1})):
        table = put(tmp_path / "list.csv", f"path,caption\n0.jpg,{caption}\n")
        assert told(ImageFolder(tmp_path / "in", list=table)) == wanted


@needs_ffmpeg
@pytest.mark.parametrize(
    "making, kinds",
    [
        ("-c:v libx264 -pix_fmt yuv420p", []),
        ("-f lavfi -i sine=d=0.2 -c:v libx264", ["sound_dropped"]),
        ("-map 0 -map 0 -c:v libx264", ["streams_dropped"]),
        ("-c:v libx264 -pix_fmt yuv420p10le -color_trc smpte2084", ["bits_dropped", "hdr_ignored"]),
        ("-c:v png -pix_fmt rgba", []),
        ("-vf format=rgba,colorchannelmixer=aa=0.5 -c:v png", ["alpha_dropped"]),
        ("-c:v libvpx -pix_fmt yuva420p -auto-alt-ref 0", ["alpha_dropped"]),
    ],
)
def test_what_a_video_loses_is_told_once_for_all_its_clips(tmp_path, making, kinds):
    ffmpeg("-f", "lavfi", "-i", "testsrc=32x32:d=0.2", *making.split(), tmp_path / "x.mkv")
    options = {"clip_len": 2, "sample": "all", "size": 16}
    assert told(VideoFolder(tmp_path), **options) == dict.fromkeys(kinds, 1)
    assert "alpha_dropped" not in told(VideoFolder(tmp_path), **options, **RGBA)


def test_a_transform_that_drops_the_first_clip_hides_nothing(tmp_path):

    for number in range(4):
        put(tmp_path / f"in/video/{number}.png", FAINT)
    film(tmp_path / "in/plain.mp4", 4)
    options = {"clip_len": 2, "sample": "all", "size": 8, "workers": 0}
    later = lambda sample: sample if sample["first_frame"] else None  # noqa: E731
    (entry,) = build(VideoFolder(tmp_path / "in"), tmp_path / "out", transform=later, **options)[
        "ledger"
    ]
    assert (entry["kind"], entry["count"], entry["keys"]) == ("alpha_dropped", 1, ["video"])


def test_scenes_too_short_for_a_clip_are_counted(tmp_path):
    film_of(tmp_path / "x.mp4", [*shot(0, 20), *shot(1, 9), *shot(2, 20)])
    options = {"scenes": True, "clip_len": 12, "size": 16}
    assert told(VideoFolder(tmp_path), **options) == {"short_scenes": 1}
    assert told(VideoFolder(tmp_path), **options, short="pad") == {}

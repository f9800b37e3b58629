import zipfile

import numpy as np
import pytest
from drawings import SHAPES, drawing, encoded, write_classes
from helpers import prepare, write_csv
from PIL import Image, ImageEnhance

from headwise import InputError
from headwise.data import pixels
from headwise.data.pictures import Picture
from headwise.data.twins import families
from headwise.recipe.reading import read_files
from headwise.spec.images import ImageSpec
from headwise.spec.settings import Settings

PLAIN = drawing("bar", 0, (40, 28))
TURNS = Image.Transpose
# What a camera does to an upright scene, under each of EXIF's orientations.
STORED_AS = {
    1: None,
    2: TURNS.FLIP_LEFT_RIGHT,
    3: TURNS.ROTATE_180,
    4: TURNS.FLIP_TOP_BOTTOM,
    5: TURNS.TRANSPOSE,
    6: TURNS.ROTATE_90,
    7: TURNS.TRANSVERSE,
    8: TURNS.ROTATE_270,
}


def seen(content):
    return np.asarray(Picture.of("a", content).image(), int)


def rows_of(data, **settings):
    rows = read_files((data, None, None), Settings(**settings), None).data
    return list(zip(rows.hashes.tolist(), rows.labels, strict=True))


@pytest.fixture
def few(tmp_path):
    return write_classes(tmp_path / "few", 3)


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF"])
def test_each_orientation_loads_upright(orientation, form):
    exif, turn = Image.Exif(), STORED_AS[orientation]
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if form == "JPEG" else {}
    content = encoded(PLAIN if turn is None else PLAIN.transpose(turn), form, exif=exif, **options)
    assert np.abs(seen(content) - PLAIN).max() <= 4
    assert Picture.of("a", content).look[1:3] == PLAIN.size


@pytest.mark.parametrize("shade", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_transparency_stays_visible(shade, mode):
    image = Image.new("RGBA", (8, 8), (shade,) * 3 + (0,))
    image.paste((shade,) * 3 + (255,), (2, 2, 6, 6))
    found = seen(encoded(image.convert(mode)))
    assert (found[4, 4, 0], found[0, 0, 0]) == (shade, 255 - shade)


def test_other_modes_keep_their_look():
    grey = np.asarray(PLAIN.convert("L"))
    for deep, form in ((grey.astype(np.uint16) * 257, "PNG"), (grey / np.float32(255), "TIFF")):
        assert (seen(encoded(Image.fromarray(deep), form)) == grey[..., None]).all()
    assert np.abs(seen(encoded(PLAIN.quantize())) - PLAIN).mean() < 3
    assert np.abs(seen(encoded(PLAIN.convert("CMYK"), "JPEG", quality=100)) - PLAIN).mean() < 3


def test_a_thin_strip_is_cut_before_it_is_scaled():
    spec = ImageSpec(size=224, shorter=256, patch=16, grid=14)
    strip = Picture.of("a", encoded(Image.new("RGB", (2_000_000, 1), "red")))
    assert (strip.pixels(spec) == [255, 0, 0]).all()


def test_unreadable_images_are_named_and_skipped(few, capsys, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 5000)
    whole, jpeg = rows_of(few), encoded(PLAIN, "JPEG")
    bad = {"cut.jpg": jpeg[:-150], "page.jpg": b"<html>", "empty.png": b""}
    for name, content in (bad | {"huge.png": encoded(Image.new("1", (100, 100)))}).items():
        (few / "bar" / name).write_bytes(content)
    assert rows_of(few) == whole
    said = capsys.readouterr().err
    assert all(f"'bar/{name}'" in said for name in bad)
    assert "over 5,000 pixels" in said


def test_a_folder_a_zip_and_a_table_give_the_same_rows(few, tmp_path, monkeypatch, capsys):
    files = sorted(few.glob("*/*"))
    (few / ".DS_Store").write_bytes(b"x")
    with zipfile.ZipFile(tmp_path / "few.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(tmp_path))
        for name in ("__MACOSX/few/bar/._0.png", "few/bar/.DS_Store", "../out/x.png", "/etc/x.png"):
            archive.writestr(name, encoded(PLAIN))
    lines = [(f"few\\{f.parent.name}\\{f.name}", f.parent.name) for f in files]
    table = write_csv(tmp_path / "list.csv", lines, ("file", "kind"))
    inside = [(f"few.zip/{f.relative_to(tmp_path)}", f.parent.name) for f in files]
    monkeypatch.chdir(few / "bar")
    expected = rows_of(few)
    assert [label for _, label in expected] == [shape for shape in SHAPES for _ in range(3)]
    for data in (tmp_path / "few.zip", table, write_csv(tmp_path / "in.csv", inside, ("a", "b"))):
        assert rows_of(data) == expected
    assert rows_of({"image": files, "label": [f.parent.name for f in files]}) == expected
    assert "../out/x.png" in capsys.readouterr().err


def test_names_may_lack_their_folder_and_extension(few, tmp_path):
    lines = [(f"{f.parent.name}/{f.stem}", f.parent.name) for f in sorted(few.glob("*/*"))]
    table = write_csv(tmp_path / "labels.csv", lines, ("id", "label"))
    assert rows_of(table) == rows_of(table, text=["id"]) == rows_of(few)
    write_classes(tmp_path / "others", 3)
    with pytest.raises(InputError, match="may be in 'few', 'others'"):
        rows_of(table)


def test_a_zip_from_chinese_windows_keeps_its_class_names(tmp_path):
    names = ["合格的产品", "有划痕缺陷"]
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for n in range(8):
            archive.writestr(f"{'XY'[n % 2] * 10}/{n}.png", encoded(drawing("bar", n)))
    content = path.read_bytes()
    for letter, name in zip((b"X", b"Y"), names, strict=True):
        content = content.replace(letter * 10, name.encode("gbk"))
    path.write_bytes(content)
    assert {label for _, label in rows_of(path)} == {*names}


def test_classes_match_by_name_when_a_folder_is_empty(few, tmp_path):
    other = write_classes(tmp_path / "other", 2, first=50, shapes=SHAPES[1:])
    (other / "bar").mkdir()
    assert prepare(few, test=other).test.labels == ["disc", "disc", "post", "post"]


def test_attachments_beside_texts_are_not_taken_for_the_data(few):
    rows = [(f"some words of post {n}", "bar/000.png", "ab"[n % 2]) for n in range(6)]
    table = write_csv(few / "posts.csv", rows, ("text", "media", "label"))
    assert read_files((table, None, None), Settings(), None).columns.text == ["text"]
    assert len({*rows_of(table, text=["media"])}) == 2


def test_what_cannot_be_learned_from_is_refused(few, tmp_path):
    lost = write_csv(tmp_path / "a.csv", [("x.png", "a"), ("y.png", "b")], ("image", "label"))
    write_classes(tmp_path / "splits" / "train", 1)
    write_classes(tmp_path / "splits" / "test", 1)
    (tmp_path / "bad.zip").write_bytes(b"PK\x03\x04")
    for data, cause in {
        lost: "no such file",
        few / "bar": "no labels",
        tmp_path / "splits": "splits, not classes",
        tmp_path / "bad.zip": "not a zip",
    }.items():
        with pytest.raises(InputError, match=cause):
            rows_of(data)


def test_twins_are_copies_and_not_lookalikes():
    images = [drawing("disc", n, (120, 120)) for n in range(200)]
    copies = [
        encoded(images[0].resize((70, 70))),
        encoded(images[1], "JPEG", quality=50),
        encoded(ImageEnhance.Brightness(images[2]).enhance(0.9)),
    ]
    kin = families([Picture.of("a", content) for content in (*map(encoded, images), *copies)])
    assert len({*kin[:200]}) == 200
    assert kin[200:].tolist() == kin[:3].tolist()

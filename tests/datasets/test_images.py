import struct
from io import BytesIO

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import xxhash

from nets import images
from nets.errors import InputError
from nets.images import decode, fit, read_image
from orchestrator.datasets.store import original_image


def encoded(image, format, **options):
    buffer = BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "JPEG"),
        ("P", "PNG"),
        ("LA", "PNG"),
        ("RGBA", "WEBP"),
        ("CMYK", "JPEG"),
        ("RGB", "BMP"),
    ],
)
def test_every_mode_becomes_rgb(mode, format):
    colour = (102, 102, 102) if mode.startswith("L") else (204, 102, 51)
    image = read_image(encoded(PIL.Image.new("RGB", (8, 6), colour).convert(mode), format))
    assert (image.shape, image.dtype) == ((6, 8, 3), np.uint8)
    assert np.abs(image - np.array(colour)).max() <= 3


@pytest.mark.parametrize(
    ("dtype", "low", "high", "format"),
    [
        ("u2", 0, 900, "PNG"),
        (">u2", 0, 60000, "TIFF"),
        ("f4", 0, 0.02, "TIFF"),
        ("f4", -30, 5, "TIFF"),
    ],
)
def test_deep_chips_are_stretched(dtype, low, high, format):
    ramp = np.linspace(0, 1, 10_000).reshape(100, 100)
    chip = PIL.Image.fromarray((low + ramp * (high - low)).astype(dtype))
    assert np.abs(read_image(encoded(chip, format))[..., 0] - ramp * 255).max() < 1.5


def test_no_data_is_black():
    chip = PIL.Image.fromarray(np.array([[np.nan, -np.inf, 3]], np.float32))
    assert read_image(encoded(chip, "TIFF"))[0, :, 0].tolist() == [0, 0, 255]


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 99)
    with pytest.raises(InputError, match="larger than the limit"):
        read_image(encoded(PIL.Image.new("L", (10, 10)), "PNG"))


@pytest.mark.parametrize(
    ("shape", "fitted"), [((30, 20), (64, 43)), ((100, 200), (32, 64)), ((1, 900), (1, 64))]
)
def test_fit_sets_the_long_side(shape, fitted):
    assert fit(np.zeros((*shape, 3), np.uint8), 64).shape == (*fitted, 3)


def tiff_tags(tags, tail=b""):
    """A TIFF header, as EXIF also is. Tags are (number, type, count, value), and `tail` is at 8."""
    rows = b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags))
    return (
        struct.pack("<4sI", b"II*", 8 + len(tail))
        + tail
        + struct.pack("<H", len(tags))
        + rows
        + bytes(4)
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_applied_as_pillow_does(files, format, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    data = encoded(PIL.Image.fromarray(files.picture(0)), format, exif=exif)
    found = decode(data)
    assert found.orientation == orientation
    assert np.array_equal(found.pixels, PIL.ImageOps.exif_transpose(PIL.Image.open(BytesIO(data))))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_odd_exif_never_stops_an_image(files, format):
    gps = struct.pack("<HHHI4sI", 1, 31, 2, 4, b"abc", 0)  # Text where a fraction belongs.
    exif = tiff_tags(
        [(0x0112, 3, 1, 6), (0x8825, 4, 1, 8), (0x011A, 5, 1, 8), (0x0128, 3, 1, 2)], gps
    )
    image = PIL.Image.fromarray(files.picture(0))
    assert read_image(encoded(image, format, exif=b"Exif\0\0" + exif)).shape == (64, 48, 3)
    rng = np.random.default_rng(0)
    for _ in range(150):
        odd = np.frombuffer(exif, np.uint8).copy()
        odd[rng.integers(len(odd), size=3)] = rng.choice([0, 1, 2, 5, 7, 11, 12, 255], 3)
        odd = odd[: rng.integers(1, 3 * len(odd))].tobytes()
        assert read_image(encoded(image, format, exif=b"Exif\0\0" + odd)).size == 64 * 48 * 3


JPEGS = [
    {},
    {"quality": 95, "subsampling": 0},
    {"optimize": True},
    {"optimize": True, "quality": 15},
    {"progressive": True},
    {"restart_marker_rows": 1},
]


@pytest.fixture(params=JPEGS, ids=str)
def photo(request, files):
    return encoded(PIL.Image.fromarray(files.picture(0, 320, 240)), "JPEG", **request.param)


@pytest.mark.parametrize("missing", [1, 2, 6, 20])
def test_a_jpeg_short_of_its_last_bytes_is_used(photo, missing):
    for data in (photo[:-missing], photo[:-missing] + bytes(missing)):
        found = decode(data)
        assert "last bytes" in found.flaw
        assert np.array_equal(found.pixels[:200], read_image(photo)[:200])


@pytest.mark.parametrize("filler", [b"", b"\0", b"\xff"])
def test_a_jpeg_that_lost_part_of_its_picture_is_refused(photo, filler):
    progressive = b"\xff\xc2" in photo
    for kept in (len(photo) // 4, len(photo) // 2, *[len(photo) * 8 // 10] * (not progressive)):
        data = photo[:kept] + filler * (len(photo) - kept)
        ends = [b""] if progressive and filler != b"\0" else [b"", b"\xff\xd9"]
        for end in ends:
            with pytest.raises(InputError, match="corrupt"):
                read_image(data + end)


def test_a_jpeg_with_a_hole_or_cut_at_a_restart_marker_is_refused(files):
    data = encoded(PIL.Image.fromarray(files.picture(0, 320, 240)), "JPEG", restart_marker_rows=1)
    for damaged in (data[:4096] + bytes(4096) + data[8192:], data[: data.rindex(b"\xff\xd0")]):
        with pytest.raises(InputError, match="of its picture is missing"):
            read_image(damaged)


@pytest.mark.parametrize("options", JPEGS, ids=str)
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("level", [0, 128])
def test_sound_jpegs_with_flat_areas_padding_or_a_trailer_pass(files, options, mode, level):
    pixels = files.picture(0, 400, 400)
    pixels[40:] = level
    data = encoded(PIL.Image.fromarray(pixels).convert(mode), "JPEG", **options)
    expected = np.array(PIL.Image.open(BytesIO(data)).convert("RGB"))
    for sound in (data, data + bytes(999), data + b"trailer\xff\xd8"):
        found = decode(sound)
        assert not found.flaw and np.array_equal(found.pixels, expected)


def test_zeros_that_pad_a_webcams_frame_are_no_flaw(photo):
    found = decode(photo[:-2] + bytes(500) + photo[-2:])
    assert not found.flaw and np.array_equal(found.pixels, read_image(photo))


def deep(values, suffix):
    return cv2.imencode(suffix, values[..., [2, 1, 0, 3][: values.shape[2]]])[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("alpha", [False, True])
def test_deep_colour_fills_the_range(files, suffix, bits, alpha):
    pixels = files.picture(0)
    pixels[0] = 255
    values = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    values = np.dstack([values, np.full((48, 64), 65535, np.uint16)]) if alpha else values
    assert np.array_equal(read_image(deep(values, suffix)), pixels)


def test_16_bit_colour_keeps_its_upper_bits_even_if_dark(files):
    pixels = files.picture(0).astype(np.uint16)
    for values in (pixels * 100, pixels // 8 * 257):
        found = decode(deep(values, ".png"))
        assert not found.stretched_colour and np.array_equal(found.pixels, values >> 8)


@pytest.mark.parametrize(("bits", "stored"), [(10, 10), (12, 12), (14, 14), (12, 16)])
@pytest.mark.parametrize("orientation", [1, 6])
def test_packed_and_turned_colour_tiffs(files, bits, stored, orientation):
    pixels = files.picture(0)
    pixels[0] = 255
    values = np.rint(pixels / 255 * (2**bits - 1)).astype("<u2")
    packed = np.packbits(values[..., None] >> np.arange(stored)[::-1] & 1)
    strip = (values if stored == 16 else packed).tobytes()
    tags = {256: 64, 257: 48, 259: 1, 262: 2, 273: 14, 274: orientation, 277: 3, 279: len(strip)}
    rows = [(258, 3, 3, 8), *((tag, 3, 1, value) for tag, value in tags.items())]
    found = read_image(tiff_tags(rows, struct.pack("<3H", *[stored] * 3) + strip))
    assert np.array_equal(found, pixels if orientation == 1 else np.rot90(pixels, -1))


def test_a_deep_tiff_with_a_plane_for_each_channel(files):
    pixels = files.picture(0)
    pixels[0] = 255
    planes = np.rint(pixels / 255 * 4095).astype("<u2").transpose(2, 0, 1).tobytes()
    size = len(planes) // 3
    lists = struct.pack("<3H6I", *[16] * 3, 38, 38 + size, 38 + 2 * size, *[size] * 3)
    tags = {256: 64, 257: 48, 259: 1, 262: 2, 277: 3, 284: 2}
    rows = [(258, 3, 3, 8), (273, 4, 3, 14), (279, 4, 3, 26)]
    rows += [(tag, 3, 1, value) for tag, value in tags.items()]
    assert np.array_equal(read_image(tiff_tags(rows, lists + planes)), pixels)


def test_only_images_that_were_decoded_black_get_a_new_digest(files, root, read):
    pixels = files.picture(0).astype(np.uint16)
    contents = {"val/a.png": deep(pixels * 16, ".png"), "val/b.png": deep(pixels * 257, ".png")}
    contents["val/c.jpg"] = encoded(PIL.Image.fromarray(files.picture(1)), "JPEG")[:-6]
    found = read(files.flat(root, contents))
    pool = found.splits["val"].pool
    plain = [xxhash.xxh3_128_hexdigest(data) for data in contents.values()]
    assert [a == b for a, b in zip(pool.contents, plain, strict=True)] == [False, True, True]
    assert original_image(pool, 0).max() == 255
    (problem,) = found.audit["problems"]
    assert (problem["kind"], problem["file"][-5:]) == ("damaged image", "c.jpg")


def test_a_png_with_zeros_for_its_second_half_is_refused(files, root):
    data = files.put(root / "a.png", files.picture(0)).read_bytes()
    with pytest.raises(InputError, match="corrupt or unreadable"):
        read_image(data[: len(data) // 2].ljust(len(data), b"\0"))
    black = np.zeros((2000, 2000, 3), np.uint8)
    data = files.put(root / "black.png", black).read_bytes()
    assert bytes(512) in data
    assert not read_image(data).any()

"""`tremula multi-conv` on files that NumPy writes and reads."""

import io
import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def conv(batch, groups, inputs, outputs, field=(), kernel=(), **more):
    counts = {"batchSize": batch, "numConvGroups": groups}
    channels = {"inputChannelsPerConvGroup": inputs, "outputChannelsPerConvGroup": outputs}
    sizes = {"inputFieldShape": field, "kernelShape": kernel}
    return ["--conv", json.dumps({"dataType": "float", **counts, **channels, **sizes, **more})]


@pytest.fixture
def identity(tremula):
    """Passes x.npy, of one channel, through a kernel of 1."""
    np.save("w.npy", np.ones((1, 1, 1, 1)))

    def run(batch, length, source="x.npy", output="y.npy", keys=None, **options):
        parameters = conv(batch, 1, 1, 1, [length], [1], **(keys or {}))
        files = ["--input", source, "--weights", "w.npy", "--output", output]
        return tremula("multi-conv", "--device-type=Cpu", *parameters, *files, **options)

    return run


@pytest.mark.parametrize("device", ["Cpu", "IpuModel2"])
@pytest.mark.parametrize(("ty", "dtype"), [("float", "f4"), ("half", "f2"), ("bfloat16", "f4"), ("quarter", "f2")])
def test_three_passes(tremula, device, ty, dtype):
    rng = np.random.default_rng(0)
    x, w, g = (rng.integers(-2, 3, shape) for shape in [(2, 2, 3, 9), (2, 5, 3, 3), (2, 2, 5, 4)])
    # Which input each output and tap meet, with a stride of 2 and one zero in front.
    meets = np.arange(9) == 2 * np.arange(4)[:, None, None] + np.arange(3)[:, None] - 1
    np.save("x.npy", x.reshape(2, 6, 9).astype("f4"))
    np.save("w.npy", w)
    np.save("folded.npy", w.reshape(10, 3, 3))
    np.save("g.npy", g.reshape(2, 10, 4))
    keys = {"inputTransform": {"paddingLower": [1]}, "outputTransform": {"stride": [2]}, "dataType": ty}
    if ty == "quarter":
        keys |= {"outputType": "half", "fp8FormatFwd": "F143", "fp8ScaleFwd": 3, "fp8FormatBwd": "F152"}
    passes = {
        "--input x.npy --weights w.npy": np.einsum("bgci,gock,uki->bgou", x, w, meets).reshape(2, 10, 4),
        "--bwd=1 --gradient g.npy --weights folded.npy": np.einsum("bgou,gock,uki->bgci", g, w, meets).reshape(2, 6, 9),
        "--wu=1 --input x.npy --gradient g.npy": np.einsum("bgci,bgou,uki->gock", x, g, meets),
    }
    for flags, expected in passes.items():
        parameters = conv(2, 2, 3, 5, [9], [3], **keys)
        tremula("multi-conv", "--device-type", device, *parameters, *flags.split(), "--output", "y.npy")
        assert_array_equal(np.load("y.npy"), expected.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8", ">f2", ">f4", "f8", ">f8"])
@pytest.mark.parametrize(("order", "version"), [("C", (2, 0)), ("F", (3, 0))])
def test_any_saved_form_gives_numpys_own_file(identity, dtype, order, version):
    x = np.arange(3 * 37).reshape(3, 1, 37).astype(dtype, order)
    with open("données du jour.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    assert identity(3, 37, "données du jour.npy") == ""
    np.save("expected.npy", x.astype("f4", "C"))
    assert Path("y.npy").read_bytes() == Path("expected.npy").read_bytes()


def test_empty_arrays_and_bools_of_any_byte(identity):
    np.save("x.npy", np.zeros((0, 1, 3)))
    identity(0, 3)
    assert np.load("y.npy").shape == (0, 1, 3)
    np.save("x.npy", np.array([[[0, 1, 2]]], "u1").view(bool))
    identity(1, 3)
    assert np.load("y.npy").tolist() == [[[0, 1, 1]]]


@pytest.mark.parametrize(
    ("keys", "values", "expected"),
    [
        ({"dataType": "half"}, [1 + 2**-11 + 2**-30, 65519, 65520], [1 + 2**-10, 65504, np.inf]),
        ({"inputType": "quarter"}, [8.5 + 2**-40, 247.9, 248], [9, 240, np.nan]),
    ],
)
def test_values_round_once_and_overflow_aloud(identity, keys, values, expected):
    np.save("x.npy", [[values]])
    assert "warning: x.npy" in identity(1, 3, keys=keys)
    assert_array_equal(np.load("y.npy"), [[expected]])


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


GOOD = saved(np.ones((1, 1, 4)))
BAD_FILES = [
    (b"", "not a .npy file"),
    (saved(np.ones(4), np.savez), "not a .npy file"),
    (GOOD[:40], "header is cut short"),
    (GOOD[:-1], "file is cut short"),
    (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "longer than the limit"),
    (saved(np.ones((4, 1, 1))), "must be [1, 1, 4]"),
    (saved(np.ones((1, 1, 4), "c8")), "<c8"),
    (saved(np.zeros((1, 1, 4), "V1")), "FP8"),
    (saved(np.zeros((1, 1, 4), "f4,f4")), "dtype"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_is_named_and_nothing_is_touched(identity, contents, cause):
    Path("x.npy").write_bytes(contents)
    Path("y.npy").write_text("precious")
    message = identity(1, 4, status=1)
    assert "x.npy" in message and cause in message
    assert Path("y.npy").read_text() == "precious"


def test_outputs_appear_together_or_not_at_all(tremula):
    arguments = ["multi-conv", "--device-type=Cpu"]
    np.save("w.npy", np.ones((1, 1, 1)))
    for batch in [1, 5000]:
        np.save(f"x{batch}.npy", np.ones((batch, 1)))
        arguments += [*conv(batch, 1, 1, 1), f"--input=x{batch}.npy", "--weights=w.npy", f"--output=y{batch}.npy"]
    Path("y1.npy").write_text("precious")
    before = set(os.listdir())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "y5000.npy" in tremula(*arguments, status=1, preexec_fn=limit_file_size)
    assert "twice" in tremula(*arguments[:-1], "--output=./y1.npy", status=1)
    assert set(os.listdir()) == before
    assert Path("y1.npy").read_text() == "precious"


def test_links_permissions_and_pipes_are_kept(identity):
    Path("real.npy").touch()
    Path("real.npy").chmod(0o660)
    Path("y.npy").symlink_to("real.npy")
    identity(1, 4, "/dev/stdin", input=GOOD)
    assert Path("y.npy").is_symlink()
    assert Path("real.npy").stat().st_mode & 0o777 == 0o660

    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        identity(1, 4, "real.npy", "pipe")
        assert reader.read() == saved(np.ones((1, 1, 4), "f4"))

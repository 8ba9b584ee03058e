"""Models as files: cut, corrupt, and with external data."""

import numpy as np
import onnx
import pytest
from onnx_cases import floats, parse

import tremula


def test_a_model_cut_anywhere_is_an_error():
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, b) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(2), "b"))
    del model.opset_import[1:]
    data = model.SerializeToString()
    for end in range(len(data)):
        with pytest.raises(ValueError, match="cut"):
            tremula.InferenceSession(data[:end])


@pytest.fixture
def external(tmp_path):
    """Saves a model whose two tensors lie in one side file, with these entries for the second."""
    folder = tmp_path / "my modèle"
    folder.mkdir()
    for place in (folder, tmp_path):
        np.arange(6, dtype="f4").tofile(place / "data.bin")

    def save(**changes):
        model = parse("g () => (float[3] y) { y = Mul(a, b) }")
        for name, entries in [("a", {}), ("b", {"offset": 12} | changes)]:
            tensor = model.graph.initializer.add(name=name, data_type=1, dims=[3], data_location=1)
            for key, value in ({"location": "data.bin", "length": 12} | entries).items():
                tensor.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return save


def test_external_data_is_found_beside_the_model_and_read_at_once(external):
    path = external()
    session = tremula.InferenceSession(path)
    for file in path.parent.iterdir():
        file.write_bytes(b"")
    assert session.run(None, {})[0].tolist() == [0, 4, 10]


def test_a_cache_that_links_model_and_data_into_one_store(external, tmp_path):
    store, snapshot = external().parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for file in store.iterdir():
        (snapshot / file.name).symlink_to(file)
    assert tremula.InferenceSession(snapshot / "model.onnx").run(None, {})[0].tolist() == [0, 4, 10]


def test_bad_external_data_is_named(external, tmp_path):
    (external().parent / "link.bin").symlink_to(tmp_path / "data.bin")
    for changes, cause in [
        ({"location": "gone.bin"}, "gone.bin.*No such file"),
        ({"offset": 16}, "past its end"),
        ({"offset": "-1"}, "not a number"),
        ({"length": 8}, "the length is 8"),
        ({"location": "../data.bin"}, "outside the model's folder"),
        ({"location": tmp_path / "data.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
    ]:
        with pytest.raises(tremula.Error, match=f'model.onnx: tensor "b".*{cause}'):
            tremula.InferenceSession(external(**changes))
    with pytest.raises(ValueError, match="give its path"):
        tremula.InferenceSession(external().read_bytes())


@pytest.mark.parametrize("change", ["delete", "overwrite"])
def test_large_external_weights_outlast_their_file_or_say_why_not(tmp_path, change):
    weights, data = floats(400, 400), tmp_path / "data.bin"
    model = parse(
        "g (float[N, 400] x, bool flip) => (float[] y) { y = If(flip) <"
        "then_branch = t () => (float[] a) { a = Gemm<transB=1>(x, w) },"
        "else_branch = e () => (float[] b) { b = MatMul(x, w) }> }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location=data.name)
    session, x = tremula.InferenceSession(tmp_path / "model.onnx"), floats(200, 400)
    data.unlink() if change == "delete" else data.write_bytes(b"another model")

    def check(flip):
        (y,) = session.run(None, {"x": x, "flip": flip})
        np.testing.assert_allclose(y, x @ (weights.T if flip else weights), atol=1e-3)

    check(False)
    if change == "delete":
        check(True)
    else:
        with pytest.raises(tremula.Error, match="data.bin.*changed since the model was opened"):
            check(True)
    check(False)


def test_what_is_not_a_model_is_named(tmp_path):
    for name, content in [("page.onnx", b"<html>Not found</html>"), ("empty.onnx", b""), ("zip.onnx", b"PK\3\4" * 99)]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}: not an ONNX model"):
            tremula.InferenceSession(tmp_path / name)
    with pytest.raises(ValueError, match="not a file"):
        tremula.InferenceSession(tmp_path)

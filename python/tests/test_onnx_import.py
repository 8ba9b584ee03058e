"""What the node tests leave out: files, dynamic shapes, control flow, and known traps."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from onnx_cases import floats, parse

import tremula

NAN, INF = np.nan, np.inf


def session_of(model, device="Cpu"):
    return tremula.InferenceSession(model.SerializeToString(), device)


def row(*values):
    return np.array([[values]], "f4")


def check_against_reference(model, *feeds):
    session, reference = session_of(model), ReferenceEvaluator(model)
    for feed in feeds:
        for got, expected in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


TRAPS = {
    "stride, dilation and uneven pads": (
        "Conv<strides=[2], dilations=[3], pads=[1,0]>(a, b)",
        [row(1, 2, 3, 4, 5, 6), row(1, 10)],
        row(30, 52),
    ),
    "padding wider than the kernel": ("Conv<pads=[3,2]>(a, b, c)", [row(5), row(1, 10), [7]], row(7, 7, 57, 12, 7)),
    "same upper": (
        'Conv<dilations=[3], auto_pad="SAME_UPPER">(a, b)',
        [row(1, 2, 3, 4), row(1, 10)],
        row(30, 41, 2, 3),
    ),
    "same lower": (
        'Conv<dilations=[3], auto_pad="SAME_LOWER">(a, b)',
        [row(1, 2, 3, 4), row(1, 10)],
        row(20, 30, 41, 2),
    ),
    "NaN stays in its window": ("Conv(a, b)", [row(1, 1, 1, 1, 1, NAN), row(1, 1, 1)], row(3, 3, 3, NAN)),
    "transposed": ("ConvTranspose<strides=[2]>(a, b)", [row(1, 2), row(1, 10, 100)], row(1, 10, 102, 20, 200)),
    "output padding": (
        "ConvTranspose<strides=[2], pads=[1,1], output_padding=[1]>(a, b)",
        [row(1, 2), row(1, 10, 100)],
        row(10, 102, 20, 200),
    ),
    "transposed, cropped past the kernel": (
        "ConvTranspose<strides=[2], pads=[2,2]>(a, b)",
        [row(1, 2, 3), row(1, 10)],
        row(2, 20),
    ),
    "transposed, same upper": (
        'ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(a, b)',
        [row(1, 2), row(1, 10, 100)],
        row(1, 10, 102, 20),
    ),
    "transposed, same lower": (
        'ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(a, b)',
        [row(1, 2), row(1, 10, 100)],
        row(10, 102, 20, 200),
    ),
    "ceil mode": ("MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(a)", [row(1, 2, 3, 4, 5)], row(2, 4, 5)),
    "no window starts in the padding": (
        "MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1, pads=[1,1]>(a)",
        [row(1, 2, 3, 4, 5)],
        row(1, 3, 5),
    ),
    "zeros are not a pool's padding": (
        "MaxPool<kernel_shape=[2]>(p) k = Constant<value_ints=[0,0,1,0,0,1]>() p = Pad(a, k)",
        [row(-3, -4)],
        row(0, -3, 0),
    ),
    "zeros are a convolution's padding": (
        "Conv<pads=[0,1]>(p, b) k = Constant<value_ints=[0,0,1,0,0,0]>() p = Pad(a, k)",
        [row(1, 2), row(1, 10)],
        row(10, 21, 2),
    ),
    "other values are not": (
        "Conv(p, b) k = Constant<value_ints=[0,0,1,0,0,0]>() v = Constant<value_float=3.0>() p = Pad(a, k, v)",
        [row(1, 2), row(1, 10)],
        row(13, 21),
    ),
    "cropping into the padding": ("Pad(a, k, b) k = Constant<value_ints=[-4,2]>()", [[1, 2, 3], 9], [9]),
    "a skipped input": ('Clip(a, "", b)', [[-9, 9], 4], [-9, 4]),
    "no axes": ("ReduceSum(a)", [[2, 3]], [5]),
    "no axes, no reduction": ("ReduceSum<noop_with_empty_axes=1>(a)", [[2, 3]], [2, 3]),
    "no axes, but squares": ("ReduceSumSquare<noop_with_empty_axes=1>(a)", [[2, 3]], [4, 9]),
    "greatest of nothing": ("ReduceMax<keepdims=0>(a)", [[]], -INF),
    "least of nothing": ("ReduceMin<keepdims=0>(a)", [[]], INF),
    "log-sum of nothing": ("ReduceLogSumExp<keepdims=0>(a)", [[]], -INF),
    "log-sum with infinity": ("ReduceLogSumExp<keepdims=0>(a)", [[INF, 3]], INF),
    "greatest passes NaN on": ("ReduceMax<keepdims=0>(a)", [[1, NAN, 3]], NAN),
    "product of nothing": ("MatMul(a, b)", [np.ones((2, 0)), np.ones((0, 3))], np.zeros((2, 3))),
}


@pytest.mark.parametrize("device", ["Cpu", "IpuModel2"])
@pytest.mark.parametrize("trap", TRAPS)
def test_known_traps(trap, device):
    nodes, inputs, expected = TRAPS[trap]
    feed = {name: np.array(values, "f4") for name, values in zip("abc", inputs, strict=False)}
    model = parse(f"g ({', '.join(f'float[] {name}' for name in feed)}) => (float[] y) {{ y = {nodes} }}")
    assert_array_equal(session_of(model, device).run(None, feed)[0], np.array(expected, "f4"), strict=True)


@pytest.mark.parametrize(("opset", "each"), [(12, 0.25), (13, 0.5)])
def test_softmax_follows_its_opset(opset, each):
    model = parse("g (float[1,2,2] x) => (float[] y) { y = Softmax(x) }", opset)
    assert (session_of(model).run(None, {"x": np.zeros((1, 2, 2), "f4")})[0] == each).all()


@pytest.mark.parametrize(("opset", "infinity"), [(23, 0x80), (24, 0x7F)])
def test_fnuz_saturation_follows_its_opset(opset, infinity):
    model = parse("g (float[4] x) => (float8e4m3fnuz[4] y) { y = Cast<to=18>(x) }", opset)
    (y,) = session_of(model).run(None, {"x": np.array([-0.0, NAN, 300, INF], "f4")})
    assert y.view("u1").tolist() == [0x00, 0x80, 0x7F, infinity]


def test_an_initializer_is_its_inputs_default():
    session = session_of(parse("g (float[1] x, float[1] b = {1}) => (float[1] y) { y = Add(x, b) }"))
    two = np.array([2], "f4")
    assert [info.name for info in session.get_inputs()] == ["x"]
    assert [session.run(None, feed)[0] for feed in ({"x": two}, {"x": two, "b": two}, {"x": two})] == [3, 4, 3]


def test_shapes_are_bound_and_then_inferred():
    model = parse("""g (float[N, 6] x) => (float[M, 3, 2] y) <int64[1] first = {0}, int64[2] rest = {3, -1}> {
        all = Shape(x)  batch = Gather(all, first)  shape = Concat<axis=0>(batch, rest)  y = Reshape(x, shape) }""")
    check_against_reference(model, *({"x": floats(batch, 6)} for batch in (2, 5, 2)))


def test_values_that_decide_a_shape_get_engines_of_their_own():
    model = parse("""g (float[N] x, int64[1] n) => (float[] head, int64[] found) <int64[1] zero = {0}> {
        end = Add(n, n)  head = Slice(x, zero, end)  active = Relu(x)  found = NonZero(active) }""")
    check_against_reference(
        model, *({"x": sign * floats(9000), "n": np.array([n])} for sign, n in [(1, 1), (1, 3), (-1, 3), (1, 1)])
    )


def test_outputs_may_be_inputs_constants_or_each_other():
    model = parse("""g (float[3] x) => (float[] a, float[] b, float[] c, float[] d, float[] k) <float[1] k = {7}> {
        a = Identity(x)  b = Neg(x)  c = Identity(b)  d = Concat<axis=0>(b, k, x, b) }""")
    check_against_reference(model, {"x": floats(3)}, {"x": -floats(3)})


@pytest.mark.parametrize("otherwise", ["Neg(x)", "Concat<axis=0>(x, x)"])
def test_branches_of_one_shape_or_two(otherwise):
    model = parse(f"""g (float[3] x) => (float[] y) <float zero = {{0}}> {{
        sum = ReduceSum<keepdims=0>(x)  positive = Greater(sum, zero)
        y = If(positive) <then_branch = t () => (float[] a) {{ a = Exp(x) }},
                          else_branch = e () => (float[] b) {{ b = {otherwise} }}> }}""")
    check_against_reference(model, *({"x": sign * floats(3)} for sign in (1, -1, 1)))


@pytest.mark.parametrize("grow", ["Add(a, b)", "Concat<axis=0>(a, b)"])
@pytest.mark.parametrize("go_on", ["Identity(on)", "Less(turn, five)"])
@pytest.mark.parametrize("emits", [False, True])
def test_loops_that_swap_grow_stop_early_and_emit(grow, go_on, emits):
    emitted, stacked = (", float[1] each", ", float[] all") if emits else ("", "")
    model = parse(f"""g (int64 count, float[1] x) => (float[] p, float[] q{stacked}) <int64 five = {{5}}, bool yes = {{1}}> {{
        p, q{", all" * emits} = Loop(count, yes, x, x) <body =
            l (int64 turn, bool on, float[] a, float[] b) => (bool more, float[] c, float[] d{emitted}) {{
                more = {go_on}  c = {grow}  d = Identity(a)  each = ReduceSum(a) }}> }}""")
    session = session_of(model)
    for count in (9, 2, 0):
        a, b, sums = np.ones(1), np.ones(1), []
        for _ in range(count if go_on == "Identity(on)" else min(count, 6)):
            sums.append([a.sum()])
            a, b = a + b if grow == "Add(a, b)" else np.concatenate([a, b]), a
        got = session.run(None, {"count": np.array(count), "x": np.ones(1, "f4")})
        assert [each.tolist() for each in got] == [a.tolist(), b.tolist(), sums][: len(got)]


def test_functions_nest_and_pass_attributes_on():
    model = parse("""g (float[5] x) => (float[] y, float[] z) { y = local.Twice<slope=0.5>(x)  z = local.Leak(x) }
        <domain: "local", opset_import: ["": 21]> Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["local": 1]> Twice <slope> (x) => (z) {
            y = local.Leak<slope: float = @slope>(x)  z = local.Leak(y) }""")
    y, z = session_of(model).run(None, {"x": np.full(5, -8, "f4")})
    assert (y == -1).all() and (z == -2).all()


@pytest.mark.parametrize("outputs", ["float[] y", "float[] y, float[] c"])
def test_batch_norm_after_a_convolution(outputs):
    model = parse(f"""g (float[2,4,7,7] x) => ({outputs}) {{
        c = Conv<group=2>(x, w, bias)  y = BatchNormalization(c, scale, shift, mean, variance) }}""")
    vectors = dict(zip(["bias", "scale", "shift", "mean", "variance"], np.abs(floats(5, 6)), strict=True))
    for name, values in {"w": floats(6, 2, 3, 3), **vectors}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    check_against_reference(model, {"x": floats(2, 4, 7, 7)})


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_sequence_lengths_act_as_shorter_sequences(kind):
    width = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    session = session_of(
        parse(f"""g (float[] x, float[] w, float[] r, int32[] lengths) => (float[] y, float[] h) {{
        y, h = {kind}<direction="bidirectional", hidden_size=3>(x, w, r, "", lengths) }}""")
    )
    whole = ReferenceEvaluator(
        parse(f"""g (float[] x, float[] w, float[] r) => (float[] y, float[] h) {{
        y, h = {kind}<direction="bidirectional", hidden_size=3>(x, w, r) }}""")
    )
    x, weights = floats(5, 2, 4), {"w": floats(2, width, 4), "r": floats(2, width, 3)}
    y, h = session.run(None, {"x": x, "lengths": np.array([5, 3], "i4"), **weights})
    short_y, short_h = whole.run(None, {"x": x[:3, 1:], **weights})
    assert_allclose(y[:3, :, 1:], short_y, atol=1e-5)
    assert_allclose(h[:, 1:], short_h, atol=1e-5)
    assert not y[3:, :, 1].any()


def test_integer_products_are_exact_past_a_floats_range():
    model = parse("""g (uint8[] a, uint8[] b, uint8[] x, uint8[] w) => (int32[] y, int32[] z) {
        y = MatMulInteger(a, b)  z = ConvInteger(x, w) }""")
    shapes = {"a": (2, 1001), "b": (1001, 3), "x": (1, 111, 6, 6), "w": (2, 111, 3, 3)}
    y, z = session_of(model).run(None, {name: np.full(shape, 255, "u1") for name, shape in shapes.items()})
    assert (y == 1001 * 255 * 255).all() and (z == 999 * 255 * 255).all()


@pytest.mark.parametrize("equation", ["ab,bc,cd->da", "aab,cb->ca", "...a,...a", "ab,cd->bd", "abc,abc->b"])
def test_einsum(equation):
    terms = equation.split("->")[0].split(",")
    feed = {
        name: floats(*[3] * len(term)) + index for index, (name, term) in enumerate(zip("xyz", terms, strict=False))
    }
    model = parse(f"""g ({", ".join(f"float[] {name}" for name in feed)}) => (float[] out) {{
        out = Einsum<equation="{equation}">({", ".join(feed)}) }}""")
    assert_allclose(session_of(model).run(None, feed)[0], np.einsum(equation, *feed.values()), atol=1e-4)


def test_an_index_out_of_range_fails_that_run_alone():
    session = session_of(parse("g (int64[2] i) => (float[] y) <float[3] t = {1, 2, 3}> { y = Gather(t, i) }"))
    for bad in (3, -4):
        with pytest.raises(ValueError, match="Gather.*out of range.* 3"):
            session.run(None, {"i": np.array([0, bad])})
        assert session.run(None, {"i": np.array([2, -3])})[0].tolist() == [3, 1]


def test_one_refusal_lists_all_that_is_lacking():
    model = parse("""g (string[1] s, bool c, float[2,2] x) => (float[] y) {
        q = Cast<to=22>(x)  u = local.Mystery(x)
        y = If(c) <then_branch = t () => (float[] a) { a = Det(x) }, else_branch = e () => (float[] b) { b = Det(x) }> }""")
    with pytest.raises(
        tremula.UnsupportedError, match="type int4; element type string; operator Det; operator local.Mystery$"
    ):
        session_of(model)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, ghost)", 'nothing in the model defines "ghost"'),
        ("y = Add(x, z)  z = Neg(y)", "depends on its own output"),
        ("y = Neg(x)  y = Abs(x)", 'defines "y" twice'),
        ("y = MatMul(x, x)", r'MatMul node "y".*float\[1, 1, 2\]'),
        ("y = Conv<dilations=[2]>(x, x)", 'Conv node "y"'),
        (
            'y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a)',
            "too many levels",
        ),
    ],
)
def test_an_invalid_graph_is_named(nodes, cause):
    with pytest.raises(ValueError, match=cause):
        session_of(parse(f"g (float[1,1,2] x) => (float[] y) {{ {nodes} }}")).run(None, {"x": row(1, 2)})


def test_random_numbers_are_fresh_at_each_run_and_turn():
    session = session_of(
        parse("""g (float[N] x, int64 count) => (float[] all) <bool yes = {1}> {
        all = Loop(count, yes) <body = l (int64 turn, bool on) => (bool more, float[] each) {
            more = Identity(on)  each = RandomUniformLike(x) }> }""")
    )
    runs = [session.run(None, {"x": floats(size), "count": np.array(9)})[0][:, 0] for size in (2, 3, 2)]
    assert len(np.unique(runs)) == 27


def test_random_numbers_may_decide_a_shape():
    session = session_of(
        parse("""g () => (float[] noise, int64[] places) {
        noise = RandomNormal<shape=[50]>()  active = Relu(noise)  places = NonZero(active) }""")
    )
    runs = [session.run(None, {}) for _ in range(3)]
    assert all(places[0].tolist() == np.flatnonzero(noise > 0).tolist() for noise, places in runs)
    assert len({noise[0] for noise, _ in runs}) == 3


def test_regions_of_different_sizes_take_their_own_number_of_samples():
    model = parse("""g (float[] x, float[] boxes, int64[] images) => (float[] y) {
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, boxes, images) }""")
    boxes = np.float32([[0, 0, 15, 13], [3, 4, 5, 7], [-6, 9, 30, 20], [4, 4, 4, 4]])
    check_against_reference(model, {"x": floats(2, 3, 7, 8), "boxes": boxes, "images": np.array([1, 0, 1, 0])})


def test_a_deformable_convolution_with_no_offsets_is_a_convolution():
    settings = "<group=2, strides=[2,1], pads=[1,0,2,1], dilations=[1,2]"
    session = session_of(
        parse(f"""g (float[] x, float[] w, float[] offsets) => (float[] y, float[] z) {{
        y = DeformConv{settings}, offset_group=2>(x, w, offsets)  z = Conv{settings}>(x, w) }}""")
    )
    feed = {"x": floats(2, 4, 6, 7), "w": floats(6, 2, 3, 2), "offsets": np.zeros((2, 24, 4, 6), "f4")}
    assert_allclose(*session.run(None, feed), atol=1e-4)

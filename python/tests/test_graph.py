"""The graph API: state, control flow, layers, options and profiles."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tremula
from tremula import nn

rng = np.random.default_rng(1)


def floats(*shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.fixture(params=["Cpu", "IpuModel2"])
def device(request):
    return tremula.Device(request.param, tiles_per_ipu=8)


def test_variables_last_between_runs_of_several_programs(device):
    graph = tremula.Graph(device)
    step, total = graph.input("step", 2), graph.variable([1, 2], np.float32)
    total += step
    with graph.program() as double:
        tremula.concat([total[1:], total[:1]])[...] = total * 2
    graph.output("total", total)
    engine = graph.compile()
    engine.write("step", [10, 20])
    engine.run()
    engine.run(double)
    assert engine.read("total").tolist() == [44, 22]
    assert engine(step=np.float32([1, 1]))["total"].tolist() == [45, 23]


def test_control_flow_counts_collatz_steps(device):
    graph = tremula.Graph(device)
    n, steps = graph.input("n", (), np.int32), graph.zeros((), np.int32)
    with graph.repeat_while(lambda: n != 1):
        odd = n % 2 == 1
        with graph.when(odd), graph.scope("odd", tiles=range(2, 4)):
            n[...] = 3 * n + 1
        with graph.when(~odd):
            n //= 2
        with graph.repeat(2):
            steps += 1
    graph.output("steps", steps)
    assert graph.compile()(n=27)["steps"] == 2 * 111


def test_a_seed_restarts_the_generator(device):
    graph = tremula.Graph(device)
    graph.output("normal", graph.normal(4000, 3, 2))
    graph.output("dice", graph.uniform(4000, 1, 6, np.int32))
    with graph.program() as seed:
        graph.set_seed(7)
    engine, draws = graph.compile(), []
    for _ in range(2):
        engine.run(seed)
        draws += [engine(), engine()]
    assert (draws[0]["normal"] == draws[2]["normal"]).all() and (draws[0]["normal"] != draws[1]["normal"]).any()
    assert abs(draws[0]["normal"].mean() - 3) < 0.15 and set(draws[0]["dice"]) == set(range(1, 7))


def test_convolution_and_its_gradients(device):
    x, w, g = floats(2, 4, 7, 6), floats(6, 2, 3, 2), floats(2, 6, 4, 5)
    settings = {"stride": (2, 1), "padding": (1, (0, 1)), "dilation": (1, 2), "groups": 2}

    @tremula.jit(device=device)
    def passes(x, w, g):
        forward = nn.conv(x, w, pass_="TRAINING_FWD", **settings)
        return (
            forward,
            nn.conv_input_gradient(g, w, x.shape, **settings),
            nn.conv_weight_gradient(x, g, w.shape, **settings),
        )

    y, dx, dw = passes(x, w, g)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)]), (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    expected = np.einsum("bgchwij,gocij->bgohw", windows.reshape(2, 2, 2, 4, 5, 3, 2), w.reshape(2, 3, 2, 3, 2))
    np.testing.assert_allclose(y, expected.reshape(g.shape), atol=1e-4)
    # A convolution is linear in each operand, so all three passes give the same inner product.
    assert (dx * x).sum() == (dw * w).sum() == (expected.ravel() * g.ravel()).sum()


def test_layers(device):
    x, scale = floats(2, 4, 6), floats(6)

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def whitened(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    pairs = [
        (nn.relu, np.maximum(x, 0)),
        (nn.sigmoid, 1 / (1 + np.exp(-x))),
        (lambda x: nn.gelu(x) - x / 2 * nn.erf(x / 2**0.5), x / 2),
        (nn.softmax, softmax(x)),
        (nn.log_softmax, np.log(softmax(x))),
        (lambda x: nn.layer_norm(x, scale, scale), whitened(x) * scale + scale),
        (nn.rms_norm, x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)),
        (lambda x: nn.group_norm(x, 2), whitened(x.reshape(2, 2, 12)).reshape(x.shape)),
        (lambda x: nn.max_pool(x, 2), x.reshape(2, 4, 3, 2).max(-1)),
        (lambda x: nn.average_pool(x, 3, 1), sliding_window_view(x, 3, 2).mean(-1)),
        (lambda x: nn.attention(x, x, x, scale=0.25), softmax(x @ x.mT / 4) @ x),
        (lambda x: nn.top_k(x, 2)[0], -np.sort(-x)[..., :2]),
    ]
    for layer, expected in pairs:
        np.testing.assert_allclose(tremula.jit(layer, device=device)(x), expected, atol=1e-5)


def test_a_profile_keeps_names_as_text(device):
    graph = tremula.Graph(device)
    x = graph.input("x", (16, 16))
    with graph.scope("<script>"):
        graph.output("y", x @ x)
    engine = graph.compile()
    engine.set_profiling(True)
    engine.run()
    profile = engine.profile()
    assert any("<script>" in step.name and step.executions == 1 for step in profile.steps)
    assert "<script>" in str(profile) and profile.fits
    assert "<script>" not in profile._repr_html_() + "".join(plan._repr_html_() for plan in profile.plans)


def test_a_graph_that_does_not_fit_still_has_a_plan():
    graph = tremula.Graph(tremula.Device("IpuModel2", tiles_per_ipu=4))
    x = graph.input("x", (1024, 1024))
    graph.output("y", x @ x)
    assert not graph.plan().fits
    with pytest.raises(MemoryError, match="tile"):
        graph.compile()


def test_mistakes_are_named():
    graph = tremula.Graph()
    x = graph.input("x", (2, 2))
    graph.output("y", -x)
    engine = graph.compile()
    for mistake, cause in [
        (lambda: tremula.Graph("Hw"), "closed SDK"),
        (lambda: nn.matmul(x, x, partial_type="half"), "partialsType"),
        (lambda: nn.matmul(x, x, plan_constraints={"method": {"type": "FAST"}}), "method.type"),
        (lambda: graph.compile(speed=11), "speed"),
        (lambda: graph.input("x", 1), "taken"),
        (lambda: graph.constant([1.0]).__setitem__(0, 2), "constant"),
        (lambda: x + tremula.Graph().input("y", 2), "another graph"),
        (engine, r"missing: \['x'\]"),
        (lambda: nn.softmax(floats(2)), "expected a Tensor"),
        (lambda: engine(y=1), r"no input 'y'; the inputs are \['x'\]"),
        (lambda: engine(x=floats(4)), r"float\[2, 2\], not float\[4\]"),
        (lambda: engine.write("x", np.ones((2, 2))), "not double"),
    ]:
        with pytest.raises(tremula.Error, match=cause):
            mistake()

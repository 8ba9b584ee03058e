"""Each of ONNX's node tests passes or is refused. None may give a wrong answer or a panic."""

import numpy as np
import pytest
from onnx_cases import array, feed_of, node_cases

import tremula


def agrees(got, expected, case):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "iub":
        return np.array_equal(got, expected)
    # These are the tolerances of ONNX's own runner.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    return np.allclose(got.astype("f8"), expected.astype("f8"), rtol, case.atol, equal_nan=True)


def expected_of(case, inputs, outputs):
    if case.name.startswith("test_dft_inverse"):
        # These hold 2e-7 where the answer is 0: the error of the float32 transform that made them.
        exact = np.fft.ifft(inputs[0].astype("f8") @ [1, 1j], axis=1)
        return [np.stack([exact.real, exact.imag], -1).astype("f4")]
    return map(array, outputs)


def verdict(case, device):
    try:
        session = tremula.InferenceSession(case.model.SerializeToString(), device, threads=1)
        for inputs, outputs in case.data_sets:
            pairs = zip(session.run(None, feed_of(case, inputs)), expected_of(case, inputs, outputs), strict=True)
            if not all(agrees(got, expected, case) for got, expected in pairs):
                return "wrong"
    except tremula.UnsupportedError:
        return "refused"
    except tremula.Error as error:
        return f"failed: {error}"
    return "passed"


@pytest.mark.parametrize(("device", "least"), [("Cpu", 1400), ("IpuModel2", 1300)])
def test_node_tests(device, least):
    verdicts = {case.name: verdict(case, device) for case in node_cases() if "_expanded" not in case.name}
    assert {name: why for name, why in verdicts.items() if why not in ("passed", "refused")} == {}
    passed = list(verdicts.values()).count("passed")
    print(f"{device}: {passed} of {len(verdicts)} pass, and the rest are refused")
    assert passed >= least

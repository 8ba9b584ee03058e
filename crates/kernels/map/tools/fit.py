"""Prints the polynomial coefficients in src/maths, lowest power first."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]


def fit(name: str, target: Function, weight: Function, span: tuple[float, float], terms: int) -> None:
    """Minimises the largest weighted error by Lawson's reweighted least squares.

    Coefficients are rounded to float one at a time, so that the later ones absorb the rounding.
    """
    low, high = span
    points = low + (high - low) * (1 - np.cos(np.pi * (np.arange(400) + 0.5) / 400)) / 2
    weights = np.array([abs(weight(x)) for x in points])
    powers = np.vander(points, terms, increasing=True) * weights[:, None]
    rest = np.array([target(x) for x in points]) * weights
    coefficients = []
    for term in range(terms):
        basis, triangle = np.linalg.qr(powers[:, term:])
        emphasis = np.ones(len(points))
        for _ in range(60):
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(basis * root[:, None], rest * root)[0]
            emphasis *= np.abs(basis @ solution - rest) + 1e-30
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(np.linalg.solve(triangle, solution)[0]))
        rest = rest - powers[:, term] * float(coefficients[-1])
    print(f"{name}: [{', '.join(map(str, coefficients))}], error {abs(rest).max() * 2**24:.2f} * 2^-24")


def of_root(function: Function) -> Function:
    """The same function, taking the square of its argument."""
    return lambda z: function(math.sqrt(z))


def erf_exponent(n: float) -> float:
    """P in erf(-n) = 1 - exp(n + n * P(n))."""
    return (math.log1p(math.erf(n)) if n > -0.1 else math.log(math.erfc(-n))) / n - 1


def gelu_exponent(u: float) -> float:
    """P in -gelu(-a) = u * exp(P(u) - a^2 / 2), where u = a / (a / 2 + 2)."""
    a = 2 * u / (1 - u / 2)
    return math.log(a * math.erfc(a / math.sqrt(2)) / 2 / u) + a * a / 2


def main() -> None:
    """Fits every polynomial. Each weight turns its error into the function's relative error."""
    half = 0.3467
    fit("EXP", lambda r: math.expm1(r) / r, lambda r: r / math.exp(r), (-half, half), 5)
    fit("EXP2", lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5), 6)
    fit("EXPM1", lambda r: (math.expm1(r) - r) / r**2, lambda r: r, (-half, half), 5)
    fit(
        "COTH",
        of_root(lambda r: (r / math.tanh(r) - 1) / r**2),
        lambda z: z,
        (0, half**2 / 4),
        2,
    )
    fit("ERF", erf_exponent, lambda n: n * math.erfc(-n) / math.erf(n), (-4, 0), 8)
    fit("GELU", lambda u: gelu_exponent(u) / u, lambda u: u, (0, 1.57), 9)
    fit(
        "LOG",
        lambda f: (math.log1p(f) - f) / f**2,
        lambda f: f * f / math.log1p(f),
        (-0.293, 0.4143),
        8,
    )
    fit(
        "SIN",
        of_root(lambda r: (math.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / math.sin(r)),
        (0, 2.6),
        4,
    )
    fit(
        "COT",
        of_root(lambda r: (r / math.tan(r) - 1) / r**2),
        of_root(lambda r: r * math.tan(r)),
        (0, 0.7),
        4,
    )
    fit("ASIN", of_root(lambda r: (math.asin(r) - r) / r**3), lambda z: z, (0, 0.25), 5)
    fit(
        "ATAN",
        of_root(lambda r: (math.atan(r) - r) / r**3),
        of_root(lambda r: r**3 / math.atan(r)),
        (0, 1),
        8,
    )


if __name__ == "__main__":
    main()

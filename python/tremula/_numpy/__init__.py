"""NumPy's functions on tensors. Importing a module registers its family."""

from . import elementwise, products, reductions, shapes, ufuncs  # noqa: F401

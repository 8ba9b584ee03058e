"""Profiles and plans, which print as text and show in a notebook as pages."""

import html
from typing import NamedTuple

from . import _native


class Plan(NamedTuple):
    """How a device carries out one operation."""

    name: str
    text: str

    def __str__(self) -> str:
        return f"{self.name}: {self.text}"

    def _repr_html_(self) -> str:
        return f"<b>{html.escape(self.name)}</b><pre>{html.escape(self.text)}</pre>"


class Step(NamedTuple):
    """One step of a compiled program."""

    name: str
    kind: str
    executions: int
    seconds: float
    cycles: int
    flops: int
    bytes: int


class Profile:
    """What a compiled graph costs.

    `cycles` is one pass of every program and `max_tile_bytes` the fullest tile; both are `None`
    except on an IPU model.
    """

    def __init__(self, profile: _native.Profile) -> None:
        self._profile = profile
        self.fits = profile.fits()
        self.cycles = profile.cycles()
        self.max_tile_bytes = profile.max_tile_bytes()
        self.total_bytes = profile.total_bytes()
        self.plans = [Plan(*plan) for plan in profile.plans()]
        self.steps = [Step(*step) for step in profile.steps()]

    def html(self) -> str:
        """The report, as one self-contained page."""
        return self._profile.html()

    def __repr__(self) -> str:
        return self._profile.summary()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

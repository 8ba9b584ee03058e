"""These tests run the `tremula` that is on the path, each in a folder of its own."""

import subprocess

import pytest


@pytest.fixture
def tremula(tmp_path, monkeypatch):
    """Runs the command, checks its exit status, and gives its standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, **options):
        done = subprocess.run(["tremula", *arguments, "--json"], capture_output=True, check=False, **options)
        assert done.returncode == status, done.stderr
        return done.stderr.decode()

    return run

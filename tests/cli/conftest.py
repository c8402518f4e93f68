from pathlib import Path

import pytest

from poolwright.cli.main import main
from poolwright.io import blocks


class Command:
    """Runs `poolwright` in this process, in an empty folder."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        # Windows would keep a scratch file that is still open or mapped.
        assert "resume" in line or not list(Path().glob(".poolwright-*"))
        return status, self.capsys.readouterr()

    def __call__(self, line, *more):
        status, output = self.run(line, *more)
        assert (status, output.err) == (0, "")
        return output.out

    def notes(self, line, *more):
        """The one line that names what a sound output is without."""
        status, output = self.run(line, *more)
        (message,) = output.err.splitlines()
        assert status == 0, message
        return message

    def fails(self, line, *more):
        """The one line that a failure prints."""
        status, output = self.run(line, *more)
        assert status != 0
        (message,) = output.err.splitlines()
        return message


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def streamed(monkeypatch):
    """Makes every file large, and its blocks small."""
    monkeypatch.setattr(blocks, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 256)


@pytest.fixture(params=["in memory", "streamed"])
def either_way(request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")

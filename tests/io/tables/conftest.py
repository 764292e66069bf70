from pathlib import Path

import pytest

import fpa_bayes as fpa


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    """Load a file with this content, from the current folder so that messages are short."""
    monkeypatch.chdir(tmp_path)

    def load(content, name="counts.csv", **options):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fpa.load(name, **options)

    return load


@pytest.fixture
def complaint(load_text):
    def complain(*arguments, **options):
        with pytest.raises(fpa.FpaError) as caught:
            load_text(*arguments, **options)
        return str(caught.value)

    return complain

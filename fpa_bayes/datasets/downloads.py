"""Other people's files, fetched from a pinned commit and checked against their hashes."""

from pathlib import Path

import pooch

from fpa_bayes.errors import FpaError

CACHE_VARIABLE = "FPA_BAYES_CACHE"


def source(hashes: Path, cache: str | Path | None, url: str) -> pooch.Pooch:
    folder, variable = cache or pooch.os_cache("fpa-bayes"), None if cache else CACHE_VARIABLE
    files = pooch.create(folder, url.rstrip("/") + "/", env=variable)
    files.load_registry(hashes)
    return files


def download(files: pooch.Pooch, name: str) -> Path:
    try:
        return Path(files.fetch(name))
    except (OSError, ValueError) as error:
        raise FpaError(f"could not download {name}: {error}") from None

"""The rollouts released by the authors of "Forking Fast", downloaded on request."""

from pathlib import Path

import pooch
import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.io import loading

COMMIT = "d32fed8d4162a4888291c4b3a38b059727c85a41"
URL = f"https://raw.githubusercontent.com/ericb-goodfire/forking-fast/{COMMIT}/data/"
_HASHES = Path(__file__).with_name("forking_fast_hashes.txt")


def _release(cache: str | Path | None = None, url: str = URL) -> pooch.Pooch:
    release = pooch.create(cache or pooch.os_cache("fpa-bayes"), url.rstrip("/") + "/")
    release.load_registry(_HASHES)
    return release


def files() -> list[str]:
    """The names of the released files, such as "s200/llama/row039.json.gz"."""
    return sorted(_release().registry)


def fetch(name: str, *, cache: str | Path | None = None, url: str = URL) -> Path:
    """The local path of a released file, downloaded if need be and checked against its hash.

    `cache` is the folder to keep it in, by default the user's cache; `url` may name a mirror.
    """
    release = _release(cache, url)
    if name not in release.registry:
        raise FpaError(f"the release has no file {name!r}; fpa.datasets.files() lists the names")
    try:
        return Path(release.fetch(name))
    except (OSError, ValueError) as error:
        raise FpaError(f"could not download {name}: {error}") from None


def load(name: str, *, cache: str | Path | None = None, url: str = URL) -> xr.Dataset | xr.DataTree:
    """A released file's rollouts."""
    return loading.load(fetch(name, cache=cache, url=url))

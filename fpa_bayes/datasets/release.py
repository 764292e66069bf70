"""The rollouts released by the authors of "Forking Fast", downloaded on request."""

from pathlib import Path

from fpa_bayes.data.schema import Data
from fpa_bayes.datasets.downloads import download, source
from fpa_bayes.errors import FpaError
from fpa_bayes.io import loading

COMMIT = "d32fed8d4162a4888291c4b3a38b059727c85a41"
URL = f"https://raw.githubusercontent.com/ericb-goodfire/forking-fast/{COMMIT}/data/"
_HASHES = Path(__file__).with_name("forking_fast_hashes.txt")


def files() -> list[str]:
    """List the files that the authors of "Forking Fast" released.

    Returns
    -------
    list of str
        Names such as "s200/llama/row039.json.gz".

    Examples
    --------
    >>> fpa.datasets.files()[:3]
    """
    return sorted(source(_HASHES, None, URL).registry)


def fetch(name: str, *, cache: str | Path | None = None, url: str = URL) -> Path:
    """Download a released file, unless the cache has it, and check it against its hash.

    Parameters
    ----------
    name : str
        One of `files`.
    cache : str or Path
        The folder to keep it in. By default it is $FPA_BAYES_CACHE, or else the user's cache.
    url : str
        A mirror of the release.

    Returns
    -------
    Path
        The local file.

    Examples
    --------
    >>> fpa.datasets.fetch("s200/llama/row039.json.gz")  # doctest: +SKIP
    """
    release = source(_HASHES, cache, url)
    if name not in release.registry:
        raise FpaError(f"the release has no file {name!r}; fpa.datasets.files() lists the names")
    return download(release, name)


def load(name: str, *, cache: str | Path | None = None, url: str = URL) -> Data:
    """Download a released file and read it.

    Parameters
    ----------
    name, cache, url
        As in `fetch`.

    Returns
    -------
    Dataset
        One question's rollouts.

    Examples
    --------
    >>> data = fpa.datasets.load("s200/llama/row039.json.gz")  # doctest: +SKIP
    """
    return loading.load(fetch(name, cache=cache, url=url))

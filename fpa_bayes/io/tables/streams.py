"""Text files, gzipped or not, measured before anything of them is kept in memory."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fpa_bayes.data.limits import LIMITS, check_limit
from fpa_bayes.errors import FpaError

_CHUNK = 2**20


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def json_bytes(path: Path) -> bytes:
    size = values = containers = 0
    with _open(path) as file:
        while chunk := file.read(_CHUNK):
            size += len(chunk)
            values += chunk.count(b",")
            containers += chunk.count(b"[") + chunk.count(b"{")
            check_limit("bytes of JSON", size)
            check_limit("JSON lists and objects", containers)
            check_limit("JSON values", values)
        file.seek(0)
        return file.read()


@contextmanager
def text_lines(path: Path) -> Iterator[Iterator[str]]:
    """The lines of a UTF-8 file, with their ends."""
    with _open(path) as file:
        all_crlf = _measure(file)
        file.seek(0)
        text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
        try:
            # A file with no bare LF was converted as a whole, the line breaks in its tokens too.
            yield (line.replace("\r\n", "\n") for line in text) if all_crlf else text
        except UnicodeDecodeError:
            raise FpaError("the text is not UTF-8; save the file with that encoding") from None


def _open(path: Path) -> io.BufferedReader | gzip.GzipFile:
    return path.open("rb") if path == without_gz(path) else gzip.open(path)


def _measure(file: io.BufferedIOBase) -> bool:
    """Check the limits, and tell whether every LF follows a CR."""
    size = lines = 0
    all_crlf = True
    while chunk := file.read(_CHUNK):
        rest = file.readline(LIMITS["bytes in one line"] + 1)
        check_limit("bytes in one line", len(chunk) - chunk.rfind(b"\n") - 1 + len(rest))
        chunk += rest
        feeds = chunk.count(b"\n")
        all_crlf = all_crlf and feeds == chunk.count(b"\r\n")
        size += len(chunk)
        lines += max(feeds, chunk.count(b"\r")) if b"\r" in chunk else feeds
        check_limit("bytes", size)
        check_limit("lines or rows", lines)
    return all_crlf

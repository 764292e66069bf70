"""Other people's text in a figure: drawn literally, and in a font that has its characters."""

import functools
import warnings
from contextlib import suppress

from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from fpa_bayes.errors import FpaWarning


def make_legible(artist: Artist) -> None:
    """Add the installed fonts that the artist's texts need."""
    for text in artist.findobj(Text):
        line, families = legible(text.get_text())
        if families or line != text.get_text():
            text.set(text=line, fontfamily=list(dict.fromkeys(text.get_fontfamily() + families)))


def legible(text: str) -> tuple[str, list[str]]:
    """The text, with any character that no font has spelled out, and the extra fonts it needs."""
    own = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in ([] if text.isascii() else rcParams["font.family"])
    ]
    lacking = {
        letter: _family_with(letter)
        for letter in text
        if not letter.isascii() and not any(font.get_char_index(ord(letter)) for font in own)
    }
    unknown = {ord(letter): ascii(letter)[1:-1] for letter, family in lacking.items() if not family}
    if unknown:
        note = (
            "no installed font has some of a plot's characters, so they are spelled out as codes; "
            "for Chinese, Japanese or Korean, install Noto Sans CJK"
        )
        warnings.warn(note, FpaWarning, stacklevel=1)
    return text.translate(unknown), list(dict.fromkeys(filter(None, lacking.values())))


@functools.cache
def _family_with(letter: str) -> str | None:
    # Matplotlib's own list lacks the fonts that were installed after its first run.
    paths = sorted(font_manager.findSystemFonts())
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path)):
        with suppress(RuntimeError, OSError):
            font = FT2Font(path)
            if font.get_char_index(ord(letter)):
                font.set_size(10, 72)  # A font of bitmaps, such as coloured emoji, fails here.
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None

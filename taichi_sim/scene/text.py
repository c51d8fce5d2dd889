"""Reading users' text files, whichever editor or spreadsheet saved them."""

import codecs
from pathlib import Path

from taichi_sim.errors import InputError


def read_text(file: Path) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, or else Windows-1252."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=file) from error
    marked_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if marked_utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError("is not a text file", file=file, fix="Save it as UTF-8.")

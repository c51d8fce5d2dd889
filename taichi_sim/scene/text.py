"""Reading users' text files, whichever editor or spreadsheet saved them."""

import codecs
from pathlib import Path

from taichi_sim.errors import InputError

LARGEST_FILE = 512 * 2**20
"""Bytes."""


def read_bytes(file: Path, largest: int = LARGEST_FILE) -> bytes:
    try:
        with file.open("rb") as stream:
            # A pipe or a device has no size to ask for.
            if file.stat().st_size <= largest and len(data := stream.read(largest + 1)) <= largest:
                return data
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=file) from error
    fix = "Thin it out, or keep only the part that is needed."
    raise InputError(f"is over the limit of {largest >> 20} MiB", file=file, fix=fix)


def read_text(file: Path, largest: int = LARGEST_FILE) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, or else Windows-1252."""
    data = read_bytes(file, largest)
    marked_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if marked_utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError("is not a text file", file=file, fix="Save it as UTF-8.")

"""Whether a file in Universal Binary JSON, as XGBoost writes it, is all there. See ubjson.org."""

import io

SIZES = {b"Z": 0, b"T": 0, b"F": 0, b"i": 1, b"U": 1, b"C": 1, b"I": 2, b"l": 4, b"L": 8, b"d": 4, b"D": 8}


def is_whole(content: bytes) -> bool:
    file = io.BytesIO(content)
    try:
        _skip(file, file.read(1))
    except (KeyError, ValueError, OverflowError, RecursionError):
        return False
    return file.tell() == len(content)


def _skip(file: io.BytesIO, marker: bytes) -> None:
    """Go past one value. Past the end of the file the marker is empty, which is no type."""
    if marker == b"{":
        while (marker := file.read(1)) != b"}":
            file.seek(_length(file, marker), io.SEEK_CUR)
            _skip(file, file.read(1))
    elif marker == b"[":
        _skip_array(file)
    elif marker == b"S":
        file.seek(_length(file, file.read(1)), io.SEEK_CUR)
    else:
        file.seek(SIZES[marker], io.SEEK_CUR)


def _skip_array(file: io.BytesIO) -> None:
    marker = file.read(1)
    if marker == b"$":
        size = SIZES[file.read(1)]
        file.read(1)  # The "#" before its length.
        file.seek(size * _length(file, file.read(1)), io.SEEK_CUR)
    elif marker == b"#":
        for _ in range(_length(file, file.read(1))):
            _skip(file, file.read(1))
    else:
        while marker != b"]":
            _skip(file, marker)
            marker = file.read(1)


def _length(file: io.BytesIO, marker: bytes) -> int:
    return int.from_bytes(file.read(SIZES[marker]), "big")

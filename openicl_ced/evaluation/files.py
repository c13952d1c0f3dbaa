"""Write a result file whole or not at all."""

import contextlib
import os
import uuid
from pathlib import Path

from openicl_ced.errors import StorageError

PathLike = str | os.PathLike[str]


def write(path: PathLike, content: str | bytes) -> Path:
    """Put `content` at `path`, making its folder. A failure leaves an older file as it was."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid.uuid4().hex}.part"
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")  # a server can send half a character
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return target

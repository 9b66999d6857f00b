"""Tells the earlier model's files, which an export replaces, from all others.

The format fixes their names, but for the assets. An asset may be the user's only copy of a
vocabulary, so a model with assets gets a record of which ones the export wrote.
"""

import filecmp
import hashlib
import json
import os
from pathlib import Path

from google.protobuf.message import DecodeError

from tf_partial_sum._export.transaction import GRAPH
from tf_partial_sum._install import build
from tf_partial_sum._internals import assets_of_saved_model

LIBRARY, STAMP = f"assets.extra/{build.LIBRARY}", f"assets.extra/{build.STAMP}"
# For each asset, the digest of what the export wrote, or None if the user's file was there already.
_RECORD = "tf_partial_sum_assets.json"
_FIXED = (
    GRAPH,
    _RECORD,
    "fingerprint.pb",
    "debug/saved_model_debug_info.pb",
    "variables/variables.index",
    f"variables/variables.data-{'[0-9]' * 5}-of-{'[0-9]' * 5}",
)


def changes(folder: Path, staged: Path) -> tuple[set[str], set[str]]:
    """The files that must leave `folder`, and those that must come in from `staged`.

    It adds the record of the assets to `staged`.
    """
    record = json.loads((folder / _RECORD).read_text()) if (folder / _RECORD).exists() else {}
    assets = _plain_files(folder, "assets/*") & _assets_in_use(folder)
    written = {name for name in assets & record.keys() if record[name] == _digest(folder / name)}
    borrowed = {name for name in record if record[name] is None}
    library = _plain_files(folder, LIBRARY, STAMP)
    removable = _plain_files(folder, *_FIXED) | written | (library if len(library) == 2 else set())
    replaceable = removable | (assets - borrowed) | (library - {STAMP})

    wanted = _plain_files(staged, "**/*")
    present = {name for name in wanted - {GRAPH} if _are_equal(folder / name, staged / name)}
    new_record = {
        name: _digest(staged / name) if name in written or name not in present else None
        for name in _plain_files(staged, "assets/*")
        # Who wrote an asset of a model that came with no record stays unknown.
        if name in record or name not in present & assets
    }
    if new_record:
        (staged / _RECORD).write_text(json.dumps(new_record, indent=1, sort_keys=True))
        wanted.add(_RECORD)

    incoming = wanted - present
    for name in sorted(incoming - replaceable):
        _check_is_free(folder / name)
    return (incoming & replaceable) | (removable - wanted), incoming


def _check_is_free(path: Path) -> None:
    obstacle = path if path.parent.is_dir() else path.parent
    if os.path.lexists(obstacle):
        kind = "a link" if obstacle.is_symlink() else "not from the earlier export"
        raise FileExistsError(
            f"the model needs the name {obstacle}, but what is there is {kind}, so it is left "
            "alone. Move it away, or export to another folder."
        )


def _plain_files(folder: Path, *patterns: str) -> set[str]:
    """An export writes no links, so a link is always the user's."""
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {str(p.relative_to(folder)) for p in paths if p.is_file() and not p.is_symlink()}


def _assets_in_use(folder: Path) -> set[str]:
    try:
        return {f"assets/{name}" for name in assets_of_saved_model((folder / GRAPH).read_bytes())}
    except (FileNotFoundError, DecodeError):
        return set()


def _are_equal(earlier: Path, later: Path) -> bool:
    return earlier.is_file() and filecmp.cmp(earlier, later, shallow=False)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

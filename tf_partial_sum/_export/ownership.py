"""Tells the earlier model's files, which an export replaces, from all others.

The format fixes the names of the graph and the weights. Any other file may be the user's only copy,
so each export leaves a record of those that it wrote.
"""

import filecmp
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tf_partial_sum._export.transaction import GRAPH, TEXT_GRAPH, Changes
from tf_partial_sum._install import build
from tf_partial_sum._internals import assets_of_saved_model, shards_of_checkpoint

LIBRARY, STAMP = f"assets.extra/{build.LIBRARY}", f"assets.extra/{build.STAMP}"
_RECORD = "tf_partial_sum_files.json"
_FINGERPRINT, _INDEX = "fingerprint.pb", "variables/variables.index"
_OPTIONAL = LIBRARY, STAMP, "debug/saved_model_debug_info.pb"
# tf_keras would load the layers that it describes with the new weights.
_METADATA = "keras_metadata.pb"


class _Record(NamedTuple):
    model: list[str]  # digests that show whether another writer has saved since
    written: dict[str, str]  # the digest of each asset and optional file that the export wrote
    inherited: list[str]  # those that came with another writer's model, and may be the user's


def changes(folder: Path, staged: Path) -> Changes:
    """What turns the model in `folder` into that in `staged`, to which it adds the record."""
    record = _read_record(folder)
    core = _files(folder, GRAPH, _FINGERPRINT, _INDEX, _RECORD) | _shards(folder)
    recorded = _files(folder, *_OPTIONAL, "assets/*") & record.written.keys()
    written = {name for name in recorded if record.written[name] == _digest(folder / name)}
    inherited = {*record.inherited, *_files(folder, "variables/variables.data-*-of-?????")}
    if record.model != _identity(folder):
        core |= _files(folder, _METADATA)
        inherited |= _files(folder, *_OPTIONAL) | _assets_in_use(folder)
    removable = core | written
    inherited = {name for name in inherited - removable if _is_file_or_link(folder / name)}
    # A link holds no contents, and one that stayed would tie this model to another.
    links = {name for name in removable | recorded | inherited if (folder / name).is_symlink()}

    wanted = _files(staged, "**/*")
    present = {name for name in wanted - links - {GRAPH} if _are_equal(folder, staged, name)}
    # A link is of no use if what it leads to is about to go.
    going = (removable | (inherited & wanted)) - links - present
    targets = {(folder / name).resolve() for name in going}
    present = {name for name in present if (folder / name).resolve() not in targets}
    incoming = (wanted - present) | {_RECORD}
    for name in sorted(incoming - removable - inherited - links):
        _check_is_free(folder / name, is_edited=name in recorded)
    spared = ((incoming & inherited) - links) | (_files(folder, _METADATA) - core)
    outgoing = (removable - present) | (incoming & links) | spared
    for subfolder in {Path(name).parent for name in outgoing | incoming}:
        _check_is_not_shared(folder, folder / subfolder)

    ours = _files(staged, *_OPTIONAL, "assets/*") & (incoming | written)
    digests = {name: _digest(staged / name) for name in sorted(ours)}
    record = _Record(_identity(staged), digests, sorted(inherited - outgoing))
    (staged / _RECORD).write_text(json.dumps(record._asdict(), indent=1))
    return Changes(outgoing, incoming, {name: _spare_name(folder, name, wanted) for name in spared})


def _read_record(folder: Path) -> _Record:
    try:
        return _Record(**json.loads((folder / _RECORD).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return _Record([], {}, [])


def _identity(folder: Path) -> list[str]:
    return [_digest(folder / GRAPH), _digest(folder / _FINGERPRINT)]


def _shards(folder: Path) -> set[str]:
    index = folder / _INDEX
    count = shards_of_checkpoint(index.read_bytes()) if index.is_file() else 0
    return _files(folder, *(f"variables/variables.data-{n:05}-of-{count:05}" for n in range(count)))


def _assets_in_use(folder: Path) -> set[str]:
    try:
        return {f"assets/{name}" for name in assets_of_saved_model((folder / GRAPH).read_bytes())}
    except (FileNotFoundError, DecodeError):
        return set()


def _check_is_free(path: Path, is_edited: bool) -> None:
    if is_edited:
        raise FileExistsError(
            f"{path} has been edited since it was exported, so it is left alone. Copy it over the "
            "file that the model takes it from, move it away, or export to another folder."
        )
    obstacle = path if path.parent.is_dir() else path.parent
    if os.path.lexists(obstacle):
        kind = "a link" if obstacle.is_symlink() else "not from the earlier export"
        raise FileExistsError(
            f"the model needs the name {obstacle}, but what is there is {kind}, so it is left "
            "alone. Move it away, or export to another folder."
        )


def _check_is_not_shared(folder: Path, subfolder: Path) -> None:
    path = subfolder
    while path.is_symlink() and path.is_dir():
        path = path.parent / path.readlink()
        for owner in {path.parent.resolve(), path.resolve().parent} - {folder}:
            if (owner / GRAPH).exists() or (owner / TEXT_GRAPH).exists():
                raise FileExistsError(
                    f"{subfolder} is a link into the SavedModel {owner}, which this export would "
                    "change. Replace the link with a copy, or export to another folder."
                )


def _spare_name(folder: Path, name: str, wanted: set[str]) -> str:
    names = (f"{name}.earlier{number}" for number in itertools.count(1))
    return next(each for each in names if each not in wanted and not os.path.lexists(folder / each))


def _files(folder: Path, *patterns: str) -> set[str]:
    # A plain name is not globbed, which would miss a dangling link.
    found = (folder.glob(each) if "*" in each else [folder / each] for each in patterns)
    paths = itertools.chain.from_iterable(found)
    return {str(path.relative_to(folder)) for path in paths if _is_file_or_link(path)}


def _is_file_or_link(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _are_equal(folder: Path, staged: Path, name: str) -> bool:
    return (folder / name).is_file() and filecmp.cmp(folder / name, staged / name, shallow=False)


def _digest(path: Path) -> str:
    if not path.is_file():
        return ""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

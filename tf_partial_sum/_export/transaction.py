"""Swaps a model's files so that its folder holds a whole model, or none that loads.

Nothing loads without the graph, so that leaves first and arrives last. The renames are written to
a journal beforehand, from which this export or, if it is killed, the next one can undo them.
"""

import contextlib
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

GRAPH = "saved_model.pb"
TEXT_GRAPH = "saved_model.pbtxt"
_NO_GRAPH = b"\0This export is unfinished. Export the model again.\n"
_SCRATCH = ".tf_partial_sum-"
_JOURNAL = "journal.json"


class Changes(NamedTuple):
    outgoing: set[str]
    incoming: set[str]
    spared: dict[str, str]  # new names for those outgoing files whose contents must not be lost


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """An empty folder to work in, once other exports have ended and their leftovers are gone."""
    with _locked(folder):
        leftovers = list(folder.glob(_SCRATCH + "[0-9a-f]" * 32))
        if not leftovers and not (folder / GRAPH).exists() and any(folder.iterdir()):
            raise FileExistsError(
                f"{folder} is neither empty nor a SavedModel, so it is left alone"
            )
        scratch = folder / (_SCRATCH + uuid.uuid4().hex)
        try:
            # First, so that there is always a sign that the folder has passed the check above.
            scratch.mkdir()
            for leftover in leftovers:
                _clear(leftover)
            yield scratch
        finally:
            if scratch.exists():
                _clear(scratch)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself: a lock file would stay behind, and readers can share this lock."""
    while True:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        # The export before this one may fail at any moment, and remove the folder that it made.
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat()):
                try:
                    yield
                finally:
                    if is_new:
                        _remove_if_empty(folder)
                return
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def swap(scratch: Path, staged: Path, changes: Changes) -> None:
    """Takes files out of the folder around `scratch`, and brings others in from `staged`."""
    folder, (outgoing, incoming, spared) = scratch.parent, changes

    def aside(name: str, side: str) -> str:
        # Each subfolder has scratch of its own, as it may be a link to another file system.
        return str(Path(name).parent / scratch.name / side / Path(name).name)

    graph_first = sorted(outgoing, key=lambda name: name != GRAPH)
    moves = [(name, spared.get(name) or aside(name, "old")) for name in graph_first]
    if (folder / TEXT_GRAPH).exists():
        # TensorFlow would fall back on that graph, so a file that it cannot parse stands in.
        (scratch / "no_graph").write_bytes(_NO_GRAPH)
        moves.insert(int(GRAPH in outgoing), (f"{scratch.name}/no_graph", GRAPH))
    moves += [(aside(name, "new"), name) for name in sorted(incoming - {GRAPH})]
    used = sorted({str(Path(name).parent) for name in outgoing | incoming})
    subfolders = [path.name for path in staged.iterdir() if path.is_dir()]
    made = [name for name in subfolders if not os.path.lexists(folder / name)]
    _write_journal(scratch, moves=[], used=used, made=made)

    for name in made:
        (folder / name).mkdir()
    for name in used:
        for side in ("old", "new"):
            (folder / name / scratch.name / side).mkdir(parents=True)
    for name in incoming:
        shutil.move(staged / name, folder / aside(name, "new"))
        if name in outgoing and not (folder / name).is_symlink():
            _copy_access(folder / name, folder / aside(name, "new"))
    _write_journal(scratch, moves=moves, used=used, made=made)
    for source, target in [*moves, (aside(GRAPH, "new"), GRAPH)]:
        (folder / source).rename(folder / target)
    _write_journal(scratch, moves=[], used=used, made=[])


def _write_journal(scratch: Path, **entries: object) -> None:
    (scratch / "draft").write_text(json.dumps(entries))
    (scratch / "draft").rename(scratch / _JOURNAL)


def _copy_access(earlier: Path, later: Path) -> None:
    status = earlier.stat()
    # Only root may give a file away, and some file systems have neither modes nor owners.
    with contextlib.suppress(OSError):
        shutil.copymode(earlier, later)
        os.chown(later, -1, status.st_gid)
        os.chown(later, status.st_uid, -1)


def _clear(scratch: Path) -> None:
    """Undoes an unfinished swap, and removes its scratch. It may itself be killed and run again."""
    folder = scratch.parent
    if (scratch / _JOURNAL).exists():
        journal = json.loads((scratch / _JOURNAL).read_text())
        # With a graph, the swap has not begun, or has ended, or another writer has saved since.
        if not _has_graph(folder):
            for source, target in reversed(journal["moves"]):
                # A relative link dangles while it is set aside.
                if os.path.lexists(folder / target) and not os.path.lexists(folder / source):
                    (folder / target).rename(folder / source)
            _write_journal(scratch, **journal | {"moves": []})
        for name in set(journal["used"]) - {"."}:
            if (folder / name / scratch.name).exists():
                shutil.rmtree(folder / name / scratch.name)
        for name in journal["made"]:
            _remove_if_empty(folder / name)
        (scratch / _JOURNAL).unlink()
    shutil.rmtree(scratch)


def _has_graph(folder: Path) -> bool:
    if not (folder / GRAPH).exists():
        return False
    with (folder / GRAPH).open("rb") as graph:
        return graph.read(len(_NO_GRAPH)) != _NO_GRAPH


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()

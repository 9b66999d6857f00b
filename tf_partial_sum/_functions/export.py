"""SavedModels that load in a process without this package."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._install import build
from tf_partial_sum._internals import ops_of_saved_model
from tf_partial_sum._routes import choice
from tf_partial_sum._routes.native import library

_GRAPH, _EXTRA = "saved_model.pb", "assets.extra"
# What an export writes, and so may replace.
_OWN = {_GRAPH, "fingerprint.pb", "variables", "assets", "debug", "keras_metadata.pb"}
_OWN_EXTRAS = {build.LIBRARY, build.STAMP}


def export(
    model: Any, path: str | os.PathLike[str], *, portable: bool = False, **kwargs: Any
) -> None:
    """Writes a SavedModel that loads where this package is not installed.

    If the export fails, an earlier one at `path` stays whole. If it succeeds, it replaces the
    earlier one, and keeps the files that you added to that.

    Args:
        model: A Keras model or a `tf.Module`.
        path: A local folder that is new, is empty or holds a SavedModel.
        portable: Whether to use stock ops only. Otherwise the model carries the op library: call
            `tf.load_op_library` on its `assets.extra/libtf_partial_sum.so` before you load it, in
            the version of TensorFlow that `assets.extra/tensorflow_version.txt` names.
        **kwargs: For `model.export`, or for `tf.saved_model.save` if it is no Keras model.
    """
    if "://" in os.fspath(path):
        raise ValueError(f"path must be a local folder; export to one, and copy it to {path}")
    if kwargs.get("format", "tf_saved_model") != "tf_saved_model":
        raise ValueError(
            "tps.export writes SavedModels; for another format, call model.export inside "
            "`with tps.portable():`"
        )
    target = Path(path).resolve()
    if target.exists() and not (target / _GRAPH).exists() and any(target.iterdir()):
        raise FileExistsError(f"{target} is neither empty nor a SavedModel, so it is left alone")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that a rename can move it there.
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        staged = Path(scratch, "new")
        if target.exists():
            _copy_additions(target, staged)
        _write(model, staged, portable, kwargs)
        _replace(target, staged, Path(scratch, "earlier"))


def _copy_additions(earlier: Path, staged: Path) -> None:
    own = {earlier: _OWN, earlier / _EXTRA: _OWN_EXTRAS}
    shutil.copytree(earlier, staged, True, ignore=lambda folder, _: own.get(Path(folder), set()))


def _write(model: Any, folder: Path, portable: bool, kwargs: dict[str, Any]) -> None:
    with choice.portable() if portable else contextlib.nullcontext():
        if isinstance(model, keras.Model):
            # Its report would name the scratch folder.
            model.export(str(folder), **{"verbose": False, **kwargs})
        else:
            tf.saved_model.save(model, str(folder), **kwargs)
    if portable and (found := _custom_ops(folder)):
        raise ValueError(
            f"the export is not portable: it holds {', '.join(sorted(found))}, from a function "
            "that was traced outside tps.portable(). Export a new copy of the model, or make "
            "its first calls inside `with tps.portable():`."
        )
    if not portable and library.path:
        (folder / _EXTRA).mkdir(exist_ok=True)
        shutil.copyfile(library.path, folder / _EXTRA / build.LIBRARY)
        (folder / _EXTRA / build.STAMP).write_text(build.tensorflow_version())


def _custom_ops(folder: Path) -> set[str]:
    ops = ops_of_saved_model((folder / _GRAPH).read_bytes())
    return {op for op in ops if op.startswith("PartialSum>")}


def _replace(target: Path, staged: Path, earlier: Path) -> None:
    try:
        if target.exists():
            target.rename(earlier)
        staged.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)

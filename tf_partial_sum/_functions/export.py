"""SavedModels that load in a process without this package."""

import contextlib
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._export import ownership, transaction
from tf_partial_sum._install import build
from tf_partial_sum._internals import ops_of_saved_model
from tf_partial_sum._routes import choice
from tf_partial_sum._routes.native import library, shortcuts


def export(
    model: Any, path: str | os.PathLike[str], *, portable: bool = False, **kwargs: Any
) -> None:
    """Writes a SavedModel that loads where this package is not installed.

    It replaces the files of an earlier model at `path`, and touches nothing else there. If it
    fails, the earlier model stays whole. If it is killed, the folder holds a whole model, or fails
    to load until the next export. Exports to the same folder take turns.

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
    if kwargs.pop("format", "tf_saved_model") != "tf_saved_model":
        raise ValueError(
            "tps.export writes SavedModels; for another format, call model.export inside "
            "`with tps.portable():`"
        )
    folder = Path(path).resolve()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"path must be a folder, but {folder} is a file")
    if isinstance(model, keras.Model) and model.built:
        _warn_of_ragged_inputs(kwargs.get("input_signature") or getattr(model, "inputs", None))
    with transaction.scratch_in(folder) as scratch:
        staged = scratch / "staged"
        _write(model, staged, portable, kwargs)
        changes = ownership.changes(folder, staged)
        transaction.swap(scratch, staged, changes)
    for name, spare in sorted(changes.spared.items()):
        warnings.warn(
            f"{folder / name} had to make way for the new model. It may be your only copy, so it "
            f"is kept as {spare}; delete that if you do not need it.",
            stacklevel=2,
        )


def _warn_of_ragged_inputs(inputs: Any) -> None:
    names = [each.name for each in tf.nest.flatten(inputs) if getattr(each, "ragged", False)]
    if names:
        warnings.warn(
            f"Keras exports the ragged input {', '.join(names)} with a dense signature, so the "
            "SavedModel refuses ragged tensors and pools any padding. Give the model values and "
            "lengths instead, or export a tf.Module whose tf.function takes a tf.RaggedTensorSpec.",
            stacklevel=3,
        )


def _write(model: Any, folder: Path, portable: bool, kwargs: dict[str, Any]) -> None:
    with choice.portable() if portable else contextlib.nullcontext():
        if isinstance(model, keras.Model):
            with contextlib.nullcontext() if kwargs.pop("verbose", False) else _quiet_keras():
                model.export(str(folder), **kwargs)
        else:
            tf.saved_model.save(model, str(folder), **kwargs)
    found = _custom_ops(folder)
    if portable and found:
        raise ValueError(
            f"the export is not portable: it holds {', '.join(sorted(found))}, from a function "
            "that was traced outside tps.portable(). Export a new copy of the model, or make "
            "its first calls inside `with tps.portable():`."
        )
    if found & shortcuts.OPS:
        warnings.warn(
            f"the export holds {', '.join(sorted(found & shortcuts.OPS))}, which a GPU lacks, from "
            "a concrete function that was traced earlier. To serve it on a GPU, export a "
            "tf.function with an input_signature instead.",
            stacklevel=3,
        )
    if not portable and library.path:
        (folder / ownership.LIBRARY).parent.mkdir(exist_ok=True)
        shutil.copyfile(library.path, folder / ownership.LIBRARY)
        (folder / ownership.STAMP).write_text(build.tensorflow_version())


@contextlib.contextmanager
def _quiet_keras() -> Iterator[None]:
    """Its report would name the scratch folder, and `export` has no `verbose` in Keras 3.5."""
    was_on = keras.config.is_interactive_logging_enabled()
    keras.config.disable_interactive_logging()
    try:
        yield
    finally:
        if was_on:
            keras.config.enable_interactive_logging()


def _custom_ops(folder: Path) -> set[str]:
    ops = ops_of_saved_model((folder / transaction.GRAPH).read_bytes())
    return {op for op in ops if op.startswith("PartialSum>")}

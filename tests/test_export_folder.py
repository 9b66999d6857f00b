"""What tps.export does beside the user's files."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path

import pytest
import tensorflow as tf
from exports import RECORD, exit_code, files_of, in_child, model, names, served, write

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

pytest_plugins = ["exports"]
pytestmark = [
    pytest.mark.usefixtures("small_library"),
    # The children run no TensorFlow, so its threads do not matter.
    pytest.mark.filterwarnings("ignore:.*fork"),
]

NOBODY = 65534
USERS_FILES = [
    "notes.txt",
    ".hidden/file",
    "assets/words.txt",
    "assets.extra/tf_serving_warmup_requests",
    "debug/notes.txt",
    "variables/backup.index",
    "variables/variables.data-00000-of-00001.bak",
    "variables/variables.data-00000-of-00002",
]


def identities(*paths):
    """What a copy, a move, a write or a new owner would change."""
    return [(status.st_ino, status.st_ctime_ns) for status in map(os.lstat, paths)]


def released_export(made, folder):
    """Release 0.1.0 wrote the same files, but no record."""
    tps.export(made, folder)
    (folder / RECORD).unlink()


WRITERS = [tps.export, released_export, tf.saved_model.save]


@pytest.mark.filterwarnings("ignore:.*make way")
@pytest.mark.parametrize("first", WRITERS)
def test_the_users_files_are_not_touched(first, folder, vocabulary):
    first(model(1, vocabulary(1)), folder)
    files = [write(folder / name, name) for name in USERS_FILES]
    for name, target in {"assets/link": vocabulary(1), "variables/dangling": "nowhere"}.items():
        files.append(folder / name)
        files[-1].symlink_to(target)
    os.link(files[0], folder.parent / "hard link")
    folders = [folder, folder / "assets", folder / "variables"]
    before = identities(*files), [path.stat().st_ino for path in folders]
    with (folder / "log").open("w", buffering=1) as log:
        for number, portable in [(2, False), (3, True)]:
            tps.export(model(number, vocabulary(number)), folder, portable=portable)
            assert served(folder) == number
            print(number, file=log)
    assert (folder / "log").read_text() == "2\n3\n"
    assert (identities(*files), [path.stat().st_ino for path in folders]) == before


def test_nothing_stays_of_the_earlier_export(folder, vocabulary, tmp_path):
    earlier = model(1, vocabulary(1))
    earlier.large = tf.Variable(tf.zeros(1000))
    options = tf.saved_model.SaveOptions(
        save_debug_info=True,
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(2000),
    )
    tps.export(earlier, folder, options=options)
    assert len(list(folder.glob("variables/variables.data-*"))) > 1
    tps.export(model(2), folder, portable=True)
    tf.saved_model.save(model(2), tmp_path / "plain")
    assert names(folder) == names(tmp_path / "plain") | {"assets.extra", "debug", RECORD}
    assert served(folder) == 2


def test_replaced_files_keep_their_mode_and_owner(folder):
    tps.export(model(1), folder)
    weights = folder / "variables/variables.data-00000-of-00001"
    owner = (NOBODY, NOBODY) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(weights, *owner)
    weights.chmod(0o640)
    tps.export(model(2), folder)
    status = weights.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)


def test_a_damaged_model_is_replaced(folder):
    tps.export(model(1), folder)
    write(folder / "saved_model.pb", "not a graph")
    tps.export(model(2), folder)
    assert served(folder) == 2


def test_damaged_weights_and_a_damaged_record_are_replaced(folder):
    tps.export(model(1), folder)
    write(folder / RECORD, "[")
    write(folder / "variables/variables.index", "")
    with pytest.warns(
        UserWarning, match="kept as variables/variables.data-00000-of-00001.earlier1"
    ):
        tps.export(model(2), folder)
    assert served(folder) == 2


def test_the_shards_of_another_writer_are_removed(folder):
    earlier = model(1)
    earlier.large = tf.Variable(tf.zeros(1000))
    policy = tf.train.experimental.MaxShardSizePolicy(2000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(earlier, folder, options=options)
    assert len(names(folder / "variables")) > 2
    tps.export(model(2), folder)
    assert names(folder / "variables") == {"variables.index", "variables.data-00000-of-00001"}


@pytest.mark.parametrize("exported_before", [False, True])
def test_the_metadata_of_legacy_keras_goes_with_its_model(exported_before, folder):
    if exported_before:
        tps.export(model(0), folder)
    tf.saved_model.save(model(1), folder)
    write(folder / "keras_metadata.pb", "layers")
    tps.export(model(2), folder)
    assert not list(folder.glob("keras_metadata*"))


def test_metadata_that_the_user_added_is_kept_where_legacy_keras_does_not_look(folder):
    tps.export(model(1), folder)
    write(folder / "keras_metadata.pb", "mine")
    with pytest.warns(UserWarning, match="kept as keras_metadata.pb.earlier1"):
        tps.export(model(2), folder)
    assert [path.read_text() for path in folder.glob("keras_metadata*")] == ["mine"]
    assert not (folder / "keras_metadata.pb").exists()


class TestOptionalFiles:
    LIBRARY, STAMP = "assets.extra/libtf_partial_sum.so", "assets.extra/tensorflow_version.txt"

    @pytest.mark.parametrize("first", WRITERS)
    def test_the_users_are_not_deleted(self, first, folder):
        first(model(1), folder)
        theirs = [self.LIBRARY, self.STAMP, "debug/saved_model_debug_info.pb"]
        files = [write(folder / name, "mine") for name in theirs]
        before = identities(*files)
        for number in (2, 3):
            tps.export(model(number), folder, portable=True)
        assert identities(*files) == before

    def test_a_library_that_the_user_has_replaced(self, folder):
        tps.export(model(1), folder)
        theirs = write(folder / self.LIBRARY, "mine")
        with pytest.raises(FileExistsError, match="has been edited"):
            tps.export(model(2), folder)
        assert (theirs.read_text(), served(folder)) == ("mine", 1)

    def test_an_unrecorded_library_is_kept_once_and_a_recorded_one_never(self, folder):
        released_export(model(1), folder)
        write(library.path, "newer")
        with pytest.warns(UserWarning, match=f"kept as {self.LIBRARY}.earlier1"):
            tps.export(model(2), folder)
        write(library.path, "newest")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*make way")
            tps.export(model(3), folder)
        assert [path.read_text() for path in sorted(folder.glob("*/lib*"))] == ["newest", "code"]


class TestAssets:
    def test_a_model_goes_back_to_the_folder_that_it_came_from(self, folder, vocabulary):
        tps.export(model(1, vocabulary(1)), folder)
        loaded = tf.saved_model.load(folder)
        tps.export(loaded, folder)
        assert served(folder) == 1
        assert loaded.serve().numpy().tolist() == [1, 1, 1]
        tps.export(model(2), folder)
        assert names(folder / "assets") == set()

    def test_one_that_the_user_keeps_in_the_folder_stays_theirs(self, folder, vocabulary):
        tps.export(model(1), folder)
        theirs = write(folder / "assets/vocab.txt", 2)
        before = identities(theirs)
        for _ in range(2):
            tps.export(model(2, theirs), folder)
            with pytest.raises(FileExistsError, match=r"vocab.txt, .* not from the earlier export"):
                tps.export(model(3, vocabulary(3)), folder)
            assert served(folder) == 2
        tps.export(model(4), folder)
        assert identities(theirs) == before

    def test_an_edited_one_is_not_deleted(self, folder, vocabulary):
        tps.export(model(1, vocabulary(1)), folder)
        edited = write(folder / "assets/vocab.txt", "edited")
        tps.export(model(2), folder)
        assert edited.read_text() == "edited"

    def test_an_edited_one_is_not_overwritten(self, folder, vocabulary):
        tps.export(model(1, vocabulary(1)), folder)
        edited = write(folder / "assets/vocab.txt", 2)
        before = files_of(folder)
        for number in (1, 3):
            with pytest.raises(FileExistsError, match=r"vocab.txt has been edited .* Copy it over"):
                tps.export(model(number, vocabulary(number)), folder)
        assert files_of(folder) == before
        tps.export(model(2, shutil.copy(edited, str(vocabulary(1)))), folder)
        assert served(folder) == 2

    @pytest.mark.parametrize("between", ["nothing", "the same asset", "no asset"])
    def test_the_only_copy_in_another_writers_model_is_kept(self, between, folder, vocabulary):
        theirs = write(folder / "assets/vocab.txt", 1)
        taken = write(folder / "assets/vocab.txt.earlier1", "mine")
        inode = theirs.stat().st_ino
        tf.saved_model.save(model(1, theirs), folder)
        if between != "nothing":
            tps.export(model(1, theirs if between == "the same asset" else None), folder)
        with pytest.warns(UserWarning, match="kept as assets/vocab.txt.earlier2") as caught:
            tps.export(model(2, vocabulary(2)), folder)
        assert __file__ in [warning.filename for warning in caught]
        assert served(folder) == 2
        tps.export(model(3, vocabulary(3)), folder)
        kept = folder / "assets/vocab.txt.earlier2"
        assert (kept.read_text(), kept.stat().st_ino, taken.read_text()) == ("1", inode, "mine")
        assert len(names(folder / "assets")) == 3

    def test_another_writers_save_over_an_export_is_no_edit(self, folder, vocabulary):
        tps.export(model(1, vocabulary(1)), folder)
        tf.saved_model.save(model(2, vocabulary(2)), folder)
        with pytest.warns(UserWarning, match="vocab.txt had to make way"):
            tps.export(model(3, vocabulary(3)), folder)
        assert (served(folder), (folder / "assets/vocab.txt.earlier1").read_text()) == (3, "2")


@pytest.mark.parametrize(
    "name", ["assets/vocab.txt", "assets.extra/tensorflow_version.txt", "assets.extra"]
)
def test_a_users_file_under_a_name_that_the_model_needs(name, folder, vocabulary):
    tps.export(model(1), folder, portable=True)
    theirs = write(folder / name, "mine")
    before = names(folder)
    with pytest.raises(FileExistsError, match=f"needs the name .*{name}, "):
        tps.export(model(2, vocabulary(2)), folder)
    assert (names(folder), served(folder)) == (before, 1)
    tps.export(model(3), folder, portable=True)
    assert theirs.read_text() == "mine"


class TestPaths:
    def test_the_users_link_under_a_name_that_the_model_needs(self, folder, vocabulary):
        tps.export(model(1), folder)
        link = folder / "assets/vocab.txt"
        link.symlink_to(vocabulary(1))
        tps.export(model(1, vocabulary(1)), folder)
        with pytest.raises(FileExistsError, match="is a link"):
            tps.export(model(2, vocabulary(2)), folder)
        tps.export(model(3), folder)
        assert link.is_symlink()
        assert link.read_text() == "1"

    @pytest.mark.parametrize("number", [1, 2])
    @pytest.mark.parametrize("first", WRITERS)
    def test_a_model_of_links_is_replaced(self, first, number, folder, vocabulary, tmp_path):
        first(model(1, vocabulary(1)), tmp_path / "v1")
        shutil.copytree(tmp_path / "v1", folder, copy_function=os.symlink)
        before = files_of(tmp_path / "v1")
        tps.export(model(number, vocabulary(number)), folder)
        assert (served(folder), files_of(tmp_path / "v1")) == (number, before)
        assert [path for path in folder.rglob("*") if path.is_symlink()] == []

    def test_a_model_whose_weights_are_dangling_links(self, folder):
        tps.export(model(1), folder)
        for path in list(folder.glob("variables/*")):
            path.unlink()
            path.symlink_to("nowhere")
        tps.export(model(2), folder)
        assert (served(folder), len(names(folder / "variables"))) == (2, 2)

    @pytest.mark.parametrize("is_a_link_too", [False, True])
    @pytest.mark.parametrize("name", ["variables", "assets"])
    def test_a_subfolder_of_another_model(self, name, is_a_link_too, folder, vocabulary, tmp_path):
        other = tmp_path / "v1"
        tps.export(model(1, vocabulary(1)), other)
        shutil.copytree(other, folder, ignore=shutil.ignore_patterns(name))
        (folder / name).symlink_to(f"../v1/{name}")
        if is_a_link_too:
            (other / name).symlink_to((other / name).rename(tmp_path / "elsewhere"))
        with pytest.raises(FileExistsError, match=f"{name} is a link into the SavedModel .*v1,"):
            tps.export(model(2, vocabulary(2)), folder)
        assert served(other) == served(folder) == 1

    def test_links_to_the_folder_and_to_weights_on_another_file_system(self, folder, tmp_path):
        tps.export(model(1), folder)
        (tmp_path / "latest").symlink_to(folder)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
            weights = Path(shutil.move(folder / "variables", other))
            (folder / "variables").symlink_to(weights)
            before = names(weights)
            tps.export(model(2), tmp_path / "latest")
            assert (served(folder), names(weights)) == (2, before)
        assert (tmp_path / "latest").is_symlink()
        assert (folder / "variables").is_symlink()

    def test_the_working_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for number in (1, 2):
            tps.export(model(number), ".")
            assert served(".") == number

    def test_a_long_name(self, tmp_path):
        for number in (1, 2):
            tps.export(model(number), tmp_path / ("n" * 250))
            assert served(tmp_path / ("n" * 250)) == number

    def test_a_read_only_parent(self, replay, vocabulary):
        with tempfile.TemporaryDirectory() as parent:
            source = shutil.copytree(replay.source, Path(parent, "source"))
            replay.source, folder = source, Path(parent, "model")
            folder.mkdir()
            folder.chmod(0o777)
            os.chmod(parent, 0o555)

            def export_twice():
                if os.getuid() == 0:  # root may write anywhere
                    os.setuid(NOBODY)
                assert not os.access(parent, os.W_OK)
                replay(folder)
                replay(folder)

            assert exit_code(in_child(export_twice)) == 0
            assert served(folder) == 2


def test_a_link_to_an_asset_that_would_go_is_refused(tmp_path):
    folder = tmp_path / "model"
    tps.export(model(1, write(tmp_path / "first.txt", 1)), folder)
    (tmp_path / "first.txt").unlink()
    (folder / "assets/words.txt").symlink_to("first.txt")
    with pytest.raises(FileExistsError, match="a link"):
        tps.export(model(1, folder / "assets/words.txt"), folder)
    assert served(folder) == 1

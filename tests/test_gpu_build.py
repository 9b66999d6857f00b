"""What can be checked of the GPU support without a GPU. tests/cuda/ checks the kernels."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import warnings
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_partial_sum as tps
from tf_partial_sum import __main__ as main
from tf_partial_sum._install import build, driver, loader, nvcc
from tf_partial_sum._routes.native import gpu, library

ROOT = Path(__file__).parents[1]
HAS_CUDA = (loader.NATIVE / build.CUDA_RUNTIME).exists()
SECOND_GPU = tf.config.PhysicalDevice("/physical_device:GPU:1", "GPU")
HOST_OPERANDS = {
    "Pool": {"num_groups"},
    "Spread": {"x_shape"},
    "Softmax": {"num_groups"},
    "Select": {"num_groups"},
    "WindowRanges": {"window"},
    "RollingRanges": set(),
}

needs_cuda_build = pytest.mark.skipif(
    not HAS_CUDA and os.environ.get("TPS_CUDA") != "1",
    reason="this is a CPU-only build; TPS_CUDA=1 makes that a failure",
)


@needs_cuda_build
@pytest.mark.parametrize("op", HOST_OPERANDS)
def test_each_op_has_a_gpu_kernel_that_leaves_indices_on_the_device(op):
    found = kernels.get_registered_kernels_for_op(f"PartialSum>{op}").kernel
    found = [kernel for kernel in found if kernel.device_type == "GPU"]
    assert found
    assert {name for kernel in found for name in kernel.host_memory_arg} == HOST_OPERANDS[op]
    assert {limit.name for kernel in found for limit in kernel.constraint} <= {"Nnum_groups"}


@needs_cuda_build
def test_no_cuda_symbol_is_shared_with_tensorflow():
    table = subprocess.check_output(["nm", "-D", library.path], text=True)
    names = [line.split()[-1] for line in table.splitlines()]
    assert "tps_gpu_obstacle" in names
    assert not [name for name in names if name.lstrip("_").startswith("cu") or "N3cub" in name]


def scratch_under_xla(function, *shapes):
    """Lowers it for a GPU, which takes none. Each of our calls has bytes, or None with no graph."""
    specs = [tf.TensorSpec(*shape) for shape in shapes]
    compiled = tf.function(function, jit_compile=True)
    lines = compiled.experimental_get_compiler_ir(*specs)(platform_name="GPU").splitlines()
    calls = [line for line in lines if 'custom_call_target="partial_sum' in line]
    found = [re.search(r'u8\[(\d+)\]\{0\}\) custom-call.*"partial_sum_graph"', at) for at in calls]
    return [match and int(match[1]) for match in found]


@needs_cuda_build
@pytest.mark.skipif(not build.has_xla(), reason="this TensorFlow takes no XLA kernels")
class TestLoweringForXla:
    """tests/cuda/ holds each call to its rehearsal. Here that must be of the right call."""

    ROWS, GROUPS, WIDTH = 100_000, 50_000, 64
    X = ([ROWS, WIDTH], tf.float32)
    INDICES = ([ROWS], tf.int64)
    # Two buffers of keys, the positions and the splits.
    SORT = 8 * (3 * ROWS + GROUPS)

    def both_ways(self, function, x, *others):
        def run(x, *others):
            with tf.GradientTape() as tape:
                tape.watch(x)
                result = function(x, *others)
            return result, tf.convert_to_tensor(tape.gradient(result, x))

        return scratch_under_xla(run, x, *others)

    def by_ids(self, reduction):
        return lambda x, ids, *rows: tps.pool(
            x, reduction, ids=ids, num_groups=self.GROUPS, gather=rows[0] if rows else None
        )

    def test_a_sum_by_ids_sorts_only_forward(self):
        forward, backward = self.both_ways(self.by_ids("sum"), self.X, self.INDICES)
        assert self.SORT <= forward < 2 * self.SORT
        assert backward == 0

    def test_summaries_have_room(self):
        summaries = 2 * self.GROUPS * self.WIDTH * 4
        _, backward = self.both_ways(self.by_ids("max"), self.X, self.INDICES)
        [softmax] = scratch_under_xla(
            lambda x, ids: tps.softmax(x, ids=ids, num_groups=self.GROUPS), self.X, self.INDICES
        )
        for scratch in (backward, softmax):
            assert summaries + self.SORT <= scratch < 1.2 * summaries

    def test_a_table_has_room_for_its_rows(self):
        table_rows = 10_000_000
        table = ([table_rows, 2], tf.float32)
        _, backward = self.both_ways(self.by_ids("sum"), table, self.INDICES, self.INDICES)
        assert 8 * table_rows + 32 * self.ROWS <= backward < 10 * table_rows

    def test_order_statistics_have_room_for_a_sort(self):
        sort = 16 * self.ROWS * self.WIDTH
        [median] = scratch_under_xla(self.by_ids("median"), self.X, self.INDICES)
        assert sort + self.SORT <= median < 1.2 * sort
        ranges = ([self.ROWS, 2], tf.int64)
        [top] = scratch_under_xla(lambda x, ranges: tps.top_k(x, 2, ranges=ranges), self.X, ranges)
        assert 1.5 * sort <= top < 2.2 * sort

    def test_rolling_joins_a_graph_whatever_its_window(self):
        def sums(x, times, window):
            return tps.rolling(x, window, "sum", times=times, keys=times)

        order, *others = scratch_under_xla(sums, self.X, self.INDICES, ([], tf.int64))
        assert 32 * self.ROWS <= order < 35 * self.ROWS
        assert others and None not in others

    def test_a_call_that_reads_sizes_or_launches_nothing_joins_no_graph(self):
        def of_the_positive(x):
            return tps.pool(tf.boolean_mask(x, x[:, 0] > 0), "sum")

        assert scratch_under_xla(of_the_positive, self.X) == [None]
        assert scratch_under_xla(self.by_ids("sum"), ([5, 0], tf.float32), ([5], tf.int64)) == [
            None
        ]


@pytest.fixture(scope="module")
def mock_driver(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / driver.LIBRARY
    source = ROOT / "tests/mock_driver.cc"
    subprocess.run([*build.compiler(), "-shared", "-fPIC", source, "-o", path], check=True)
    return path


@pytest.fixture
def machine(mock_driver, monkeypatch):
    """machine(cuda, cards) sets the driver that Python and new processes find. At first, none."""
    load = ctypes.CDLL

    def install(cuda, cards=""):
        found = mock_driver if cuda is not None else mock_driver.with_name("missing")
        monkeypatch.setattr(
            ctypes, "CDLL", lambda name: load(found if name == driver.LIBRARY else name)
        )
        monkeypatch.setenv("MOCK_CUDA", str(cuda or 0))
        monkeypatch.setenv("MOCK_CARDS", cards)

    monkeypatch.setenv("LD_LIBRARY_PATH", str(mock_driver.parent), prepend=os.pathsep)
    monkeypatch.delenv("TPS_CUDA_ARCHITECTURES", raising=False)
    install(None)
    return install


def fields(printed):
    return {
        name: value.strip() for name, value in (line.split(":", 1) for line in printed.splitlines())
    }


class TestReport:
    @needs_cuda_build
    @pytest.mark.parametrize(
        ("cuda", "has_kernels", "verdict"),
        [
            (11080, "no", "the NVIDIA driver supports only CUDA 11.8. Update the driver"),
            # The mock is too thin for the real runtime.
            (13000, "yes", "CUDA does not start"),
        ],
    )
    def test_an_old_driver_leaves_the_ops_to_the_cpu(
        self, cuda, has_kernels, verdict, machine, tmp_path
    ):
        machine(cuda, "90 75")
        command = [sys.executable, "-m", "tf_partial_sum"]
        report = fields(subprocess.check_output(command, text=True, cwd=tmp_path))
        assert report["GPU kernels"] == has_kernels
        assert report["GPUs seen"] == "Mock 90, Mock 75"
        assert report["GPUs usable"].startswith("no, ") and verdict in report["GPUs usable"]

    @pytest.mark.parametrize(
        ("cuda", "verdict"),
        [(None, "no NVIDIA driver"), (0, "no NVIDIA driver"), (13000, "CUDA_VISIBLE_DEVICES")],
    )
    def test_no_gpu(self, cuda, verdict, machine, capsys):
        machine(cuda)
        main.report()
        report = fields(capsys.readouterr().out)
        assert report["GPUs seen"] == "none"
        assert report["GPUs usable"].startswith("no, ") and verdict in report["GPUs usable"]

    @pytest.mark.parametrize(
        ("has_cuda", "gpus", "verdict"),
        [
            (True, ["a GPU"], "yes"),
            (True, [], 'no, TensorFlow sees none. `pip install ".[gpu]"`'),
            (False, [], "no, this TensorFlow is for the CPU only"),
        ],
    )
    def test_tensorflow_must_see_them_too(
        self, has_cuda, gpus, verdict, machine, monkeypatch, capsys
    ):
        machine(13000, "90")
        monkeypatch.setattr(gpu, "obstacle", lambda: "")
        monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: has_cuda)
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
        main.report()
        assert fields(capsys.readouterr().out)["GPUs usable"].startswith(verdict)

    @pytest.mark.parametrize(
        ("cuda", "card", "remedy"),
        [
            (13000, "90", "back. Reinstall it with `TPS_CUDA=1"),
            (12040, "90", "Update the driver to 580 or later, or point CUDA_HOME at CUDA 12"),
            (11080, "90", "only CUDA 11.8. Update it to 580 or later"),
            (13000, "70", "the GPU has 7.0. Point CUDA_HOME at CUDA 12"),
        ],
    )
    def test_a_build_without_cuda(self, cuda, card, remedy, machine, monkeypatch):
        """pip hides what the build printed, so the remedy has to come again."""
        machine(cuda, card)
        monkeypatch.setattr(library, "path", "libm.so.6")
        assert remedy in gpu.obstacle()


def test_only_the_visible_gpus_are_asked_about(monkeypatch):
    def ask(cards, count):
        return str(cards[:count]).encode()

    monkeypatch.setattr(ctypes, "CDLL", lambda path: SimpleNamespace(tps_gpu_obstacle=ask))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [SECOND_GPU])
    assert gpu.obstacle() == "[1]"


@pytest.mark.parametrize("gpus", [[], [SECOND_GPU]])
def test_an_unusable_gpu_is_named_once(gpus, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    if is_real := tf.config.list_physical_devices("GPU"):
        monkeypatch.setattr(gpu, "obstacle", lambda: "an old driver")
    gpu.warn_if_unusable.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert tps.pool([1.0, 2.0], "sum") == 3
    notices = [notice for notice in caught if "cannot use the GPU" in str(notice.message)]
    assert len(notices) == len(gpus)
    for notice in notices:
        assert notice.filename == __file__
        assert ("driver" if HAS_CUDA or is_real else "TPS_CUDA=1") in str(notice.message)


def install_nvcc(top, release, compiles="true"):
    for folder in ("bin", "lib"):
        (top / folder).mkdir(parents=True)
    (top / "lib/libcudart_static.a").touch()
    (top / "bin/nvcc").write_text(
        f"""#!/bin/sh
        case "$*" in
          *--version) echo "release {release}, V0" ;;
          *--list-gpu-code) echo {"sm_50 sm_60" * (release < "13")} sm_75 sm_80 sm_86 sm_90 ;;
          *) echo '#$ TOP={top}' >&2; {compiles} ;;
        esac"""
    )
    (top / "bin/nvcc").chmod(0o755)


class TestBuild:
    @pytest.fixture(autouse=True)
    def toolkit(self, machine, tmp_path, monkeypatch):
        """toolkit(release) puts a stand-in for nvcc in CUDA_HOME, which starts empty."""
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "own"))
        monkeypatch.delenv("TPS_CUDA", raising=False)
        return functools.partial(install_nvcc, tmp_path / "own")

    @pytest.fixture(autouse=True)
    def fetch(self, tmp_path, monkeypatch):
        """fetch() installs a stand-in for NVIDIA's wheel, among packages that start empty."""
        packages = tmp_path / "packages"
        search = functools.partial(metadata.distributions, path=[str(packages)])
        monkeypatch.setattr(metadata, "distributions", search)

        def install():
            install_nvcc(packages / "nvidia/cu13", "13.0")
            (packages / "nvidia_cuda_nvcc-13.0.88.dist-info").mkdir()
            return packages / "nvidia/cu13"

        return install

    @pytest.mark.parametrize(
        ("setting", "cards", "expected"),
        [
            ("", "", [60, 80]),
            ("", "90 86 90", [86, 90]),
            ("", "89 120", [86, 90]),
            ("", "52 80", [80]),
            ("9.0;sm_86", "75", [86, 90]),
        ],
    )
    def test_architectures(self, setting, cards, expected, toolkit, machine, monkeypatch, capsys):
        toolkit("12.5")
        machine(12050, cards)
        monkeypatch.setenv("TPS_CUDA_ARCHITECTURES", setting)
        commands, runtime = nvcc.plan(ROOT)
        sources = [word for command in commands for word in command if word.endswith(".cu")]
        assert sorted(sources) == sorted(map(str, ROOT.glob("cc/**/*.cu")))
        for command in commands:
            assert [flag for flag in command if "compute_" in flag] == [
                f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in expected
            ]
        assert runtime.exists()
        assert "building the GPU kernels" in capsys.readouterr().err

    @pytest.mark.parametrize(
        ("setting", "cuda", "own", "is_fetched"),
        [
            ("", None, None, False),
            ("", 0, None, False),
            ("", 13000, None, True),
            ("", 13000, "11.8", True),
            ("", 13000, "12.5", False),
            ("0", 13000, None, False),
            ("1", None, None, True),
            ("1", None, "13.0", False),
        ],
    )
    def test_when_nvcc_is_fetched(
        self, setting, cuda, own, is_fetched, toolkit, fetch, machine, monkeypatch
    ):
        monkeypatch.setenv("TPS_CUDA", setting)
        machine(cuda, "90")
        if own:
            toolkit(own)
        assert nvcc.build_requirements() == [nvcc.FROM_PYPI] * is_fetched
        if is_fetched:
            top = fetch()
            commands, runtime = nvcc.plan(ROOT)
            assert {command[0] for command in commands} == {str(top / "bin/nvcc")}
            assert runtime == top / "lib/libcudart_static.a"

    def test_the_users_own_nvcc_comes_first(self, toolkit, fetch):
        toolkit("12.5")
        fetch()
        assert nvcc.toolchain()[0][0] == os.environ["CUDA_HOME"] + "/bin/nvcc"

    @pytest.mark.parametrize(
        ("installed", "cuda", "cards", "reason"),
        [
            (None, None, "", "there is no nvcc"),
            (["11.8"], None, "", "is not from CUDA 12 or 13"),
            (["13.0", "echo unsupported GNU >&2; false"], None, "", "unsupported GNU"),
            (
                None,
                12040,
                "90",
                "only CUDA 12.4. Update the driver to 580 or later, or point CUDA_HOME",
            ),
            (None, 13000, "70", "the GPU has 7.0. Point CUDA_HOME at CUDA 12"),
            (["13.0"], 13000, "70", "bin/nvcc needs compute capability 7.5"),
        ],
    )
    def test_without_a_working_nvcc(
        self, installed, cuda, cards, reason, toolkit, machine, monkeypatch, capsys
    ):
        machine(cuda, cards)
        if installed:
            toolkit(*installed)
        assert nvcc.build_requirements() == []
        assert nvcc.plan(ROOT) == ([], None)
        message = capsys.readouterr().err
        assert "CPU only" in message and reason in message
        monkeypatch.setenv("TPS_CUDA", "1")
        with pytest.raises(SystemExit, match=reason):
            nvcc.plan(ROOT)

    @pytest.mark.parametrize(
        ("setting", "has_gcc", "hosts"),
        [(None, True, []), (None, False, ["-ccbin=c++"]), ("clang++", True, ["-ccbin=clang++"])],
    )
    def test_the_host_compiler(self, setting, has_gcc, hosts, toolkit, monkeypatch):
        toolkit("13.0")
        which = shutil.which
        monkeypatch.setattr(
            shutil,
            "which",
            lambda name, **where: has_gcc if name == "g++" else which(name, **where),
        )
        monkeypatch.delenv("CXX", raising=False)
        if setting:
            monkeypatch.setenv("CXX", setting)
        assert [flag for flag in nvcc.toolchain()[0] if "ccbin" in flag] == hosts

    def test_turning_it_off(self, toolkit, monkeypatch):
        toolkit("13.0")
        monkeypatch.setenv("TPS_CUDA", "0")
        assert nvcc.plan(ROOT) == ([], None)

    @pytest.mark.parametrize("name", ["TPS_CUDA", "TPS_CUDA_ARCHITECTURES"])
    def test_a_bad_setting(self, name, toolkit, monkeypatch):
        toolkit("13.0")
        monkeypatch.setenv(name, "50")
        with pytest.raises(SystemExit, match=f"{name}='50' must"):
            nvcc.plan(ROOT)

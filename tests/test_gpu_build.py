"""What can be checked of the GPU support without a GPU. tests/cuda/ checks the kernels."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_partial_sum as tps
from tf_partial_sum._install import build, loader, nvcc
from tf_partial_sum._routes.native import gpu, library

ROOT = Path(__file__).parents[1]
HAS_CUDA = (loader.NATIVE / build.CUDA_RUNTIME).exists()
HOST_OPERANDS = {
    "Pool": "num_groups",
    "Spread": "x_shape",
    "Softmax": "num_groups",
    "WindowRanges": "window",
}

needs_cuda_build = pytest.mark.skipif(
    not HAS_CUDA and os.environ.get("TPS_CUDA") != "1",
    reason="this is a CPU-only build; TPS_CUDA=1 makes that a failure",
)


@needs_cuda_build
@pytest.mark.parametrize("op", HOST_OPERANDS)
def test_each_op_has_a_gpu_kernel_that_leaves_indices_on_the_device(op):
    found = kernels.get_registered_kernels_for_op(f"PartialSum>{op}").kernel
    [kernel] = [kernel for kernel in found if kernel.device_type == "GPU"]
    assert list(kernel.host_memory_arg) == [HOST_OPERANDS[op]]
    assert not kernel.constraint


@needs_cuda_build
def test_no_cuda_symbol_is_shared_with_tensorflow():
    table = subprocess.check_output(["nm", "-D", library.path], text=True)
    names = [line.split()[-1] for line in table.splitlines()]
    assert "tps_gpu_obstacle" in names
    assert not [name for name in names if name.lstrip("_").startswith("cu") or "N3cub" in name]


@needs_cuda_build
@pytest.mark.parametrize(("driver", "has_kernels"), [(11080, False), (13000, True)])
def test_an_old_driver_leaves_the_ops_to_the_cpu(driver, has_kernels, tmp_path):
    source = f'extern "C" int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}'
    stand_in = tmp_path / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-", "-o", stand_in]
    subprocess.run([*build.compiler(), *flags], input=source, text=True, check=True)
    script = (
        f"import ctypes; ctypes.CDLL('{stand_in}')\n"
        "from tf_partial_sum._routes.native import library\n"
        "print('GPU' in library.kernel_devices())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split()[-1] == str(has_kernels)


@pytest.mark.parametrize("gpus", [[], ["a GPU"]])
def test_an_unusable_gpu_is_named_once(gpus, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    if tf.config.list_physical_devices("GPU"):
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
        assert ("driver" if HAS_CUDA else "TPS_CUDA=1") in str(notice.message)


class TestSettings:
    @pytest.fixture(autouse=True)
    def toolkit(self, tmp_path, monkeypatch):
        """toolkit(release) puts a stand-in for nvcc in CUDA_HOME, which starts empty."""
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
        monkeypatch.delenv("TPS_CUDA", raising=False)
        monkeypatch.delenv("TPS_CUDA_ARCHITECTURES", raising=False)

        def install(release, compiles="true"):
            for folder in ("bin", "lib"):
                (tmp_path / folder).mkdir()
            (tmp_path / "lib/libcudart_static.a").touch()
            (tmp_path / "bin/nvcc").write_text(
                f"""#!/bin/sh
                case "$*" in
                  *--version) echo "release {release}, V0" ;;
                  *--list-gpu-code) echo sm_50 sm_75 sm_80 sm_86 sm_90 ;;
                  *) echo '#$ TOP={tmp_path}' >&2; {compiles} ;;
                esac"""
            )
            (tmp_path / "bin/nvcc").chmod(0o755)

        return install

    @pytest.mark.parametrize(
        ("setting", "code"),
        [("", "sm_75,sm_80,sm_90,compute_75"), ("9.0;sm_86", "sm_86,sm_90,compute_86")],
    )
    def test_architectures(self, setting, code, toolkit, monkeypatch, capsys):
        toolkit("12.5")
        monkeypatch.setenv("TPS_CUDA_ARCHITECTURES", setting)
        commands, runtime = nvcc.plan(ROOT)
        assert {command[-1] for command in commands} == set(map(str, ROOT.glob("cc/**/*.cu")))
        assert all(f"-code={code}" in command for command in commands)
        assert runtime.exists()
        assert "building the GPU kernels" in capsys.readouterr().err

    @pytest.mark.parametrize(
        ("installed", "reason"),
        [
            (None, "there is no nvcc"),
            (["11.8"], "is not from CUDA 12 or 13"),
            (["13.0", "echo unsupported GNU version >&2; false"], "unsupported GNU version"),
        ],
    )
    def test_without_a_working_nvcc(self, installed, reason, toolkit, monkeypatch, capsys):
        if installed:
            toolkit(*installed)
        assert nvcc.plan(ROOT) == ([], None)
        message = capsys.readouterr().err
        assert "CPU only" in message and reason in message
        monkeypatch.setenv("TPS_CUDA", "1")
        with pytest.raises(SystemExit, match=reason):
            nvcc.plan(ROOT)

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

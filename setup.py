"""Compiles the op library. pyproject.toml has the rest."""

import runpy
import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
NATIVE = Path("tf_partial_sum", "native")
# Importing the package would try to load the library.
BUILD = runpy.run_path(str(ROOT / "tf_partial_sum/_install/build.py"))
NVCC = runpy.run_path(str(ROOT / "tf_partial_sum/_install/nvcc.py"))


def tensorflow_requirements() -> tuple[str, str]:
    """The TensorFlow to build against and to depend on: the user's own, if there is one."""
    supported = ">=2.19,<2.23"
    # An isolated build hides the user's packages from sys.path, but not from here.
    installed = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    for name in ("tensorflow", "tensorflow-cpu"):
        for found in metadata.distributions(name=name, path=installed):
            return f"{name}=={found.version}", name + supported
    return "tensorflow" + supported, "tensorflow" + supported


class BuildLibrary(build_ext):
    def run(self) -> None:
        # Into the checkout first, so that the package also imports from there.
        BUILD["build_all"](ROOT, ROOT / NATIVE, *NVCC["plan"](ROOT))
        # Nothing of an earlier build may stay, least of all its CUDA runtime.
        shutil.rmtree(self.build_lib / NATIVE, ignore_errors=True)
        shutil.copytree(ROOT / NATIVE, self.build_lib / NATIVE, dirs_exist_ok=True)

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


build_time, run_time = tensorflow_requirements()
setup(
    setup_requires=[build_time, *NVCC["build_requirements"]()],
    install_requires=[run_time, "filelock", "keras>=3.5"],
    # It makes the wheel specific to the platform.
    ext_modules=[Extension("tf_partial_sum.native", sources=[])],
    cmdclass={"build_ext": BuildLibrary},
)

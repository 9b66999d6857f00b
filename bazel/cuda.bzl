"""A repository of the nvcc that `pip install .` would use, with the same settings."""

_DESCRIBE = """
import json, runpy, shlex, sys
command, runtime = runpy.run_path(sys.argv[1])["toolchain"]()
print(json.dumps([shlex.join(command), str(runtime)]))
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(["nvcc"])

# All of it is linked, so that no CUDA call can bind to TensorFlow's stubs for another version.
cc_library(
    name = "runtime",
    srcs = ["libcudart_static.a"],
    linkopts = ["-Wl,--exclude-libs,libcudart_static.a", "-ldl", "-lrt", "-lpthread"],
    alwayslink = True,
)
"""

def _local_cuda(repository):
    script = Label("//:tf_partial_sum/_install/nvcc.py")
    repository.watch(script)
    repository.watch(Label("//:tf_partial_sum/_install/driver.py"))
    answer = repository.execute([repository.getenv("PYTHON", "python3"), "-c", _DESCRIBE, script])
    if answer.return_code != 0:
        fail("The GPU kernels cannot be built: " + answer.stderr.splitlines()[-1])
    command, runtime = json.decode(answer.stdout)
    repository.symlink(runtime, "libcudart_static.a")
    repository.file("nvcc", '#!/bin/sh\nexec {} "$@"\n'.format(command))
    repository.file("BUILD", _BUILD)

local_cuda = repository_rule(
    _local_cuda,
    environ = ["CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CXX", "PATH", "TPS_CUDA_ARCHITECTURES"],
    local = True,
)

"""A repository of the CUDA objects, from the very commands that `pip install .` would run."""

_DESCRIBE = """
import json, pathlib, runpy, shlex, sys
nvcc = runpy.run_path(sys.argv[1])
command, runtime = nvcc["toolchain"]()
commands = nvcc["commands"](command, pathlib.Path("."))
print(json.dumps([list(map(shlex.join, commands)), str(runtime)]))
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

COMMANDS = {commands}

[
    genrule(
        name = "unit_%d" % at,
        srcs = ["{sources}"],
        outs = ["unit_%d.pic.o" % at],
        cmd = command.replace("$", "$$") + " -c -o $@",
    )
    for at, command in enumerate(COMMANDS)
]

filegroup(
    name = "objects",
    srcs = ["unit_%d.pic.o" % at for at in range(len(COMMANDS))],
)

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
    root = repository.path(Label("//:BUILD")).dirname
    repository.watch(script)
    repository.watch(Label("//:tf_partial_sum/_install/driver.py"))
    repository.watch_tree(root.get_child("cc/cuda"))
    answer = repository.execute(
        [repository.getenv("PYTHON", "python3"), "-c", _DESCRIBE, script],
        working_directory = str(root),
    )
    if answer.return_code != 0:
        fail("The GPU kernels cannot be built: " + answer.stderr.splitlines()[-1])
    commands, runtime = json.decode(answer.stdout)
    repository.symlink(runtime, "libcudart_static.a")
    repository.file("BUILD", _BUILD.format(commands = commands, sources = Label("//:cuda_sources")))

local_cuda = repository_rule(
    _local_cuda,
    environ = ["CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CXX", "PATH", "TPS_CUDA_ARCHITECTURES"],
    local = True,
)

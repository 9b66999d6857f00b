"""A repository of the TensorFlow that $PYTHON, or else python3, imports."""

_DESCRIBE = """
import json, tensorflow as tf
defines = [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
has_xla = [int(part) for part in tf.__version__.split(".")[:2]] >= [2, 21]
print(json.dumps([tf.sysconfig.get_lib(), defines, has_xla]))
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "framework",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(
        ["include/**"],
        exclude = ["include/external/**", "include/third_party/gpus/**"],
    ),
    defines = {defines},
    includes = ["include"],
)

XLA_INCLUDES = ["include/external/highwayhash", "include/external/farmhash_archive/src"]

cc_library(
    name = "xla",
    srcs = ["libtensorflow_cc.so.2"],
    hdrs = glob([folder + "/**/*.h" for folder in XLA_INCLUDES]),
    includes = XLA_INCLUDES,
    deps = [":framework"],
)
"""

def _pip_tensorflow(repository):
    python = repository.getenv("PYTHON", "python3")
    answer = repository.execute([python, "-c", _DESCRIBE])
    if answer.return_code != 0:
        fail("{} cannot import TensorFlow; set PYTHON.\n{}".format(python, answer.stderr))
    folder, defines, has_xla = json.decode(answer.stdout)
    for name in ["include", "libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]:
        repository.symlink("{}/{}".format(folder, name), name)
    repository.file("BUILD", _BUILD.format(defines = defines))
    repository.file("features.bzl", "HAS_XLA = {}".format(has_xla))

pip_tensorflow = repository_rule(_pip_tensorflow, environ = ["PATH"], local = True)

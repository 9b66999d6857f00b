"""A repository of the TensorFlow that $PYTHON, or else python3, imports."""

_DESCRIBE = """
import json, tensorflow as tf
defines = [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
print(json.dumps([tf.sysconfig.get_lib(), defines]))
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
"""

def _pip_tensorflow(repository):
    python = repository.getenv("PYTHON", "python3")
    answer = repository.execute([python, "-c", _DESCRIBE])
    if answer.return_code != 0:
        fail("{} cannot import TensorFlow; set PYTHON.\n{}".format(python, answer.stderr))
    folder, defines = json.decode(answer.stdout)
    for name in ["include", "libtensorflow_framework.so.2"]:
        repository.symlink("{}/{}".format(folder, name), name)
    repository.file("BUILD", _BUILD.format(defines = defines))

pip_tensorflow = repository_rule(_pip_tensorflow, environ = ["PATH"], local = True)

# The op library and the core's test. `pip install .` builds the same without Bazel.

load("@tensorflow//:features.bzl", "HAS_XLA")

FLAGS = [
    "-std=c++17",
    "-fvisibility=hidden",
    "-fno-math-errno",
    "-Wno-psabi",
    "-Werror=switch",
]

AVX2 = [
    "-mavx2",
    "-mfma",
    "-mf16c",
]

TARGETS = {
    "baseline": [],
    "avx2": AVX2,
    "avx512": AVX2 + ["-mavx512" + part for part in ["f", "bw", "dq", "vl"]],
}

config_setting(
    name = "x86",
    values = {"cpu": "k8"},
)

# --define=targets=baseline leaves out the AVX kernels, which take most of the time to compile.
config_setting(
    name = "x86_baseline",
    define_values = {"targets": "baseline"},
    values = {"cpu": "k8"},
)

cc_library(
    name = "core",
    srcs = glob(["cc/core/*.cc"]),
    hdrs = glob(["cc/core/*.h"]),
    copts = FLAGS,
)

[
    cc_library(
        name = "kernels_" + target,
        srcs = [
            "cc/cpu/blocks.h",
            "cc/cpu/kernels.h",
            "cc/cpu/order_kernels.h",
            "cc/cpu/pyramid.h",
            "cc/cpu/running.h",
            "cc/cpu/skipping.h",
        ] + glob(["cc/cpu/kernels/*"]),
        copts = FLAGS + flags,
        local_defines = ["TPS_TARGET=" + target],
        tags = ["manual"],
        deps = [":core"],
    )
    for target, flags in TARGETS.items()
]

cc_library(
    name = "cpu",
    srcs = glob(["cc/cpu/*.cc"]),
    hdrs = glob(["cc/cpu/*.h"]) + [
        "cc/cpu/kernels/attention.h",
        "cc/cpu/kernels/prefetch.h",
    ],
    copts = FLAGS,
    local_defines = select({
        ":x86_baseline": ["TPS_ONLY_TARGET=baseline"],
        "//conditions:default": [],
    }),
    deps = [":core"] + select({
        ":x86_baseline": [":kernels_baseline"],
        ":x86": [":kernels_" + target for target in TARGETS],
        "//conditions:default": [":kernels_baseline"],
    }),
)

cc_library(
    name = "glue",
    srcs = [
        "cc/tensorflow/attributes.cc",
        "cc/tensorflow/cpu_kernels.cc",
        "cc/tensorflow/ops.cc",
    ],
    hdrs = glob(["cc/tensorflow/*.h"]),
    copts = FLAGS,
    deps = [
        ":cpu",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)

cc_library(
    name = "xla",
    srcs = [
        "cc/xla/call.cc",
        "cc/xla/cpu_handler.cc",
    ],
    hdrs = [
        "cc/cuda/backend.h",
        "cc/cuda/scratch.h",
    ] + glob(["cc/xla/*.h"]),
    copts = FLAGS,
    tags = ["manual"],
    deps = [
        ":cpu",
        ":glue",
        "@tensorflow//:xla",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtf_partial_sum.so",
    srcs = ["cc/tensorflow/xla_kernels.cc"] if HAS_XLA else [],
    copts = FLAGS,
    linkshared = True,
    deps = [":glue"] + ([":xla"] if HAS_XLA else []),
)

# The same library with the GPU kernels. It needs nvcc, so wildcards leave it out.
filegroup(
    name = "cuda_sources",
    srcs = glob([
        "cc/core/*.h",
        "cc/cuda/**",
    ]),
    visibility = ["@cuda//:__pkg__"],
)

cc_library(
    name = "cuda",
    srcs = ["@cuda//:objects"],
    hdrs = ["cc/cuda/backend.h"],
    linkstatic = True,
    tags = ["manual"],
    deps = [
        ":core",
        "@cuda//:runtime",
    ],
)

cc_binary(
    name = "gpu/libtf_partial_sum.so",
    srcs = ["cc/tensorflow/gpu_kernels.cc"] + ([
        "cc/tensorflow/xla_kernels.cc",
        "cc/xla/gpu_handler.cc",
    ] if HAS_XLA else []),
    copts = FLAGS,
    linkshared = True,
    local_defines = ["TPS_WITH_CUDA"],
    tags = ["manual"],
    deps = [
        ":cuda",
        ":glue",
    ] + ([":xla"] if HAS_XLA else []),
)

cc_test(
    name = "core_test",
    size = "small",
    srcs = glob([
        "tests/core/*.cc",
        "tests/core/*.h",
    ]),
    copts = FLAGS,
    linkopts = ["-pthread"],
    linkstatic = True,
    deps = [":cpu"],
)

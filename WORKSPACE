workspace(name = "tf_partial_sum")

load("//bazel:cuda.bzl", "local_cuda")
load("//bazel:tensorflow.bzl", "pip_tensorflow")

pip_tensorflow(name = "tensorflow")

local_cuda(name = "cuda")

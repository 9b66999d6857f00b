workspace(name = "tf_partial_sum")

load("//bazel:tensorflow.bzl", "pip_tensorflow")

pip_tensorflow(name = "tensorflow")

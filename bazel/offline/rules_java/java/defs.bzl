"""Stands in for rules_java, which Bazel loads although nothing here is Java."""

java_binary = lambda **attributes: native.java_binary(**attributes)
java_import = lambda **attributes: native.java_import(**attributes)
java_library = lambda **attributes: native.java_library(**attributes)
java_runtime = lambda **attributes: native.java_runtime(**attributes)
java_toolchain = lambda **attributes: native.java_toolchain(**attributes)

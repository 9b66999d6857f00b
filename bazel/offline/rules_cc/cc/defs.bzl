"""Stands in for rules_cc with the built-in rules."""

cc_binary = lambda **attributes: native.cc_binary(**attributes)
cc_library = lambda **attributes: native.cc_library(**attributes)
cc_test = lambda **attributes: native.cc_test(**attributes)
cc_toolchain = lambda **attributes: native.cc_toolchain(**attributes)
cc_toolchain_suite = lambda **attributes: native.cc_toolchain_suite(**attributes)

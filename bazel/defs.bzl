"""Macros that the whole tree shares."""

load("@rules_cc//cc:defs.bzl", "cc_test")

# For code that is never hot: it compiles in about half the time.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def unit_test(name, srcs, deps, tags = [], **attributes):
    """A GoogleTest binary. The tag `unit` selects it for the sanitizer runs."""
    cc_test(
        name = name,
        srcs = srcs,
        copts = UNOPTIMISED,
        tags = tags + ["unit"],
        deps = deps + ["//bazel:gtest_main"],
        **attributes
    )

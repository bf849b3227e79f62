"""Tests that use softrvt as a user does. tests/harness/__init__.py shows how to write one."""

load("@rules_shell//shell:sh_test.bzl", "sh_test")

def program_test(name, srcs, programs = [], data = [], tags = [], size = "medium", **attributes):
    """Runs pytest on `srcs`, with the installed tree and the binaries in `programs` on PATH.

    Pass pytest's options with --test_arg, and select tests with --test_filter.
    """
    sh_test(
        name = name,
        srcs = ["//tests/harness:run-pytest"],
        args = ["--program=$(rootpath %s)" % program for program in programs] +
               ["$(rootpath %s)" % source for source in srcs],
        data = srcs + programs + data + ["//packaging:tree", "//tests/harness"],
        size = size,
        # The harness makes its own namespaces, and Bazel's has no user for root to become.
        tags = tags + ["no-sandbox"],
        **attributes
    )

"""A fuzz target, and the test that replays its corpus."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

def fuzz_target(name, deps):
    """NAME.cc defines LLVMFuzzerTestOneInput, and corpus/NAME/ holds its inputs."""
    corpus = native.glob(["corpus/%s/*" % name])
    cc_library(
        name = name,
        testonly = True,
        srcs = [name + ".cc", "fuzz.h"],
        deps = deps + ["//rvt:api"],
        alwayslink = True,
    )
    cc_test(
        name = name + "_test",
        args = ["$(rootpath %s)" % file for file in corpus],
        data = corpus,
        tags = ["unit"],
        deps = [name, ":replay"],
    )

    # Needs --config=fuzz.
    cc_binary(
        name = name + "_fuzzer",
        testonly = True,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name],
    )

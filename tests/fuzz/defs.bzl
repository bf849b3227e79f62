"""A fuzz target, and the test that replays its corpus."""

def fuzz_target(name, deps):
    """NAME.cc defines LLVMFuzzerTestOneInput, and corpus/NAME/ holds its inputs."""
    corpus = native.glob(["corpus/%s/*" % name])
    native.cc_library(
        name = name,
        testonly = True,
        srcs = [name + ".cc", "fuzz.h"],
        deps = deps + ["//rvt:api"],
        alwayslink = True,
    )
    native.cc_test(
        name = name + "_test",
        args = ["$(rootpath %s)" % file for file in corpus],
        data = corpus,
        tags = ["unit"],
        deps = [name, ":replay"],
    )

    # Needs --config=fuzz.
    native.cc_binary(
        name = name + "_fuzzer",
        testonly = True,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name],
    )

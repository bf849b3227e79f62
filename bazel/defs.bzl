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

def embed_toml(name, srcs):
    """Writes NAME.inc, with {"stem", "text"} for each file."""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".inc"],
        cmd = """for file in $(SRCS); do
            printf '{"%s", R"toml(' "$$(basename $$file .toml)"; cat $$file; echo ')toml"},'
        done >$@""",
    )

workspace(name = "softrvt")

load("//bazel:system.bzl", "system")

system(name = "system")

# Bazel would download these on first use. Local stand-ins keep the build offline.
[
    local_repository(
        name = name,
        path = "bazel/stubs/" + name,
    )
    for name in [
        "bazel_skylib",
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_python",
        "rules_shell",
    ]
]

# Bazel does not notice a system header that `__has_include` once missed. Depending on this target
# rebuilds the libfabric link when the header comes or goes.
new_local_repository(
    name = "libfabric",
    build_file_content = """load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "header_if_installed",
    textual_hdrs = glob(["fabric.h"], allow_empty = True),
    visibility = ["//visibility:public"],
)""",
    path = "/usr/include/rdma",
)

workspace(name = "softrvt")

# Bazel would download these on first use. Local stand-ins keep the build offline.
[
    local_repository(
        name = name,
        path = "bazel/stubs/" + name,
    )
    for name in [
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
    ]
]

# Bazel does not notice a system header that `__has_include` once missed. Depending on this target
# rebuilds the libfabric link when the header comes or goes.
new_local_repository(
    name = "libfabric",
    build_file_content = """cc_library(
    name = "header_if_installed",
    textual_hdrs = glob(["fabric.h"]),
    visibility = ["//visibility:public"],
)""",
    path = "/usr/include/rdma",
)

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

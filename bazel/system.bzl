"""What differs from one system to the next, as the repository @system."""

def _system_impl(ctx):
    # The archives that Abseil's strings are cut into change with its release.
    answer = ctx.execute(["pkg-config", "--libs-only-l", "absl_str_format", "absl_strings"])
    if answer.return_code != 0:
        fail("cannot find Abseil. Run `scripts/install-packages build`.\n" + answer.stderr)
    archives = ["-l:lib%s.a" % flag[2:] for flag in answer.stdout.strip().split(" ") if "absl" in flag]
    ctx.file("BUILD.bazel")
    ctx.file("defs.bzl", "ABSL_ARCHIVES = %r\n" % archives)

system = repository_rule(implementation = _system_impl, local = True)

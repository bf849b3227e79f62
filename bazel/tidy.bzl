"""Runs clang-tidy as one cached action for each source file: `bazel build --config=tidy //...`."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_COMMAND = """
out=$1; shift
clang-tidy-19 --quiet --config-file=.clang-tidy "$@" >"$out" 2>&1 || { cat "$out"; exit 1; }
"""

def _tidy(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.files, "srcs"):
        return []
    context = target[CcInfo].compilation_context
    flags = ["-iquote" + path for path in [".", ctx.bin_dir.path]]
    flags += ["-isystem" + path for path in context.system_includes.to_list()]
    flags += ["-D" + name for name in context.defines.to_list() + context.local_defines.to_list()]
    flags += [flag for flag in getattr(ctx.rule.attr, "copts", []) if flag[:2] in ("-D", "-I")]

    # Leaves out the templates that a file does not use, which are most of the standard library.
    flags += ["-fdelayed-template-parsing", "-Wno-delayed-template-parsing-in-cxx20"]
    private_headers = [file for file in ctx.rule.files.srcs if file.extension == "h"]
    reports = []
    for source in ctx.rule.files.srcs:
        if not source.is_source or source.extension not in ("c", "cc"):
            continue
        report = ctx.actions.declare_file("%s.tidy/%s.txt" % (target.label.name, source.path))
        standard = "-std=c++20" if source.extension == "cc" else "-std=gnu17"
        ctx.actions.run_shell(
            inputs = depset(
                [source, ctx.file._config] + private_headers,
                transitive = [context.headers],
            ),
            outputs = [report],
            command = _COMMAND,
            arguments = [report.path, source.path, "--", standard] + flags,
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.path,
            use_default_shell_env = True,
        )
        reports.append(report)
    return [OutputGroupInfo(tidy = depset(reports))]

tidy = aspect(
    implementation = _tidy,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)

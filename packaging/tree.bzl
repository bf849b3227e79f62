"""The installed tree, as a tar archive that tests, scripts/install and scripts/package unpack."""

def _install_tree_impl(ctx):
    arguments = [ctx.outputs.out.path]
    inputs = []
    for target, destination in ctx.attr.files.items():
        source = target.files.to_list()[0]
        inputs.append(source)
        arguments += [source.path, destination]
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = arguments,
        inputs = inputs,
        outputs = [ctx.outputs.out],
        mnemonic = "InstallTree",
        use_default_shell_env = True,
        # Quick to make and large, so not worth a place in a cache.
        execution_requirements = {"no-cache": ""},
    )
    return [DefaultInfo(runfiles = ctx.runfiles([ctx.outputs.out]))]

install_tree = rule(
    implementation = _install_tree_impl,
    attrs = {
        "files": attr.label_keyed_string_dict(allow_files = True, doc = "Path in the tree."),
        "out": attr.output(mandatory = True),
        "_script": attr.label(default = "//packaging:make-tree", allow_single_file = True),
    },
)

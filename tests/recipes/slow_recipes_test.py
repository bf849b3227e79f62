"""The recipes of docs/ci.md that start a Bazel or fetch a tool."""

import pathlib
import shutil
import subprocess

import pytest

from tests.recipes.project import passes_until_the_bug_is_planted, recipe, write


def test_bazel(host):
    checkout = pathlib.Path("docs/ci.md").resolve().parent.parent
    shutil.copytree(checkout / "bazel/stubs", host.directory / "stubs")
    stubs = [f'local_repository(name = "{stub.name}", path = "stubs/{stub.name}")\n'
             for stub in (host.directory / "stubs").iterdir()]
    write(host, {"WORKSPACE": "".join(stubs), ".bazelrc": recipe("bazelrc"),
                 "BUILD": 'sh_test(name = "it", srcs = ["my_test"])\n'})
    passes_until_the_bug_is_planted(host, [
        "env", "USER=user", "/usr/bin/bazel", "--batch", "test", "--config=softrvt",
        "--nocache_test_results", "--test_output=errors", "//:it"])


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_workflow_passes_actionlint(tmp_path):
    subprocess.run(["micromamba", "create", "--quiet", "--yes", "--root-prefix", tmp_path,
                    "--name", "lint", "--channel", "conda-forge", "actionlint"], check=True)
    subprocess.run([tmp_path / "envs/lint/bin/actionlint", "-"], input=recipe("yaml"), text=True,
                   check=True)

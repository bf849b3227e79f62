"""The .deb and the tarball, unpacked far from the checkout, and what else they carry."""

import os
import pathlib
import re
import subprocess

import pytest

from tests.harness import run_pair


@pytest.fixture(scope="module")
def packages(prefix):
    directory = prefix.parent / "packages"
    directory.mkdir()
    paths = subprocess.check_output(["packaging/make-packages", "packaging/tree.tar", directory],
                                    text=True)
    directory.chmod(0o755)
    tarball, deb = paths.splitlines()
    return {"tarball": pathlib.Path(tarball), "deb": pathlib.Path(deb)}


@pytest.mark.parametrize("kind, unpack, softrvt", [
    ("tarball", 'mkdir "a b" && tar -xf "$0" -C "a b" --strip-components=1', "a b/bin/softrvt"),
    ("deb", 'dpkg-deb --extract "$0" root', "root/usr/bin/softrvt"),
])
def test_main_job_runs_from_the_package(host, packages, kind, unpack, softrvt):
    host.execute(["sh", "-c", unpack, packages[kind]])
    folder = (host.directory / softrvt).parent
    host.environment = host.environment | {"PATH": f"{folder}{os.pathsep}/usr/bin:/bin"}
    line = ["ib_write_bw", "-F", "-s", 1 << 20, "-n", 20, "-p", host.free_port()]
    _, client = run_pair(host, line, host, line + ["127.0.0.1"], line[-1],
                         ["--loss", "1%", "--seed", 7])
    assert client.total("tid_writes") >= 15
    version = host.execute(["softrvt", "--version"]).stdout
    assert re.fullmatch(r"softrvt (\d+\.\d+\.\d+)\n", version)[1] in packages[kind].name
    assert "FAILED" not in host.execute(["softrvt", "doctor"]).stdout


def test_deb_names_what_it_needs(host, packages):
    depends = host.execute(["dpkg-deb", "--field", packages["deb"], "Depends"]).stdout
    assert {"libc6", "libibverbs1", "libisal2"} <= set(re.split(r"[ ,\n]+", depends))


def test_tarball_needs_no_library_beyond_the_compilers_and_rdma_cores(host, prefix):
    allowed = r"lib(c|m|gcc_s|stdc\+\+|ibverbs|rdmacm|nl-3|nl-route-3)\.so"
    for binary in [*prefix.glob("bin/*"), *prefix.glob("lib/softrvt/*.so*")]:
        if binary.is_symlink():
            continue
        for name, path in re.findall(r"(\S+) => (\S+)", host.execute(["ldd", binary]).stdout):
            assert re.match(allowed, name) or path.startswith(str(prefix)), (binary, name)


def test_manual_page_has_every_command_and_option(host, prefix):
    page = host.execute(["man", "--warnings", "--no-hyphenation", "--local-file",
                         prefix / "share/man/man1/softrvt.1"], env={"MANWIDTH": "1000"})
    assert page.stderr == ""
    listing = host.execute(["softrvt", "--help"]).stdout.partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w+)", listing, re.M)
    assert "run" in commands
    for command in commands:
        [section] = [part for part in page.stdout.split("\n   softrvt ")
                     if part.startswith(command + "\n")]
        help_text = host.execute(["softrvt", command, "--help"]).stdout
        for option in re.findall(r"^  (?:-\w,)?(--[\w-]+)", help_text, re.M):
            assert option == "--help" or option in section, (command, option)


def test_every_program_has_a_manual_page(host, prefix):
    for program in prefix.glob("bin/*"):
        page = host.execute(["man", "--warnings", "--manpath", prefix / "share/man", program.name])
        assert page.stderr == "" and program.name in page.stdout


@pytest.mark.parametrize("line, expected", [
    ("do", ["doctor"]), ("run --lo", ["--loss"]), ("env --verb", ["--verbose"]),
    ("run -- ibv_devin", ["ibv_devinfo"]), ("run -- ls --lo", []),
])
def test_completion(host, prefix, line, expected):
    script = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _softrvt softrvt; '
              'echo "${COMPREPLY[@]}"')
    completion = prefix / "share/bash-completion/completions/softrvt"
    offered = host.execute(["bash", "-c", script, completion, "softrvt", *line.split()]).stdout
    assert sorted(set(offered.split())) == expected

"""Stock programs whose use differs from one system to the next."""

import functools
import os
import subprocess


def build_mpi_program(host, source, name, compiler="mpicc"):
    """Compiles `source` into the host's directory."""
    program = host.directory / name
    environment = {**os.environ, "HOME": str(host.directory)}  # Open MPI 5 needs one
    line = [compiler, "-g", source, "-o", program, "-libverbs"]
    subprocess.run(line, check=True, env=environment)
    program.chmod(0o755)
    return program


@functools.cache
def ucx_perftest():
    """Its command. One that was built with MPI expects mpirun, unless its input is a terminal."""
    usage = subprocess.run(["ucx_perftest", "-h"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                           text=True, env={"HOME": "/", **os.environ}).stdout
    return ("ucx_perftest", "-P", "0") if "MPI mode" in usage else ("ucx_perftest",)

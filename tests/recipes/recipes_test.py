"""The recipes of docs/ci.md, as they stand there."""

import re

from tests.recipes.project import passes_until_the_bug_is_planted, recipe, write

CMAKE_PROJECT = """cmake_minimum_required(VERSION 3.18)
project(user NONE)
add_executable(my_test IMPORTED)
set_target_properties(my_test PROPERTIES IMPORTED_LOCATION ${CMAKE_SOURCE_DIR}/my_test)
"""


def test_ctest_by_the_steps_of_the_workflow(host):
    write(host, {"CMakeLists.txt": CMAKE_PROJECT + recipe("cmake")})
    install, *steps = re.findall(r"- run: (.*)", recipe("yaml"))
    assert "apt-get install" in install and len(steps) == 3
    passes_until_the_bug_is_planted(host, ["sh", "-ec", "\n".join(steps)])


def test_pytest(host):
    write(host, {"conftest.py": recipe("python"),
                 "test_user.py": "def test_it(rdma):\n    rdma('./my_test')\n"})
    passes_until_the_bug_is_planted(host, ["/usr/bin/python3", "-m", "pytest", "test_user.py"])

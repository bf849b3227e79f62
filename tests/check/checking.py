"""What the checker's tests share."""

import json
import pathlib
from typing import Any

import pytest

WARNINGS = {"recv-buffer-modified", "destroy-with-pending-sends", "send-queue-overflow",
            "not-portable", "leak"}

# The aimed rules make sure that even the shortest case loses something.
LOSS = ["--loss", "5%", "--seed", 1, "--fault", "drop 1st send", "--fault", "drop 1st write",
        "--fault", "drop 1st ack"]
with_and_without_loss = pytest.mark.parametrize("faults", [[], LOSS], ids=["clean", "lossy"])


def check(host: Any, argv: list[Any], options: Any = (), status: int = 0) -> tuple[Any, list[Any]]:
    """Runs ARGV under --check, and returns the run and its findings."""
    report = host.directory / "report.jsonl"
    report.unlink(missing_ok=True)
    run = host.run(argv, ["--check", "--check-report", report, *options], status)
    return run, [json.loads(line) for line in report.read_text().splitlines()]


def source_of(frame: dict[str, str]) -> str:
    file, line = frame["location"].split(":")
    return pathlib.Path(file).read_text().splitlines()[int(line) - 1]

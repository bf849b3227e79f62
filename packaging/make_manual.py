"""Usage: make_manual.py SOFTRVT TEMPLATE. Fills in the manual page from --help."""

import re
import subprocess
import sys

# An entry of a list in --help: its name, then its text at column 30 of that line or the next.
ENTRY = re.compile(r"^  (\S.*?)(?: {2,}|\n {4,}|(?<=^.{29}) (?!.*\n {4,}))(\S.*)$", re.MULTILINE)


def escape(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def ask(*argv: str) -> str:
    return subprocess.check_output(argv, text=True)


def entries(help_text: str, heading: str) -> list[tuple[str, str]]:
    return ENTRY.findall(help_text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0])


def describe_commands(softrvt: str) -> str:
    lines = []
    described: dict[tuple[str, str], str] = {}
    for command, summary in entries(ask(softrvt, "--help"), "Subcommands"):
        lines += [f".SS softrvt {command}", escape(summary + ".")]
        help_text = ask(softrvt, command, "--help")
        shared: dict[str, list[str]] = {}
        for name, text in entries(help_text, "Positionals") + entries(help_text, "Options"):
            first = described.setdefault((name, text), command)
            if name == "-h,--help":
                continue
            if first == command:
                lines += [".TP", "\\fB" + escape(name.replace(",", ", ")) + "\\fR", escape(text)]
            else:
                shared.setdefault(first, []).append(name.split()[0].split(",")[-1])
        for first, names in shared.items():
            lines += [".PP", f"As for \\fB{first}\\fR:", escape(", ".join(names) + ".")]
    return "\n".join(lines)


def main(softrvt: str, template: str) -> None:
    with open(template, encoding="utf-8") as file:
        page = file.read().replace("@VERSION@", ask(softrvt, "--version").strip())
    sys.stdout.write(page.replace("@COMMANDS@", describe_commands(softrvt)))


if __name__ == "__main__":
    main(*sys.argv[1:])

#!/usr/bin/python3
"""Writes a man page from a program's help and pages of docs/, so that neither is repeated."""

import argparse
import re
import subprocess
from pathlib import Path

PAGES = {"weir": "8", "weirctl": "8", "weir.yaml": "5"}


def output(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True,
                          encoding="utf-8").stdout


def commands(program: str) -> str:
    overview = output(program, "--help")
    text = f"# SYNOPSIS\n\n```\n{overview}```\n\n# COMMANDS\n\n"
    for name in re.findall(r"^  ([a-z][a-z-]*(?: [a-z][a-z-]*)?) ", overview, re.MULTILINE):
        text += f"## {name}\n\n```\n{output(program, *name.split(), '--help')}```\n\n"
    return text


def as_list(table: re.Match[str]) -> str:
    """A terminal is too narrow for tables of sentences, so each row becomes an entry."""
    titles, _, *rows = ([cell.strip().replace("\\|", "|")
                         for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                        for line in table[0].splitlines())
    text = ""
    for term, *cells in rows:
        parts = [f"{title}: {cell}" if len(cells) > 1 else cell
                 for title, cell in zip(titles[1:], cells) if cell]
        text += f"{term}\n: " + "  \n".join(parts) + "\n\n"
    return text


def description(pages: list[Path]) -> str:
    """The first title gives way to DESCRIPTION, and links to their words."""
    first, *others = (page.read_text(encoding="utf-8") for page in pages)
    text = "\n#".join(["# DESCRIPTION\n" + first.partition("\n")[2], *others])
    text = re.sub(r"^## (.*)", lambda match: "# " + match[1].upper(), text, flags=re.MULTILINE)
    text = re.sub(r"(^\|.*\|\n){3,}", as_list, text, flags=re.MULTILINE)
    text = re.sub(r"^###", "##", text, flags=re.MULTILINE)
    return re.sub(r"\[([^]\n]+)\]\([^)\s]+\)", r"\1", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lowdown", required=True)
    parser.add_argument("--version", required=True)
    parser.add_argument("--summary", required=True)
    parser.add_argument("--program", type=Path)
    parser.add_argument("page", type=Path, help="NAME.SECTION, to be written")
    parser.add_argument("documents", type=Path, nargs="+")
    options = parser.parse_args()
    name = options.page.stem
    others = ", ".join(f"**{other}**({PAGES[other]})" for other in PAGES if other != name)
    text = (f"# NAME\n\n{name} - {options.summary}\n\n"
            + (commands(str(options.program.resolve())) if options.program else "")
            + f"{description(options.documents)}\n# SEE ALSO\n\n{others}\n")
    page = output(options.lowdown, "-s", "-Tman", "--out-no-smarty", "--parse-no-autolink",
                  "--parse-no-super", "--parse-no-metadata", f"-Mtitle={name.upper()}",
                  f"-Msection={PAGES[name]}", f"-Msource=weir {options.version}", stdin=text)
    options.page.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

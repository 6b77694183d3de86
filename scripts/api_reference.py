"""Writes docs/reference/api from the public headers. With --check, it fails if that is out of date.

A page shows each header's declarations with their comments, and without bodies or private parts. It
relies on the layout that clang-format gives.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference/api"
LAYERS = {
    "framework": "Tensors and ops",
    "autograd": "Gradients, transforms and compile",
    "nn": "Networks",
    "optim": "Optimizers and solvers",
    "data": "Data",
    "onnx": "ONNX",
    "mpi": "Several machines",
}
SCOPE = re.compile(r"\s*(template <.*>\s+(requires .*\s+)?)?(class|struct|enum|namespace) ")
NOISE = re.compile(r"#|REEL_API_|\s*friend |\s*// |namespace [\w:]+ \{$|\}  // namespace")
FORWARD = re.compile(r"^(template <.*>\n)?(class|struct) \w+;\n(\}\n)?", re.M)


def public_lines(lines: list[str]) -> Iterator[str]:
    """Leaves out `detail` namespaces, private sections, and what is only for the compiler."""
    ends: tuple[str, ...] = ()
    for line in lines:
        if ends:
            if not line.startswith(ends):
                continue
            ends = ()
            if line.startswith("}") and not line.startswith("};"):
                continue
        if re.match(r"namespace (reel::)?detail\b|namespace pybind11", line):
            ends = ("}  // namespace", "}\n")
        elif line.strip() == "private:":
            indent = line[: line.index("p")]
            ends = (f"{indent[1:]}}};", f"{indent}public:", f"{indent}protected:")
        elif not NOISE.match(line):
            yield re.sub(r"\[\[nodiscard\]\] |\bREEL_API ", "", line)


def body_start(text: str) -> int | None:
    """Where a function's body or its initializers begin, if the text has come that far."""
    depth, has_parameters = 0, False
    for at, letter in enumerate(text):
        depth += (letter == "(") - (letter == ")")
        has_parameters = has_parameters or (letter == ")" and depth == 0)
        if depth == 0 and text.startswith(" = [", at):
            return at
        if depth == 0 and not has_parameters and text.startswith(" = ", at):
            if not text.startswith("template") or text.count("<", 0, at) == text.count(">", 0, at):
                return None
        if depth == 0 and has_parameters and text.startswith((" {", " : "), at):
            return at
    return None


def declarations(lines: Iterator[str]) -> Iterator[str]:
    text = ""
    for line in lines:
        if not text and (not line.strip() or line.lstrip().startswith("///")):
            yield line.rstrip("\n")
            continue
        text += line
        code = re.sub(r"\s*//.*", "", text).rstrip()
        start = None if SCOPE.match(code) else body_start(code.lstrip())
        if start is not None:
            if code.count("{") != code.count("}") or not code.endswith(("}", "};")):
                continue
            yield code[: len(code) - len(code.lstrip()) + start].rstrip() + ";"
        elif code.endswith((";", "{", ":", ",")) and code.count("(") == code.count(")"):
            yield text.rstrip("\n")
        else:
            continue
        text = ""


def section(header: Path, name: str) -> str:
    lines = header.read_text().splitlines(keepends=True)
    opening = lines[: lines.index("#pragma once\n")]
    about = "".join(line.removeprefix("//").removeprefix(" ") for line in opening)
    shown = re.sub(
        FORWARD, lambda found: "}  // namespace\n" * bool(found[3]), "".join(lines)
    ).splitlines(True)
    code = re.sub(r"\n{3,}", "\n\n", "\n".join(declarations(public_lines(shown)))).strip("\n")
    code = re.sub(r"\n\n(\s*\};)", r"\n\1", code)
    spaces = re.findall(r"^namespace (?!.*detail)(reel[\w:]*) \{$", "".join(lines), re.M)
    listing = f"\nIn `{spaces[-1]}`:\n\n```cpp\n{code}\n```\n" if code and spaces else ""
    return f"\n## `<{name}>`\n\n{about}{listing}"


def pages() -> dict[str, str]:
    written = {}
    index = "# API reference\n\n`scripts/api_reference.py` makes these pages from the headers.\n\n"
    index += "| Page | Headers in `reel/` |\n| --- | --- |\n"
    for layer, title in LAYERS.items():
        include = ROOT / layer / "include"
        names = sorted(each.relative_to(include).as_posix() for each in include.rglob("*.h"))
        names = [name for name in names if not re.search("/(detail|internal)/", name)]
        written[f"{layer}.md"] = f"# {title}\n" + "".join(section(include / n, n) for n in names)
        listed = " ".join(f"`{name.removeprefix('reel/')}`" for name in names)
        index += f"| [{title}]({layer}.md) | {listed} |\n"
    return written | {"README.md": index}


def main() -> None:
    for name, text in pages().items():
        path = FOLDER / name
        if "--check" not in sys.argv:
            FOLDER.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date; run scripts/lint --fix")


if __name__ == "__main__":
    main()

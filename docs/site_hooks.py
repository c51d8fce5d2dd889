"""MkDocs' hooks, which bring the files beside `docs/` into the site and order its pages."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_config(config: Any) -> None:
    manual = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    linked = dict.fromkeys(re.findall(r"\]\((?:docs/)?([\w/]+\.md)\)", manual))
    tutorials = [each for each in linked if each.startswith("tutorials/")]
    pages = [each for each in linked if each not in tutorials]
    config.nav = [{"Overview": "index.md"}, {"Tutorials": tutorials}, {"Manual": pages}]


def on_files(files: Files, config: Any) -> None:
    examples = (each for each in ROOT.glob("examples/**/*.*") if each.suffix in (".py", ".cs"))
    others = ["LICENSE", *(each.relative_to(ROOT).as_posix() for each in examples)]
    for source, name in (PAGES | dict(zip(others, others, strict=True))).items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """In the site, `docs/` and the folder above it are one."""
    name = page.file.src_uri
    if name in PAGES.values():
        return markdown.replace("](docs/", "](")
    up = "../" * name.count("/")
    return markdown.replace(f"]({up}../README.md", f"]({up}index.md").replace(
        f"]({up}../", f"]({up}"
    )

"""An MkDocs hook that keeps links to the repository's other files working in the manual.

A page links to `../examples/train.py`, which is right on GitHub. Each such file becomes a page
under `source/`. A link to a missing file stays as it is, for MkDocs to report.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[#)])")
LANGUAGES = {".py": "python", ".cpp": "cpp", ".h": "cpp", ".cu": "cuda", ".txt": "cmake"}


def page_of(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return path
    page = DOCS / "source" / path.relative_to(ROOT)
    return page if page.suffix == ".md" else page.with_name(page.name + ".md")


def listing(path: Path) -> str:
    files = [path] if path.is_file() else [file for file in path.iterdir() if file.is_file()]
    return "".join(
        f"# {file.relative_to(ROOT)}\n\n"
        f"````{LANGUAGES.get(file.suffix, '')}\n{file.read_text()}````\n\n"
        for file in sorted(files)
    )


def relinked(path: Path, text: str, linked: list[Path]) -> str:
    """Points the links of the file at `path` to pages, and adds what they name to `linked`."""

    def point(link: re.Match[str]) -> str:
        target = (path.parent / link[0]).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            return link[0]
        if not target.is_relative_to(DOCS) and target not in linked:
            linked.append(target)
        return os.path.relpath(page_of(target), page_of(path).parent)

    return LINK.sub(point, text)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked: list[Path] = []
    for file in files.documentation_pages():
        file.content_string = relinked(DOCS / file.src_uri, file.content_string, linked)
    for path in linked:  # It grows as these are read.
        text = relinked(path, path.read_text(), linked) if path.suffix == ".md" else listing(path)
        files.append(File.generated(config, str(page_of(path).relative_to(DOCS)), content=text))
    return files

"""A hook for mkdocs. Pages link to files of the checkout, so the site gets a copy of each."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_LINK = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = files.documentation_pages()
    for name in {name for page in pages for name in _LINK.findall(page.content_string)}:
        content = (Path(config.docs_dir).parent / name).read_bytes()
        files.append(File.generated(config, f"source/{name}.txt", content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return _LINK.sub(r"](source/\1.txt)", markdown)

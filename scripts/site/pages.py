"""MkDocs hooks. They add what docs/ lacks: the README, the changelog, the API reference, and a page
for each other file of the repository that the manual links to."""

import json
import posixpath
import re
import runpy
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
REFERENCE = runpy.run_path(str(Path(__file__).with_name("reference.py")))["pages"]()
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:|#)([^)#\s]+)")
LANGUAGES = {".py": "python", ".yaml": "yaml", ".json": "json"}


def on_config(config):
    """The README's section "Manual" has a line in bold for each group, and then links to its pages."""
    manual = (ROOT / "README.md").read_text("utf-8").partition("\n## Manual\n")[2]
    _, *parts = re.split(r"^\*\*(.+)\*\*$", manual, flags=re.M)
    groups = [
        {title: re.findall(r"\]\(docs/([\w-]+\.md)\)", links)}
        for title, links in zip(parts[::2], parts[1::2], strict=True)
    ]
    reference = {"API reference": [_reference_path(title) for title in REFERENCE]}
    config.nav = [{"Home": "index.md"}, *groups, reference, "changelog.md"]


def on_files(files, config):
    def add(path, text, **options):
        files.append(File.generated(config, path, content=text, **options))

    add("style.css", Path(__file__).with_name("style.css").read_text("utf-8"))
    for title, text in REFERENCE.items():
        add(_reference_path(title), text)
    pending = [*TOP_PAGES, *(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
    for source in pending:  # It grows by the files that these link to.
        linked = []
        text = _relinked(source, linked)
        pending += [each for each in dict.fromkeys(linked) if each not in pending]
        if source.startswith("docs/"):
            files.get_file_from_path(_site_path(source)).content_string = text
        elif source in TOP_PAGES:
            add(_site_path(source), text)
        else:
            hidden = "---\nsearch: {exclude: true}\n---\n"
            add(_site_path(source), hidden + text, inclusion=InclusionLevel.NOT_IN_NAV)


def _reference_path(title):
    return f"reference/{title.lower().replace(' ', '-')}.md"


def _site_path(source):
    if source.startswith("docs/"):
        return source.removeprefix("docs/")
    return TOP_PAGES.get(source, f"source/{source}.md")


def _relinked(source, linked):
    """A file's page, with links that work on the site. Their targets outside docs/ go to `linked`."""

    def relink(match):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match[0]))
        if not target.startswith("docs/") and (ROOT / target).exists():
            linked.append(target)
        return posixpath.relpath(_site_path(target), posixpath.dirname(_site_path(source)) or ".")

    path = ROOT / source
    if path.suffix != ".md":
        return f"# `{source}`\n\n{_show(path, lambda text: LINK.sub(relink, text))}"
    # The word after "python" tells the tests which packages a block needs.
    return re.sub(
        r"^```python \w+$", "```python", LINK.sub(relink, path.read_text("utf-8")), flags=re.M
    )


def _show(path, relink):
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith("__"))
        return "This folder of the repository holds:\n\n" + "".join(f"- `{n}`\n" for n in names)
    if path.suffix != ".ipynb":
        return _fenced(path.read_text("utf-8"), LANGUAGES.get(path.suffix, "text"))
    cells = json.loads(path.read_text("utf-8"))["cells"]
    texts = (("".join(cell["source"]), cell["cell_type"] == "code") for cell in cells)
    return "\n\n".join(_fenced(text, "python") if code else relink(text) for text, code in texts)


def _fenced(text, language):
    return f"````{language}\n{text.rstrip()}\n````"

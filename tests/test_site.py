"""The manual builds as a site, and its reference describes every public name."""

import html
import json
import re
import runpy
import subprocess
import sys

import pytest

from tests.manual import PAGES, ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).replace("¶", "").split())


def sections(markup, tag):
    """The markup before the first heading of this level, and then that under each, by its title."""
    before, *parts = re.split(rf"<{tag}\b[^>]*>(.*?)</{tag}>", markup, flags=re.S)
    return before, dict(zip(map(plain, parts[::2]), parts[1::2], strict=True))


def first_paragraph(markup):
    return plain(found[1]) if (found := re.search(r"<p>(.*?)</p>", markup, re.S)) else ""


def descriptions(site):
    """What the reference says of each name, member, argument, learner's option and flag."""
    found = {}
    for page in (site / "reference").glob("*.html"):
        article = re.search(r"<article.*</article>", page.read_text("utf-8"), re.S)[0]
        for name, markup in sections(article, "h2")[1].items():
            own, members = sections(markup, "h3")
            found[name] = first_paragraph(own)
            for item in map(plain, re.findall(r"<li\b.*?</li>", own, re.S)):
                names, text = re.split(r" [–:](?: |$)", item + " :", maxsplit=1)
                for each in re.findall(r"[\w-]+", names.partition("(")[0]):
                    found[f"{name}.{each}"] = text.removesuffix(":")
            for row in re.findall(r"<tr>\s*(<td.*?)</tr>", members.pop("Options", ""), re.S):
                option, default, meaning = map(plain, re.findall(r"<td.*?</td>", row, re.S))
                found[f"{name}.{option}"] = default and meaning
            found |= {f"{name}.{member}": first_paragraph(text) for member, text in members.items()}
    return found


def public_names():
    """The lines of public_interface.txt, each as a key of `descriptions`."""
    script = runpy.run_path(str(ROOT / "scripts" / "public_interface.py"))
    for line in [*script["python_lines"](), *script["sb3_lines"]()]:
        name = re.match(r"[\w.]+", re.sub(r"^<(\w+)>", r"\1", line))[0]
        if not name.endswith("__"):
            yield name
    for line in script["option_lines"]():
        yield ".".join(line.split()[:3:2])
    for line in script["command_lines"](script["typer"].main.get_command(script["cli"].app)):
        command, argument = re.match(r"(metabench(?: [a-z]+)*) ?([\w-]*)", line).groups()
        yield f"{command}.{argument}".rstrip(".")


def test_the_reference_describes_every_public_name(site):
    described, names = descriptions(site), list(public_names())
    assert {"mb.Sampler.collect", "metabench.learners.PPO.clip", "metabench train.--out"} < {*names}
    assert [name for name in names if len(described.get(name, "").split()) < 2] == []


def test_each_description_stands_alone(site):
    leaning = re.compile(r"(Likewise|As given\.|The same\b(?! state)|That of|Those of)", re.I)
    assert [name for name, text in descriptions(site).items() if leaning.match(text)] == []


def test_search_covers_the_pages_and_the_reference(site):
    index = json.loads((site / "search" / "search_index.json").read_text("utf-8"))
    places = {entry["location"] for entry in index["docs"]}
    assert {page.with_suffix(".html").name for page in PAGES[1:]} <= places
    assert "reference/sampling.html#metabench.samplers.sampler.Sampler.collect" in places

"""The YAML reader: what it accepts, what it refuses, and that it runs nothing."""

import json

import pytest
import yaml
from hypothesis import given, strategies as st

import metabench as mb
from metabench._util import yaml_files

CLEAN = "# Größe\nmass:\n  range: [0.001, 10]\n  on: true\n"
MEANING = {"mass": {"range": [0.001, 10], "on": True}}


@pytest.fixture
def read(tmp_path):
    def content_of(content):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return yaml_files.read(path, "test file").plain()

    return content_of


MESSY = {
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "exponents": CLEAN.replace("0.001, 10", "1e-3, 1E1"),
    "quoted": CLEAN.replace("0.001, 10", "'1e-3', \" 10\"").replace("true", '"True"'),
    "document markers": f"---\n{CLEAN}...\n---\n",
    "json with tabs": json.dumps(MEANING, indent="\t"),
    "an anchor defined again": "mass: {<<: &a {on: no}, range: [0.001, 10], on: &a yes}",
    "merged": "mass:\n  <<: [{on: yes}, {on: no, range: 1}]\n  range: [.001, 10]",
}


@pytest.mark.parametrize("kind", MESSY)
def test_a_messy_file_reads_like_the_clean_one(read, kind):
    assert read(MESSY[kind]) == read(CLEAN) == MEANING


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("30e6", 30e6),
        ("-.5", -0.5),
        ("+2", 2),
        ("200_000", 200_000),
        ("010", 10),
        ("'007'", "007"),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("0,5", "0,5"),
        ("~", None),
        ("'null'", "null"),
    ],
)
def test_scalars_mean_what_their_writer_meant(read, text, value):
    found = read(f"x: {text}")["x"]
    assert (found, type(found)) == (value, type(value))


def bomb(leaf, levels):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels + 1)]
    return "\n".join([f"a0: &a0 {leaf}", *lines])


REFUSED = {
    "is empty": "# nothing\n",
    "limit of 1 MB": "#" * 1_000_001,
    "line 1: the nesting is deeper than the limit of 50": "[" * 51 + "]" * 51,
    "nesting": "[" * 500_000,
    "line 1: the nesting is": f"a: &a {'[' * 30}{']' * 30}\nb: {'[' * 30}*a{']' * 30}",
    "limit of 100,000 nodes": bomb("x", 30),
    "aliases expand": bomb("x" * 100_000, 3),
    "deeper than the limit": "a: &a\n - *a",
    "line 2: .*undefined alias": "a: 1\nb: *a",
    "line 3: .*unreadable.*Save the file as UTF-8": "# Żółć\na: 1\nname: łatwy".encode("cp1250"),
    "line 1: 'gr.*e' .*Save the file as UTF-8": "größe: 1".encode("cp1252"),
    "line 3: the key 'a' is repeated: it is also at .*line 1": "a: 1\nb: 2\n'a': 3",
    "line 2: .*spaces, not tabs": "a:\n\tb: 1",
    "line 1: .* in '```yaml'": "```yaml\na: 1\n```",
    "line 3: a second document": "a: 1\n---\nb: 2",
    "a key must be a name": "[a]: 1",
    "control characters": b"PK\x03\x04\x14\x00\x00\x00",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(read, cause):
    with pytest.raises(mb.ConfigError, match=f"file.yaml.*{cause}"):
        read(REFUSED[cause])


def test_files_just_inside_the_limits_are_read(read):
    assert str(read("[" * 50 + "]" * 50)) == "[" * 50 + "]" * 50
    assert read("a: 1\n".ljust(1_000_000, "#")) == {"a": 1}
    assert read(bomb("x", 4))["a4"][9][9][9] == ["x"] * 10


def test_a_python_tag_runs_nothing(read, tmp_path):
    with pytest.raises(mb.FormatError, match=r"line 1: the tag !!python/object/apply:os\.mkdir"):
        read(f"a: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(mb.FormatError, match="cannot read the test file"):
            yaml_files.read(path, "test file")


WORDS = st.text(max_size=8) | st.sampled_from(["1e3", "no", "null", "-.5", "007", ".nan", "\xa0"])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(DATA)
def test_what_is_dumped_reads_back_the_same_here_and_in_pyyaml(data):
    text = yaml_files.dump({"x": data})
    assert (
        yaml_files.parse(text, "text").plain(unquote=False) == yaml.safe_load(text) == {"x": data}
    )

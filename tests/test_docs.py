"""The manual's examples run with small budgets, its links resolve, and its reference is current."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import outrider
from outrider.cli.main import main
from outrider.cli.parser import parse_command_line

ROOT = Path(__file__).parents[1]
PAGE_PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
PAGES = {path.name: path for path in PAGE_PATHS}
# These commands need a cluster, another package or hours, so they are only parsed.
PARSE_ONLY_PATTERN = re.compile(r"--ray|--actors|my_envs|reproduce|export|Lunar|MultiRoom")


def read_code_blocks(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


@pytest.fixture
def small_budgets(monkeypatch):
    def reduce_steps(function, **overrides):
        def call(*arguments, steps=50_000, **settings):
            return function(*arguments, steps=max(1, int(steps) // 200), **settings | overrides)

        return call

    def compare(envs, agents, compare=outrider.compare, **settings):
        settings |= {"steps": 250, "seeds": 1, "episodes": 2}
        return compare(envs[-1], agents[-1], **settings)

    monkeypatch.setitem(vars(outrider), "train", reduce_steps(outrider.train, eval_episodes=1))
    monkeypatch.setitem(vars(outrider), "resume", reduce_steps(outrider.resume))
    monkeypatch.setitem(vars(outrider), "compare", compare)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.filterwarnings("ignore:The run ends before learning_starts")
@pytest.mark.parametrize("page", sorted(filter(read_code_blocks, PAGES)))
def test_code_blocks_run_without_error(page, small_budgets, monkeypatch, tmp_path):
    namespace = {}
    for language, code in read_code_blocks(page):
        # Shell and Python examples may name the same output directory.
        working_directory = tmp_path / ("sh" if language == "sh" else "python")
        working_directory.mkdir(exist_ok=True)
        monkeypatch.chdir(working_directory)
        if config_name := re.match(r"# (\w+\.toml)\nenv =", code):
            (tmp_path / "sh").mkdir(exist_ok=True)
            (tmp_path / "sh" / config_name[1]).write_text(code)
        elif language == "toml":
            Path("mine.toml").write_text(code)
            assert outrider.make_env("mine.toml").reset()
        elif language == "python":
            exec(code, namespace)
        else:
            for line in re.findall(r"^outrider (.*)", code, re.M):
                arguments = shlex.split(line, comments=True)
                if PARSE_ONLY_PATTERN.search(line):
                    assert parse_command_line(arguments), line
                else:
                    assert main(arguments) == 0, line


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_reference_lists_every_public_name():
    text = PAGES["reference.md"].read_text()
    assert [name for name in outrider.__all__ if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("name", ["settings", "results"])
def test_generated_page_is_current(name):
    generate_page = runpy.run_path(str(ROOT / f"docs/generate_{name}.py"))["generate_page"]
    assert PAGES[f"{name}.md"].read_text() == generate_page(), "Run `make docs`."

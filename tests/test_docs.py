"""The manual's snippets run, its links lead somewhere, and its reference is that of the code."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import partial

import pytest
import typer

import taichi_sim as ts
from builders import ROOT, block, floor
from learning_builders import optional
from taichi_sim.cli.main import app
from taichi_sim.scene.document import parse_value

DOCS = ROOT / "docs"
PAGES = {
    page.relative_to(ROOT).as_posix(): page for page in (*ROOT.glob("*.md"), *DOCS.rglob("*.md"))
}
BRIEFLY = {"run": "--set=duration=0.05", "optimize": "--set=optimizer.iterations=1"}
"""Outside the tutorials. The bundled files' own tests run them whole."""


def snippets(name):
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.S)
    return [(language, text) for language, text in blocks if language != "mermaid"]


def marked(name):
    languages = {language for language, _ in snippets(name)}
    is_slow = "sh" in languages or name in ("docs/learning.md", "docs/python.md")
    return pytest.param(
        name, marks=[pytest.mark.longer, pytest.mark.runtime("cpu", "f32")] * is_slow
    )


def load(text, folder):
    """A block that starts with a file's name is saved under that."""
    name = re.match(r"# (\S+\.(?:yaml|csv))\n", text)
    file = folder / (name[1] if name else "snippet.yaml")
    file.write_text(text[name.end() if name else 0 :], encoding="utf-8")
    if file.suffix == ".yaml":
        keys = parse_value(text, "snippet")
        is_part = not {"scene", "bodies"} & keys.keys()
        assert (ts.load_job if "scene" in keys else ts.load_scene)(
            block(colliders={"floor": floor()}) | keys if is_part else file
        )


def run_commands(text, briefly):
    """`view` and `serve` need a user, so are only parsed. `.ci/run` does the set-up commands."""
    commands = typer.main.get_command(app).commands
    for line in (line for line in text.splitlines() if line.startswith("taichi-sim ")):
        _, name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        if name in ("view", "serve"):
            commands[name].make_context(name, arguments)
            continue
        arguments += [BRIEFLY[name]] if briefly and name in BRIEFLY else []
        arguments += ["--set=duration=0.9"] * ("scenes/drape.yaml" in arguments)
        assert not app([name, *arguments], standalone_mode=False), line


@pytest.mark.parametrize("name", [marked(name) for name in sorted(PAGES) if snippets(name)])
def test_the_snippets_of_a_page_run(name, tmp_path, monkeypatch, register):
    for folder in ("scenes", "optimize", "assets"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    if name == "docs/learning.md":
        optional("torch", "torch")
    if name == "docs/sweeps.md":  # with no SLURM to submit to
        jobqueue = optional("dask_jobqueue", "dev")
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        monkeypatch.setattr(jobqueue.SLURMCluster, "scale", lambda self, jobs: self.job_script())
        monkeypatch.setattr(
            jobqueue, "SLURMCluster", partial(jobqueue.SLURMCluster, scheduler_options=local)
        )
    scope = {}
    for number, (language, text) in enumerate(snippets(name)):
        if language == "sh":
            run_commands(text, briefly="tutorials" not in name)
        elif language == "python":
            (file := tmp_path / f"snippet_{number}.py").write_text(text, encoding="utf-8")
            exec(compile(text, file, "exec"), scope)
        else:
            load(text, tmp_path)
    if "cluster" in scope:
        scope["cluster"].close()


@pytest.mark.parametrize("name", sorted(PAGES))
def test_every_link_leads_somewhere(name):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text("utf-8")
    ):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles
            ]


def test_the_manual_builds_as_a_searchable_site(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "contact_begin" in (tmp_path / "search/search_index.json").read_text(encoding="utf-8")


def test_the_reference_is_current():
    made = runpy.run_path(str(DOCS / "make_reference.py"))["reference"]()
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == made, "run `make docs`"


def test_every_public_name_is_documented():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    assert [name for name in ts.__all__ if getattr(ts, name) and f"ts.{name}" not in page] == []

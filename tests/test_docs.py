"""The manual's examples run, and its reference is that of the code."""

import re
import runpy
import shutil

import taichi_sim as ts
from builders import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def test_the_reference_is_current():
    made = runpy.run_path(str(DOCS / "make_reference.py"))["reference"]()
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == made, "run `make docs`"


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (tmp_path / "examples.py").write_text("\n".join(blocks("python.md", "python")))
    assert runpy.run_path(str(tmp_path / "examples.py"))["sag"][None] > 0


def test_the_users_material_runs(tmp_path, monkeypatch, register):
    monkeypatch.chdir(ROOT)
    (tmp_path / "example.py").write_text(blocks("materials.md", "python")[0])
    assert runpy.run_path(str(tmp_path / "example.py"))["run"].marker("tip")[-1, 1] < 0.009


def test_the_yaml_examples_load(tmp_path):
    shutil.copytree(ROOT / "scenes", tmp_path / "scenes")
    for page in ("scenes.md", "cloth.md", "materials.md", "rigid.md", "robots.md", "contact.md"):
        (tmp_path / f"{page}.yaml").write_text(blocks(page, "yaml")[0])
    assert list(ts.load_scene(tmp_path / "scenes.md.yaml").bodies) == ["jelly"]
    assert list(ts.load_scene(tmp_path / "cloth.md.yaml").bodies) == ["sheet", "cord"]
    assert list(ts.load_scene(tmp_path / "materials.md.yaml").bodies) == ["heap"]
    assert list(ts.load_scene(tmp_path / "rigid.md.yaml").bodies) == ["brick"]
    assert ts.load_scene(tmp_path / "robots.md.yaml").bodies["finger"].chambers
    assert ts.load_scene(tmp_path / "contact.md.yaml").attachments
    for text in blocks("jobs.md", "yaml") + blocks("design.md", "yaml"):
        (tmp_path / "job.yaml").write_text(text)
        assert "stiffness" in ts.load_job(tmp_path / "job.yaml").parameters


def test_every_public_name_is_documented():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    assert [name for name in ts.__all__ if getattr(ts, name) and f"ts.{name}" not in page] == []

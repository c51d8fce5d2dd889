"""Rules of the package's layout that no linter holds."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

import grimp

from builders import ROOT
from taichi_sim.bodies.registry import BODY_KINDS

PACKAGE = ROOT / "taichi_sim"
SOURCES = sorted(PACKAGE.rglob("*.py"))


def test_no_two_classes_have_one_name():
    files = defaultdict(list)
    for file in SOURCES:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(file.name)
    # `ts.Simulator` and `ts.torch.Simulator` are both public, and alike on purpose.
    assert {name for name, found in files.items() if len(found) > 1} == {"Simulator"}


def test_every_source_file_that_a_text_names_exists():
    folders = [ROOT / each for each in ("taichi_sim", "tests", "benchmarks", "docs", "examples")]
    known = [
        f"/{file.relative_to(ROOT).as_posix()}" for each in folders for file in each.rglob("*")
    ]
    missing = [
        (file.name, name)
        for file in (*SOURCES, *ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for name in re.findall(r"`([\w/]+\.py)`", file.read_text(encoding="utf-8"))
        if not any(each.endswith(f"/{name}") for each in known)
    ]
    assert not missing


def test_no_modules_import_each_other_in_a_circle():
    """Imports for annotations, and those inside functions, count too."""
    graph = grimp.build_graph("taichi_sim", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_no_code_outside_a_kinds_folder_names_it():
    # These two read what older releases stored.
    allowed = {"scene/migrations.py", "runs/manifest.py"}
    allowed |= {"scene/job.py", "model/fields.py"}  # A design field has a key `solid`.
    allowed |= {
        "api/robots.py",
        "runs/run.py",
        "model/objectives/joints.py",
    }  # These are about joints.
    naming = {
        name
        for file in SOURCES
        if not re.match(r"bodies/\w+/", name := file.relative_to(PACKAGE).as_posix())
        and re.search(f"[\"']({'|'.join(BODY_KINDS)})[\"']", file.read_text(encoding="utf-8"))
    }
    assert naming == allowed

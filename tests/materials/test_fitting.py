"""`taichi-sim material`, on simulated curves."""

import json

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from taichi_sim.cli.main import app

STRETCHES = np.linspace(1, 4, 31)
EXCESS = STRETCHES**2 + 2 / STRETCHES - 3
YEOH = 2 * (STRETCHES - STRETCHES**-2) * (3e4 + 2 * 900 * EXCESS + 3 * 5 * EXCESS**2)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, header, *columns, mark=",", before="", after=""):
    rows = (mark.join(f"{each:.9g}" for each in row) for row in zip(*columns, strict=True))
    text = "\n".join(rows).replace(".", "," if mark == ";" else ".")
    with open(name, "w", encoding="utf-8") as stream:  # noqa: PTH123
        stream.write(f"{before}{header}\n{text}\n{after}")
    return name


def fitted(*arguments):
    done = CliRunner().invoke(app, ["material", *arguments, "--json"])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_every_way_to_save_a_curve_gives_the_same_constants():
    strain, titles = STRETCHES - 1, "Strain rate;0,1\nOperator;A\n\n"
    for arguments in (
        [table("a.csv", "strain,stress", strain, YEOH)],
        [table("f.csv", "Strain,Stress\n%,kPa", 100 * strain, YEOH / 1e3)],
        [table("g.txt", "Strain Stress\n% kPa", 100 * strain, YEOH / 1e3, mark=" ")],
        [
            table(
                "b.csv",
                "Time (s);Tensile strain (%);Tensile stress (MPa)",
                strain,
                100 * strain,
                YEOH / 1e6,
                mark=";",
                before=titles,
            )
        ],
        [
            table(
                "c.txt",
                "True Strain\tTrue Stress [kPa]",
                np.log(STRETCHES),
                YEOH * STRETCHES / 1e3,
                mark="\t",
            )
        ],
        [
            table(
                "d.csv",
                "stretch,nominal_stress_kPa",
                STRETCHES,
                YEOH / 1e3,
                after="4.01,3\n4.1,0\n",
            )
        ],
        [
            table("e.csv", "Extension,Load\n(mm),(N)", 25 * strain, YEOH * 18e-6),
            "--area",
            "18e-6",
            "--length",
            "0.025",
        ],
    ):
        found = fitted(*arguments)
        assert [found["material"][name] for name in ("c1", "c2", "c3")] == pytest.approx(
            [3e4, 900, 5], rel=1e-4
        )
        assert found["relative_error"] < 1e-4
        assert not found["warnings"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_compression_test_may_be_saved_with_either_sign(sign):
    stretches = np.linspace(1, 0.6, 21)
    columns = sign * (stretches - 1), sign * 2 * 0.11 * (stretches - stretches**-2)
    found = fitted(table("a.csv", "Compressive strain,Compressive stress (MPa)", *columns))
    assert found["material"]["c1"] == pytest.approx(110e3, rel=1e-4)


@pytest.mark.parametrize("model", ["mooney_rivlin", "ogden"])
def test_three_kinds_of_test_find_the_second_invariant(model):
    def curve(name, second, third):
        stresses = 2 * (STRETCHES**2 - third**2) * (4e4 + 5e3 * second**2) / STRETCHES
        return table(name, "strain,stress", STRETCHES - 1, stresses)

    found = fitted(
        *(curve("u.csv", STRETCHES**-0.5, STRETCHES**-0.5), "--model", model),
        *("--biaxial", curve("b.csv", STRETCHES, STRETCHES**-2)),
        *("--planar", curve("p.csv", 1, 1 / STRETCHES)),
    )
    assert found["relative_error"] < 1e-3
    if model == "mooney_rivlin":
        assert [found["material"][name] for name in ("c10", "c01")] == pytest.approx([4e4, 5e3])


def test_it_prints_yaml_plots_and_spares_a_users_picture(tmp_path):
    gent = 1e5 * (STRETCHES - STRETCHES**-2) / (1 - EXCESS / 30)
    arguments = [
        "material",
        table("$a$.csv", "strain,stress", STRETCHES - 1, gent),
        "--model",
        "gent",
    ]
    for _ in range(2):
        material = yaml.safe_load(CliRunner().invoke(app, arguments).stdout)["material"]
    assert [material["shear_modulus"], material["jm"]] == pytest.approx([1e5, 30], rel=1e-3)
    (plot := tmp_path / "output/$a$_gent.png").write_text("mine")
    assert "exists" in CliRunner().invoke(app, arguments).stderr
    assert plot.read_text() == "mine"


def test_a_fit_that_softens_says_where_it_is_unstable():
    softening = 2 * (STRETCHES - STRETCHES**-2) * (3e4 - 3 * 2 * EXCESS**2)
    found = fitted(table("a.csv", "strain,stress", STRETCHES - 1, softening), "--up-to", "2")
    stretches = np.linspace(1, 10, 10_000)
    true = (stretches**2 - 1 / stretches) * (3e4 - 6 * (stretches**2 + 2 / stretches - 3) ** 2)
    assert found["stable_strains"]["uniaxial"][1] == pytest.approx(
        stretches[true.argmax()] - 1, rel=0.02
    )
    assert "unstable" in found["warnings"][0]


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("strain,stress", (100 * (STRETCHES - 1), YEOH), "may be in percent"),
        ("strain,stress", (STRETCHES - 1, YEOH / 1e6), "has no unit"),
        ("strain,stress", (STRETCHES - 1, YEOH / 1e3), "has no unit"),
        ("strain,stress", (STRETCHES - 1, YEOH + 2e4), "starts at a strain of 0 "),
        ("strain,stress", (STRETCHES - 0.8, YEOH), "starts at a strain of 0.2 "),
        ("strain,force (N)", (STRETCHES - 1, YEOH), "Give --area"),
        ("time,x", (STRETCHES, YEOH), "has no column of strain"),
        ("strain,stress", (1 - STRETCHES / 5, -YEOH), "stress rises with the strain"),
        (
            "strain,stress",
            np.hstack([[STRETCHES[:k] - 1, YEOH[:k]] for k in (20, 31)]),
            "loads and unloads",
        ),
    ],
)
def test_an_unclear_curve_is_refused(header, columns, message):
    done = CliRunner().invoke(app, ["material", table("a.csv", header, *columns)])
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr

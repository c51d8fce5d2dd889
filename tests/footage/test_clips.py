"""Reading videos and folders, and `taichi-sim segment`."""

import json
import runpy

import numpy as np
import pytest
from PIL import Image

import taichi_sim as ts
from builders import ROOT
from footage_builders import save_pictures
from taichi_sim.api.segmenting import segment
from taichi_sim.footage.clips import Clip, as_mask, read_frame
from taichi_sim.scene.tables.table import DataTable

MAKING = runpy.run_path(str(ROOT / "assets/make_footage.py"))


def sliding(count=12):
    """A speckled orange square goes 3 pixels right in each frame, past one that stays."""
    behind = MAKING["clutter"](160, 240)
    speckles = np.kron(np.random.default_rng(0).uniform(0.8, 1.1, (10, 10, 1)), np.ones((6, 6, 1)))
    pictures, masks = np.tile(behind, (count, 1, 1, 1)), np.zeros((count, 240, 160), bool)
    pictures[:, 170:200, 20:60] = [200, 100, 30]
    for index in range(count):
        own = index, slice(40, 100), slice(20 + 3 * index, 80 + 3 * index)
        pictures[own], masks[own] = speckles * [200, 100, 30], True
    return pictures, masks


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    file = tmp_path_factory.mktemp("phone") / "-take 1: a, b.mp4"
    MAKING["encode"](sliding()[0], 30, file)
    return file


def test_a_phones_video_is_upright_and_has_its_true_times(video):
    clip, pictures = Clip(video), sliding()[0]
    assert clip.times(None) == pytest.approx(MAKING["frame_times"](30, 0.41), abs=1e-4)
    assert clip.times(240) == pytest.approx(np.arange(12) / 240)
    for index, frame in zip([2, 11], clip.frames([2, 11]), strict=True):
        errors = np.abs(frame - 1.0 * pictures).mean(axis=(1, 2, 3))
        assert errors.argmin() == index
        assert errors[index] < 0.3 * np.abs(frame[::-1, ::-1] - 1.0 * pictures[index]).mean()


def test_a_broken_file_is_refused(video, tmp_path):
    for content in (b"", b"no video", video.read_bytes()[:3000]):
        (tmp_path / "bad.mp4").write_bytes(content)
        with pytest.raises(ts.InputError, match=r"bad\.mp4: cannot be decoded as a video"):
            len(Clip(tmp_path / "bad.mp4"))
    (tmp_path / "0.png").write_bytes(b"no picture")
    with pytest.raises(ts.InputError, match=r"0\.png: cannot be decoded"):
        next(Clip(tmp_path).frames([0]))


def test_the_numbers_in_a_folders_names_count_frames(tmp_path):
    for name in ("cam2_10.PNG", "cam2_9.png", "cam2_14.png", "._cam2_9.png", "Thumbs.db"):
        (tmp_path / name).touch()
    assert Clip(tmp_path).times(10) == pytest.approx([0, 0.1, 0.5])
    (tmp_path / "cam2_14.jpg").touch()
    with pytest.raises(ts.InputError, match="has no order for cam2_14"):
        Clip(tmp_path).times(10)


def test_a_mask_is_the_same_however_it_was_saved(tmp_path):
    mask = sliding(1)[1][0]
    indexed = Image.fromarray(mask.astype(np.uint8)).convert("P")
    indexed.putpalette([0, 0, 0, 128, 0, 0])
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, picture, keys in [
        ("bits.png", Image.fromarray(mask), {}),
        ("ones.png", Image.fromarray(mask.astype(np.uint8)), {}),
        ("labels.png", Image.fromarray((mask * (1 + np.arange(160) // 50)).astype(np.uint8)), {}),
        ("deep.tif", Image.fromarray(65535 * mask.astype(np.uint16)), {}),
        ("palette.png", indexed, {}),
        (
            "cutout.png",
            Image.fromarray(np.dstack([sliding(1)[0][0], 255 * mask]).astype(np.uint8)),
            {},
        ),
        ("turned.jpg", Image.fromarray(255 * np.rot90(mask).astype(np.uint8)), {"exif": turned}),
    ]:
        picture.save(tmp_path / name, **keys)
        assert np.array_equal(as_mask(read_frame(tmp_path / name)) > 0.5, mask), name


def test_a_clouds_gaps_are_left_out(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 2\n" + "".join(
        f"property float {a}\n" for a in "xyz"
    )
    (tmp_path / "0.ply").write_text(f"{header}end_header\nnan nan nan\n1 2 3\n")
    assert read_frame(tmp_path / "0.ply").tolist() == [[1, 2, 3]]


def overlap(folder, masks):
    found = np.array([as_mask(each) > 0.5 for each in Clip(folder).frames(range(len(masks)))])
    return (found & masks).sum() / (found | masks).sum()


def test_a_click_gives_one_bodys_masks_and_tracks(video, command, tmp_path):
    done = command("segment", "--click", 50, 70, "-o", "out", "--json", video)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["size"] == [160, 240]
    assert overlap(tmp_path / "out/masks", sliding()[1]) > 0.93
    assert Clip(tmp_path / "out/masks").times(None) == pytest.approx(Clip(video).times(None))
    path = DataTable(tmp_path / "out/tracks.csv").series(["x", "y"], None, "point0").values
    assert path - path[0] == pytest.approx(np.outer(range(12), [3, 0]), abs=0.5)
    assert Image.open(tmp_path / "out/check.png").size[1] > 1000


@pytest.mark.parametrize("how", ["click", "background"])
def test_a_masks_edge_is_half_way_between_the_colours(how, tmp_path):
    pictures, shares = np.tile([200.0, 200, 210], (2, 90, 120, 1)), np.zeros((90, 120, 1))
    shares[30:53, 20:100], shares[53, 20:100] = 1, 0.5
    Image.fromarray(pictures[0].astype(np.uint8)).save(tmp_path / "empty.png")
    frames = save_pictures(tmp_path / "frames", pictures + shares * ([224, 112, 32] - pictures), 1)
    given = {"click": (60, 40), "background": tmp_path / "empty.png"}[how]
    segment(frames, tmp_path / "out", fps=30, **{how: given})
    found = as_mask(read_frame(tmp_path / "out/masks/00001.png"))
    assert (found[:, 60].sum(), found[40].sum()) == pytest.approx((23.5, 80), abs=0.05)


def test_masks_by_a_colour_or_a_background(tmp_path):
    pictures, masks = sliding(3)
    folder = save_pictures(tmp_path / "frames", pictures, 1)
    Image.fromarray(MAKING["clutter"](160, 240)).save(tmp_path / "empty.png")
    masks[:, 170:200, 20:60] = True
    for name, how in {
        "a": {"color": "#c8641e"},
        "b": {"background": tmp_path / "empty.png"},
    }.items():
        segment(folder, tmp_path / name, fps=30, **how)
        assert overlap(tmp_path / name / "masks", masks) > 0.9
    for output, how, cause in [
        ("a", {"color": "red", "fps": 30}, "is there already"),
        ("c", {"color": "red"}, "--fps"),
        ("c", {"color": "rouge", "fps": 30}, "not a colour"),
        ("c", {"color": "red", "fps": 30, "tolerance": 1}, "shows nothing"),
        ("c", {"click": (200, 5), "fps": 30}, "outside the 160 x 240"),
        ("c", {"fps": 30}, "needs --color"),
    ]:
        with pytest.raises(ts.InputError, match=cause):
            segment(folder, tmp_path / output, **how)
    assert not (tmp_path / "c").exists()

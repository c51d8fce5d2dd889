"""What a client gets, and that no client can harm the others."""

import csv
import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import taichi_sim as ts
import thin_builders
from builders import block, floor, keyframes, sphere, write
from server_builders import PUSH, ServerError, dropped_ball, serving

LONGER = pytest.mark.longer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("server") / "ball.yaml", dropped_ball())
    with serving(file, "--control", PUSH, "--parameter", "gravity", "--precision", "f64") as own:
        yield own


@pytest.fixture
def client(server):
    with closing(server.connect()) as own:
        own.send("pause")
        own.send("reset", parameters={"gravity": [0, -9.81, 0]})
        while own.receive()["time"]:
            pass
        yield own


def assert_goes_on(client):
    assert client.reset()["time"] == 0
    assert client.step()["time"] == 1 / 60


def waving_rope(integrator):
    motion = keyframes([0, 0.2, 0.5], [[0, 0, 0], [0.05, 0.02, 0], [0, 0, 0.03]])
    hand = {"hand": thin_builders.pin(sphere([0, 0.03, 0], 1e-3)) | {"motion": motion}}
    cord = thin_builders.rope(thin_builders.line([0, 0.03, 0], [0.1, 0.03, 0], 6), pins=hand)
    keys = {"fps": 60, "integrator": integrator, "colliders": {"floor": floor(3)}}
    return thin_builders.scene(0.5, {"cord": cord}, **keys)


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(block(duration=0.6, fps=50, colliders={"floor": floor()}), id="mpm"),
        pytest.param(waving_rope("explicit") | {"settle": 0.02}, id="explicit", marks=LONGER),
        pytest.param(waving_rope("implicit"), id="implicit", marks=LONGER),
    ],
)
def test_a_client_in_lockstep_gets_the_bits_and_the_events_of_a_run(scene, command, tmp_path):
    file = write(tmp_path / "scene.yaml", scene)
    assert command("run", file, "-o", "out").returncode == 0
    run, (name,) = ts.load_run(tmp_path / "out"), scene["bodies"]
    with serving(file) as server:
        client = server.connect()
        states = [client.reset()]
        client.send("step", frames=len(run.times) - 1)
        states += [client.receive() for _ in run.times[1:]]
    positions = np.array([each["positions"][name] for each in states])
    assert positions.tobytes() == run.positions(name).astype("<f4").tobytes()
    assert [each["time"] for each in states] == run.times.tolist()
    with (tmp_path / "out/events.csv").open() as stream:
        stored = [
            (row["type"], float(row["time"]), float(row["jy"])) for row in csv.DictReader(stream)
        ]
    sent = [(e["type"], e["time"], e["impulse"][1]) for each in states for e in each["events"]]
    assert sent
    assert stored[: len(sent)] == sent
    assert len(stored) <= len(sent) + 1  # The run's end cuts an impact short.


def test_a_dropped_ball_gives_one_contact_begin_with_its_change_of_momentum(client, measured):
    states = [client.step() for _ in range(24)]
    (begin,) = [e for each in states for e in each["events"] if e["type"] == "contact_begin"]
    mass, speed = 1000 * 4 / 3 * np.pi * 0.037**3, (2 * 9.81 * 0.48) ** 0.5
    heights = [each["poses"]["ball"]["position"][1] for each in states[-3:]]
    rebound = ((heights[2] - heights[0]) ** 2 * 30**2 + 2 * 9.81 * (heights[1] - 0.037)) ** 0.5
    assert measured("error", abs(begin["impulse"][1] / (mass * (speed + rebound)) - 1)) < 0.02
    assert (begin["a"], begin["b"]) == ("ball", "floor")
    assert begin["normal"] == pytest.approx([0, 1, 0])
    assert begin["time"] == pytest.approx(speed / 9.81, abs=1 / 60)
    assert begin["point"] == pytest.approx([0.013 + 0.2 * speed / 9.81, 0, -0.21], abs=0.005)


def test_the_scene_says_what_there_is(client):
    assert client.scene["bodies"] == [
        {"name": "ball", "kind": "rigid", "start": 0, "count": 1, "faces": []}
    ]
    assert (client.scene["fps"], client.scene["protocol"]) == (60, 1)
    assert client.scene["controls"][PUSH]["value"] == [0, 0, 0]
    assert client.reset()["markers"]["top"] == pytest.approx([0.013, 0.554, -0.21])


def test_controls_and_parameters_act_from_the_next_frame(client):
    client.send("set", parameters={"gravity": [0, 0, 2]})
    mass = 1000 * 4 / 3 * np.pi * 0.037**3
    client.step({PUSH: [0, 3 * mass, 0]})
    *_, last = (client.step() for _ in range(29))
    expected = np.array([0.013 + 0.1, 0.517 + 3 / 8, -0.21 + 2 / 8])
    assert last["positions"]["ball"][0] == pytest.approx(expected, abs=2e-3)
    assert client.reset()["controls"][PUSH] == [0, 0, 0]


def test_a_drag_ends_when_its_client_goes(server, client):
    other = server.connect()
    other.send("drag", body="ball", to=[0.1, 0.6, -0.2])
    other.send("get")
    other.receive()
    *_, held = (client.step() for _ in range(40))
    assert held["positions"]["ball"][0] == pytest.approx([0.1, 0.6, -0.2], abs=0.005)
    other.connection.socket.close()
    *_, fallen = (client.step() for _ in range(120))
    assert fallen["positions"]["ball"][0, 1] < 0.1


def test_play_goes_on_by_itself_and_never_runs_ahead_of_the_clock(client):
    began = time.perf_counter()
    client.send("play")
    while (state := client.receive(30))["time"] < 0.5:
        assert state["time"] < time.perf_counter() - began + 3 / 60
    client.send("step")
    with pytest.raises(ServerError, match="while it plays"):
        while True:
            client.receive(30)


def test_a_step_after_a_pause_gets_its_own_frame(client):
    for _ in range(20):
        for kind in ("play", "pause"):
            client.send(kind)
        time = client.step()["time"]
        client.send("get")
        assert client.receive(30)["time"] == time


def test_a_client_that_polls_still_hears_of_a_divergence(client):
    for _ in range(20):
        client.send("set", controls={PUSH: [0, -1e15, 0]})
        for kind in ("play", "get", "get", "get"):
            client.send(kind)
        with pytest.raises(ServerError, match="diverged"):
            while True:
                client.receive(30)
        client.send("step", controls={PUSH: [1, 2, 3]})
        with pytest.raises(ServerError, match="diverged"):
            while True:
                client.receive(30)
        client.send("get")
        assert client.receive(30)["controls"][PUSH] == [0, -1e15, 0]
        assert client.reset()["time"] == 0


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%C3%A9", "?ticket=x"])
def test_nothing_passes_without_the_token(query, server, client):
    place = urlsplit(server.address).netloc
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{place}/{query}", origin="http://elsewhere.test", proxy=None)
    with closing(HTTPConnection(place)) as plain:
        plain.request("GET", f"/{query}")
        response = plain.getresponse()
        assert response.status == 403
        assert urlsplit(server.address).query[6:] not in response.read().decode()
    assert_goes_on(client)


def test_it_listens_on_the_loopback_address_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


def test_an_oversize_message_is_refused(server, client):
    other = server.connect()
    with pytest.raises(ConnectionClosed, match="1009"):
        other.connection.send(" " * (other.scene["max_message_bytes"] + 1))
        other.receive(30)
    assert_goes_on(client)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nonsense", "Invalid JSON"),
        (b"\0", "must be text"),
        pytest.param("[" * 100_000, "Invalid JSON", id="deep"),
        ('{"type": "save", "file": "x"}', "'save'"),
        ('{"type": "reset", "file": "other.yaml"}', "file"),
        ('{"type": "step", "frames": 0}', "frames"),
        ('{"type": "step", "controls": {"nothing": 1}}', "no control 'nothing'"),
        (f'{{"type": "step", "controls": {{"{PUSH}": [1, 2]}}}}', r"shape \(3,\)"),
        (f'{{"type": "step", "controls": {{"{PUSH}": [1, 2, NaN]}}}}', "must be a number"),
        ('{"type": "set", "parameters": {"duration": 1}}', "no parameter 'duration'"),
        ('{"type": "drag", "body": "ball", "point": 1, "to": [0, 0, 0]}', "only 1 point"),
        ('{"type": "seek", "time": 0}', "stored run"),
    ],
)
def test_a_bad_message_gets_its_cause_and_the_connection_stays(text, cause, client):
    client.connection.send(text)
    with pytest.raises(ServerError, match=cause):
        client.receive(30)
    assert client.step()["time"] == 1 / 60


NUMBERS = st.floats() | st.integers(-3, 3)
WORDS = st.sampled_from([PUSH, "gravity", "ball", "floor"]) | st.text(max_size=4)
VALUES = st.recursive(
    NUMBERS | WORDS | st.none() | st.booleans() | st.lists(NUMBERS, min_size=3, max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
BY_PATH = st.dictionaries(WORDS, VALUES, max_size=2)
MESSAGES = st.one_of(
    st.fixed_dictionaries({"type": st.just("step"), "controls": BY_PATH}),
    st.fixed_dictionaries({"type": st.sampled_from(["set", "reset"]), "parameters": BY_PATH}),
    st.fixed_dictionaries({"type": st.just("drag"), "body": WORDS, "to": VALUES}),
    st.dictionaries(st.sampled_from(["type", "frames", "time"]), VALUES),
    VALUES,
)


@settings(
    max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(message=MESSAGES)
def test_any_message_ends_well_or_with_a_named_cause(message, client):
    for each in (message, {"type": "step"}, {"type": "the end"}):
        client.connection.send(json.dumps(each))
    said = ""
    while "'the end'" not in said:
        said = str(client.connection.recv(60))
        assert "unexpected" not in said


def test_a_client_that_never_reads_stalls_no_one_and_then_gets_every_event(server, client):
    address = urlsplit(server.address)
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect((address.hostname, address.port))
    with connect(server.address, sock=narrow, max_queue=1) as silent:
        silent.recv()
        client.send("step", frames=1000)
        events = [each for _ in range(1000) for each in client.receive(60)["events"]]
        events += [
            each
            for state in (client.reset(), *map(client.step, [{}] * 24))
            for each in state["events"]
        ]
        states = []
        while len(states) <= 24 or states[-1]["time"] != 24 / 60:
            states.append(json.loads(silent.recv(30)))
            silent.recv(30)
    assert len(states) < 800
    assert [each for state in states for each in state["events"]] == events


@LONGER
def test_after_a_divergence_it_says_so_and_can_be_reset(tmp_path):
    scene = block(duration=0.1)
    scene["domain"]["walls"] = "open"
    with serving(write(tmp_path / "falling.yaml", scene)) as server:
        client, watcher = server.connect(), server.connect()
        client.send("step", frames=1000)
        for each in (client, watcher):
            with pytest.raises(ServerError, match=r"(?s)left the domain.*`reset`"):
                while True:
                    each.receive(60)
        with pytest.raises(ServerError, match="diverged"):
            client.step()
        assert client.reset()["time"] == 0
        assert client.step()["time"] > 0


def test_a_taken_port_and_a_short_token_are_named(server, command, tmp_path):
    file = write(tmp_path / "ball.yaml", dropped_ball())
    done = command("serve", file, "--port", urlsplit(server.address).port)
    assert (done.returncode, "--port 0" in done.stderr) == (2, True)
    done = command("serve", file, "--port", 0, TAICHI_SIM_TOKEN="short")
    assert (done.returncode, "TAICHI_SIM_TOKEN" in done.stderr) == (2, True)

"""The page in a real browser, and the examples' clients."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

import taichi_sim as ts
from builders import ROOT, block, floor, write
from server_builders import PUSH, dropped_ball, serving

pytestmark = pytest.mark.longer
NEWTONSOFT = Path("/usr/lib/cli/Newtonsoft.Json-5.0/Newtonsoft.Json.dll")
QUIET = ("background-networking", "component-update", "sync", "quic", "dev-shm-usage")


def program(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = ["headless", "no-first-run", "enable-unsafe-swiftshader", "window-size=900,700"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server"]
    for each in (*flags, *(f"disable-{name}" for name in QUIET)):
        options.add_argument(f"--{each}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, browser, address):
        self.browser = browser
        browser.get(address.replace("ws:", "http:"))
        self.until(lambda: self.find("#time").text)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, selector):
        """Reads an input in one call, since the page may replace it between two."""
        script = "return document.querySelector(arguments[0]).valueAsNumber"
        return self.browser.execute_script(script, selector)

    def until(self, condition):
        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: condition())

    def red(self):
        """The pixels (x, y) of what is red, beside the panel."""
        picture = Image.open(io.BytesIO(self.browser.get_screenshot_as_png())).convert("RGB")
        r, g, b = np.asarray(picture, int).transpose(2, 0, 1)
        found = np.argwhere((r > 120) & (g < 20) & (b < 20))[:, ::-1]
        return found[found[:, 0] > 300]

    def drag(self, start, shift):
        actions = ActionChains(self.browser, duration=50)
        actions.w3c_actions.pointer_action.move_to_location(*map(int, start))
        actions.click_and_hold().move_by_offset(*shift).perform()

    def release(self):
        ActionChains(self.browser).release().perform()


def test_the_page_shows_orbits_pauses_drags_and_steers(browser, tmp_path):
    scene = dropped_ball(gravity=[0, 0, 0], view={"colors": {"ball": "#ff0000"}})
    scene["bodies"]["ball"]["velocity"] = [0, 0, 0]
    with serving(write(tmp_path / "ball.yaml", scene), "--control", PUSH) as server:
        page, client = Page(browser, server.address), server.connect()

        def latest():
            (own := server.connect()).send("get")
            state = own.receive()
            own.close()
            return state

        client.close()
        page.until(lambda: len(page.red()) > 1000)
        middle, before = page.red().mean(axis=0), browser.get_screenshot_as_png()
        page.drag(middle + 200, (-60, -40))
        page.release()
        page.until(lambda: browser.get_screenshot_as_png() != before)
        assert latest()["time"] == 0

        page.drag(middle, (90, 0))
        page.until(lambda: np.abs(page.red().mean(axis=0) - middle - [90, 0]).max() < 8)
        page.release()
        page.find("#play").click()
        page.until(lambda: page.find("#play").text == "Play")
        assert not latest()["is_playing"]

        page.find(f'[name="{PUSH}[1]"]').send_keys(Keys.END)
        page.until(lambda: latest()["controls"][PUSH][1] > 1)
        page.find("#reset").click()
        page.until(lambda: page.find("#time").text == "0.00 s")
        assert page.value(f'[name="{PUSH}[1]"]') == 0
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        assert browser.get_log("browser") == []
    page.until(lambda: "has gone" in page.find("#problem").text)


def test_reset_restores_the_controls_before_any_step(browser, tmp_path):
    with serving(write(tmp_path / "ball.yaml", dropped_ball()), "--control", PUSH) as server:
        page, slider = Page(browser, server.address), f'[name="{PUSH}[1]"]'
        page.find(slider).send_keys(Keys.END)
        assert page.value(slider) > 0
        page.find("#reset").click()
        page.until(lambda: page.value(slider) == 0)


SEEK_WHILE_BUSY = """
    for (const end = performance.now() + 300; performance.now() < end; );
    arguments[0].value = arguments[1];
    arguments[0].dispatchEvent(new Event("input"));
"""
"""Moves a slider while states wait to be shown, as they do in a slow browser."""


def test_view_replays_a_result_in_the_browser(browser, tmp_path):
    scene = block(
        duration=0.2, colliders={"floor": floor(2, -0.1)}, view={"colors": {"block": "#ff0000"}}
    )
    ts.simulate(scene, tmp_path / "run")
    with serving(tmp_path / "run", "--browser", command="view") as server:
        page = Page(browser, server.address)

        def wait_for_pause_at(time):
            page.until(lambda: page.find("#play").text == "Play")
            page.until(lambda: page.find("#time").text == time)

        page.until(lambda: page.value("#seek") > 0)
        browser.execute_script(SEEK_WHILE_BUSY, page.find("#seek"), 0.103)
        wait_for_pause_at("0.10 s")
        assert page.value("#seek") == 0.103

        heights = []
        for key, time in ((Keys.HOME, "0.00 s"), (Keys.END, "0.20 s")):
            page.find("#seek").send_keys(key)
            wait_for_pause_at(time)
            browser.execute_async_script("requestAnimationFrame(arguments[0])")
            heights.append(page.red()[:, 1].mean())
        assert heights[1] > heights[0] + 10

        page.find("#reset").click()
        page.until(lambda: page.value("#seek") == 0)
        page.find("#seek").send_keys(Keys.END)
        wait_for_pause_at("0.20 s")
        page.find("#play").click()
        page.until(lambda: page.value("#seek") < 0.2)


def test_the_examples_clients_get_the_same_run(tmp_path):
    compiler, runtime = program("mcs"), program("mono")
    sources = ROOT / "examples/unity/TaichiSimClient.cs", Path(__file__).with_name("Lockstep.cs")
    shutil.copy(NEWTONSOFT, tmp_path)
    command = [compiler, f"-r:{NEWTONSOFT.name}", "-out:lockstep.exe", *sources]
    subprocess.run(command, cwd=tmp_path, check=True)
    with serving(write(tmp_path / "ball.yaml", dropped_ball()), "--control", PUSH) as server:

        def output(*command):
            return subprocess.check_output([*command, server.address], text=True, timeout=120)

        lines = output(runtime, tmp_path / "lockstep.exe").splitlines()
        assert "contact_begin ball floor" in output(
            sys.executable, ROOT / "examples/server_client.py"
        )
        client = server.connect()
        client.reset()
        *_, last = (client.step({PUSH: [0, 0, 0.25]}) for _ in range(24))
    assert lines == [
        "contact_begin",
        "contact_end",
        last["positions"]["ball"].tobytes().hex("-").upper(),
        "there is no control 'nothing'",
        "0 2 1; 1 2 -3; -1 -2 3 4",
    ]

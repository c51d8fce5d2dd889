"use strict";
// The server's page. It is a client like any other: see docs/server.md.

const element = (id) => document.getElementById(id);
const canvas = document.querySelector("canvas");
const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
const socket = new WebSocket(`ws://${location.host}/${location.search}`);
const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));

const DEGREES_PER_PIXEL = 0.35, PICKING_PIXELS = 14, FOCAL = 2.4, MARK_SECONDS = 0.3;
const AT_REST = { position: [0, 0, 0], rotation: [0, 0, 0, 1] };
let scene, camera, state, positions, arriving, grip;
let drawings = [], marks = [], isStale = false;
/** Whether the user has set the time slider. States that were sent before that must not move it back. */
let isSeeking = false;

// Vectors and the camera

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const sum = (...terms) => [0, 1, 2].map((i) => terms.reduce((s, [k, v]) => s + k * v[i], 0));
const inSpace = (vector) => [vector[0], vector[1], vector[2] ?? 0];
const pointAt = (index) => inSpace(positions.subarray(index * scene.dimensions, (index + 1) * scene.dimensions));

/** Returns the camera's right, up and backward directions, and its eye. */
function cameraFrame() {
  const [x, y, z] = camera.axes, [a, e] = [camera.azimuth, camera.elevation].map((d) => (d * Math.PI) / 180);
  const right = sum([Math.cos(a), x], [-Math.sin(a), z]), level = sum([Math.sin(a), x], [Math.cos(a), z]);
  const back = sum([Math.cos(e), level], [Math.sin(e), y]), up = sum([-Math.sin(e), level], [Math.cos(e), y]);
  return { right, up, back, eye: sum([1, camera.target], [camera.distance, back]) };
}

/** Returns a point's pixel and its depth [m]. */
function project(point, { right, up, back, eye }) {
  const from = sum([1, point], [-1, eye]), depth = -dot(from, back), scale = 1 / metresPerPixel(depth);
  return [innerWidth / 2 + scale * dot(from, right), innerHeight / 2 - scale * dot(from, up), depth];
}

const metresPerPixel = (depth) => (2 * depth) / (FOCAL * innerHeight);

// Drawing

const VERTEX_SHADER = `#version 300 es
  in vec3 vertex;
  uniform vec3 position, eye, target; uniform vec4 rotation; uniform mat3 axes; uniform vec2 focal;
  uniform float range, pixels;
  out vec3 seen, place;
  void main() {
    vec3 turned = vertex + 2. * cross(rotation.xyz, cross(rotation.xyz, vertex) + rotation.w * vertex);
    place = position + turned - target;
    seen = (position - eye + turned) * axes;
    float near = range / 50., far = range * 200.;
    gl_Position = vec4(focal * seen.xy, (seen.z * (near + far) + 2. * near * far) / (near - far), -seen.z);
    gl_PointSize = max(pixels / -seen.z, 2.);
  }`;
const FRAGMENT_SHADER = `#version 300 es
  precision highp float;
  in vec3 seen, place;
  uniform vec3 color; uniform float pixels, spacing; uniform mat3 level;
  out vec4 shade;
  void main() {
    vec3 normal = normalize(cross(dFdx(seen), dFdy(seen)));
    vec2 cells = (place * level).xz / max(spacing, 1e-20);
    vec2 toLine = abs(fract(cells + .5) - .5) / fwidth(cells);
    if (pixels > 0.) {
      vec2 off = (2. * gl_PointCoord - 1.) * vec2(1, -1);
      if (dot(off, off) > 1.) discard;
      normal = vec3(off, sqrt(1. - dot(off, off)));
    }
    float light = .55 + .5 * max(dot(normal, normalize(vec3(-.3, .7, .65))), 0.);
    if (spacing > 0.) light *= 1. - .12 * max(1. - min(toLine.x, toLine.y), 0.);
    shade = vec4(color * light, 1);
  }`;

function makeProgram() {
  const made = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(made, shader);
  }
  gl.bindAttribLocation(made, 0, "vertex");
  gl.linkProgram(made);
  gl.useProgram(made);
  gl.enable(gl.DEPTH_TEST);
  gl.enableVertexAttribArray(0);
  return made;
}

const program = gl && makeProgram();
const uniform = (name) => gl.getUniformLocation(program, name);

function upload(target, buffer, numbers) {
  gl.bindBuffer(target, buffer);
  gl.bufferData(target, numbers, gl.DYNAMIC_DRAW);
  return buffer;
}

function makeDrawing(surface) {
  const vertices = new Float32Array((surface.vertices ?? []).flat());
  const faces = new Uint32Array((surface.faces ?? []).flat());
  return {
    ...surface,
    width: 3,
    corners: faces.length,
    vertexBuffer: upload(gl.ARRAY_BUFFER, gl.createBuffer(), vertices),
    faceBuffer: upload(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer(), faces),
    reach: (surface.vertices ?? []).reduce((most, each) => Math.max(most, Math.hypot(...each)), 0),
  };
}

function drawOne(drawing) {
  const pose = state.poses[drawing.pose] ?? AT_REST, isSpheres = drawing.shape === "spheres";
  const isGround = drawing.is_plane && scene.dimensions === 3;
  gl.uniform3fv(uniform("position"), pose.position);
  gl.uniform4fv(uniform("rotation"), pose.rotation);
  gl.uniform3fv(uniform("color"), drawing.color);
  gl.uniform1f(uniform("pixels"), isSpheres ? drawing.radius * FOCAL * canvas.height : 0);
  gl.uniform1f(uniform("spacing"), isGround ? 10 ** Math.round(Math.log10(camera.size / 4)) : 0);
  gl.bindBuffer(gl.ARRAY_BUFFER, drawing.vertexBuffer);
  gl.vertexAttribPointer(0, drawing.width, gl.FLOAT, false, 0, 0);
  gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, drawing.faceBuffer);
  if (isSpheres) gl.drawArrays(gl.POINTS, 0, drawing.count);
  else gl.drawElements(gl.TRIANGLES, drawing.corners, gl.UNSIGNED_INT, 0);
}

const marking = gl && makeDrawing({ shape: "spheres", color: [1, 0.25, 0.15] });

function draw() {
  isStale = false;
  if (!state || !camera) return;
  [canvas.width, canvas.height] = [innerWidth, innerHeight].map((side) => side * devicePixelRatio);
  const { right, up, back, eye } = cameraFrame();
  gl.viewport(0, 0, canvas.width, canvas.height);
  gl.clearColor(...camera.background, 1);
  gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
  gl.uniformMatrix3fv(uniform("axes"), false, [...right, ...up, ...back]);
  gl.uniformMatrix3fv(uniform("level"), false, camera.axes.flat());
  gl.uniform3fv(uniform("eye"), eye);
  gl.uniform3fv(uniform("target"), camera.home);
  gl.uniform2f(uniform("focal"), (FOCAL * innerHeight) / innerWidth, FOCAL);
  gl.uniform1f(uniform("range"), camera.distance);
  drawings.forEach(drawOne);
  if (element("marks").checked) {
    gl.clear(gl.DEPTH_BUFFER_BIT);
    upload(gl.ARRAY_BUFFER, marking.vertexBuffer, new Float32Array(marks.flatMap((each) => inSpace(each.point))));
    drawOne({ ...marking, count: marks.length, radius: camera.distance / 200 });
  }
}

function redraw() {
  if (!isStale) requestAnimationFrame(draw);
  isStale = true;
}

// The panel

function addInput(text, attributes, onChange) {
  const label = document.createElement("label"), input = document.createElement("input");
  const shown = document.createElement("output");
  Object.assign(input, { step: "any", name: text }, attributes);
  const show = () => (shown.textContent = input.type === "range" ? +input.valueAsNumber.toPrecision(3) : "");
  input.addEventListener(input.type === "range" ? "input" : "change", () => {
    show();
    if (Number.isFinite(input.valueAsNumber)) onChange(input.valueAsNumber);
  });
  show();
  label.append(`${text} `, shown, input);
  element("inputs").append(label);
}

/** Adds an input for each number of `holder[key]`, which may be a list of lists. */
function addInputs(text, holder, key, attributes, onChange) {
  if (Array.isArray(holder[key])) {
    holder[key].forEach((_, at) => addInputs(`${text}[${at}]`, holder[key], at, attributes, onChange));
    return;
  }
  addInput(text, { ...attributes, value: holder[key] }, (value) => {
    holder[key] = value;
    onChange();
  });
}

function buildPanel() {
  element("inputs").replaceChildren();
  if (scene.duration !== null) {
    addInput("time", { id: "seek", type: "range", min: 0, max: scene.duration, value: 0 }, (time) => {
      isSeeking = true;
      send({ type: "pause" });
      send({ type: "seek", time });
    });
  }
  for (const kind of ["controls", "parameters"]) {
    for (const [path, own] of Object.entries(scene[kind])) {
      const attributes = own.range ? { type: "range", min: own.range[0], max: own.range[1] } : { type: "number" };
      addInputs(path, own, "value", attributes, () => {
        element("problem").textContent = "";
        send({ type: "set", [kind]: { [path]: own.value } });
      });
    }
  }
}

element("play").onclick = () => {
  send({ type: state?.is_playing ? "pause" : "play" });
  send({ type: "get" });
};
element("reset").onclick = () => {
  element("problem").textContent = "";
  isSeeking = false;
  send({ type: "reset" });
};
element("marks").onchange = onresize = redraw;

// The mouse

/** Returns the grip on the body's point that is nearest to the eye under a pixel, if there is one. */
function pick(x, y) {
  const frame = cameraFrame();
  let best = null;
  for (const body of scene.duration === null ? scene.bodies : []) {
    const reach = drawings.find((each) => each.body === body.name && body.count === 1)?.reach ?? 0;
    for (let point = 0; point < body.count; point++) {
      const at = pointAt(body.start + point), [u, v, depth] = project(at, frame);
      const gap = Math.hypot(u - x, v - y), rank = depth / metresPerPixel(camera.distance) + gap;
      const isNear = depth > 0 && gap < Math.max(PICKING_PIXELS, reach / metresPerPixel(depth));
      if (isNear && (!best || rank < best.rank)) best = { body: body.name, point, at, depth, rank };
    }
  }
  return best;
}

canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = (event) => {
  if (!state || !camera) return;
  canvas.setPointerCapture(event.pointerId);
  const held = event.button === 0 ? pick(event.clientX, event.clientY) : null;
  grip = { x: event.clientX, y: event.clientY, pans: event.button !== 0 || scene.dimensions === 2, ...held };
  if (held) send({ type: "play" });
};
canvas.onpointermove = (event) => {
  if (!grip) return;
  const across = event.clientX - grip.x, down = event.clientY - grip.y, { right, up } = cameraFrame();
  const moved = (from, scale) => sum([1, from], [across * scale, right], [-down * scale, up]);
  Object.assign(grip, { x: event.clientX, y: event.clientY });
  if (grip.at) {
    grip.at = moved(grip.at, metresPerPixel(grip.depth));
    send({ type: "drag", body: grip.body, point: grip.point, to: grip.at.slice(0, scene.dimensions) });
  } else if (grip.pans) {
    camera.target = moved(camera.target, -metresPerPixel(camera.distance));
  } else {
    camera.azimuth -= DEGREES_PER_PIXEL * across;
    camera.elevation = Math.max(-89, Math.min(camera.elevation + DEGREES_PER_PIXEL * down, 89));
  }
  redraw();
};
canvas.onpointerup = canvas.onpointercancel = () => {
  if (grip?.at) send({ type: "release" });
  grip = null;
};
canvas.onwheel = (event) => {
  event.preventDefault();
  if (camera) camera.distance *= Math.exp(Math.sign(event.deltaY) * 0.12);
  redraw();
};

// The connection

function show(next, points, vertices) {
  if (next.is_playing && !state?.is_playing) isSeeking = false;
  // A reset restores the controls. It may come before any step.
  if (state && (next.time < state.time || next.time === 0)) {
    for (const kind of ["controls", "parameters"]) {
      for (const path in next[kind]) scene[kind][path].value = next[kind][path];
    }
    if (scene.duration === null) buildPanel();
  }
  [state, positions] = [next, points];
  marks = marks.filter((each) => each.seen <= state.time && state.time < each.seen + MARK_SECONDS);
  marks.push(...state.events.filter((each) => each.type === "contact_begin").map((each) => ({ ...each, seen: state.time })));
  let first = 0;
  for (const each of drawings) {
    if (each.shape === "deforming") {
      upload(gl.ARRAY_BUFFER, each.vertexBuffer, vertices.subarray(first, (first += 3 * each.count)));
    } else if (each.shape === "spheres") {
      const { start, count } = scene.bodies.find((body) => body.name === each.body), width = scene.dimensions;
      Object.assign(each, { count, width });
      upload(gl.ARRAY_BUFFER, each.vertexBuffer, positions.subarray(start * width, (start + count) * width));
    }
  }
  element("time").textContent = `${state.time.toFixed(2)} s`;
  element("play").textContent = state.is_playing ? "Pause" : "Play";
  if (element("seek") && !isSeeking) element("seek").value = state.time;
  redraw();
}

const handlers = {
  scene(message) {
    scene = message;
    buildPanel();
    send({ type: "surfaces" });
    send({ type: "get" });
  },
  surfaces({ surfaces, view }) {
    drawings = surfaces.map(makeDrawing);
    camera = { ...view, home: view.target, distance: FOCAL * view.size };
  },
  state(message) {
    arriving = [message];
  },
  error(message) {
    element("problem").textContent = message.message;
    if (message.divergence) send({ type: "get" });
  },
};

socket.binaryType = "arraybuffer";
socket.onmessage = ({ data }) => {
  if (typeof data === "string") {
    const message = JSON.parse(data);
    handlers[message.type]?.(message);
  } else if (arriving.push(new Float32Array(data)) === 3) {
    show(...arriving);
  }
};
socket.onclose = () => (element("problem").textContent ||= "The server has gone. Start it, and open its new address.");
if (!gl) {
  element("problem").textContent = "This browser has no WebGL 2, which the picture needs.";
  socket.close();
}

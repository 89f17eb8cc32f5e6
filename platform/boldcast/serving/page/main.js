// The page's controls, and its calls to the API.

import { Activity, colour, drawBars, drawCarpet, paint } from "./activity.js";
import { Cortex } from "./cortex.js";
import { Player } from "./player.js";

const element = (id) => document.getElementById(id);
const player = new Player(element("clip"), draw);
let files = [], shown = null, cortex = null, current = new AbortController();

function say(text, failed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", failed);
}

async function call(path, signal, options = {}) {
  const token = element("token").value.trim();
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const reply = await fetch(path, { ...options, headers, signal });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    element("sign-in").hidden = false;
    throw new Error(token ? "That token is wrong." : "This server needs its token.");
  }
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(detail?.replace(/pass --allow-missing \(.*?\)/, "tick the box") ?? `The server answered ${reply.status}.`);
}

// Starting one step abandons the one before, so that a slow reply never replaces a later one.
async function step(work) {
  current.abort();
  const { signal } = (current = new AbortController());
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) say(error instanceof TypeError ? "The server cannot be reached." : error.message, true);
  }
}

async function listModels(signal) {
  const { models } = await (await call("v1/models", signal)).json();
  const references = models
    .filter((model) => model.task === "encode")
    .flatMap(({ name, aliases }) => [name, ...Object.keys(aliases).map((alias) => `${name}@${alias}`)]);
  element("sign-in").hidden = true;
  element("model").replaceChildren(...references.map((reference) => new Option(reference)));
  element("model").disabled = !references.length;
  if (references.length) await predict(signal);
  else say("No encoder is registered yet. Run a job, or boldcast demo, and reload.");
}

async function predict(signal) {
  shown = null;
  player.pause();
  element("result").hidden = true;
  say("Loading the model…");
  const model = await (await call(`v1/models/${encodeURIComponent(element("model").value)}`, signal)).json();
  const tracks = [...new Set(Object.values(model.features).map((feature) => feature.track))];
  element("about").textContent =
    `${model.kind}, version ${model.version}: ${model.targets.length} targets every ${model.tr} s, from ${tracks.join(", ")}.`;
  if (!files.length) return say("");
  say("Predicting…");
  const version = `v1/models/${encodeURIComponent(model.model)}/${model.version}`, body = new FormData();
  for (const file of files) body.append(fieldOf(file, tracks), file);
  body.append("allow_missing", element("allow-missing").checked);
  const reply = await call(`${version}/encode`, signal, { method: "POST", body, headers: { Accept: "application/x-npy" } });
  const npy = await reply.arrayBuffer();
  const targetAt = model.has_cortex && (await (await call(`${version}/cortex`, signal)).json()).targets;
  if (targetAt) cortex ??= new Cortex(element("cortex"), await (await call("page/surface.json", signal)).json());
  const activity = new Activity(npy, model.tr);
  const plays = await player.open(files, activity.seconds);
  signal.throwIfAborted();
  show(activity, targetAt, npy);
  const silent = !plays && tracks.some((track) => /^(video|audio)/.test(track));
  say(`Predicted ${activity.rows} rows with ${model.model}, version ${model.version}.` +
    (silent ? " This browser can play none of the files, so the activity plays alone." : ""));
}

// A file called `audio.partner.wav` or `mine.npy` is that track. The server sorts the others by their content.
function fieldOf(file, tracks) {
  return tracks.find((track) => track === file.name.replace(/\.[^.]*$/, "")) ?? "file";
}

function show(activity, targetAt, npy) {
  shown = { activity, targetAt, row: -1, moveCursor: drawCarpet(element("carpet"), activity) };
  element("cortex").hidden = !targetAt;
  element("bars").hidden = Boolean(targetAt);
  element("time").max = activity.seconds;
  element("low").textContent = `−${activity.range.toPrecision(2)}`;
  element("high").textContent = `+${activity.range.toPrecision(2)}`;
  URL.revokeObjectURL(element("save").href);
  element("save").href = URL.createObjectURL(new Blob([npy]));
  element("save").download = `${files[0].name.replace(/\.[^.]*$/, "")}-bold.npy`;
  element("result").hidden = false;
  draw();
}

function draw() {
  if (!shown) return;
  const { activity, targetAt } = shown, row = activity.rowAt(player.time);
  element("play").textContent = player.playing ? "Pause" : "Play";
  element("time").value = player.time;
  element("clock").textContent = `${player.time.toFixed(1)} s, row ${row + 1} of ${activity.rows}`;
  shown.moveCursor(player.time);
  if (row === shown.row) return;
  shown.row = row;
  if (targetAt) cortex.draw(activity.levels(row), targetAt);
  else drawBars(element("bars"), activity.levels(row));
}

function choose(chosen) {
  if (!chosen.length) return;
  files = [...chosen];
  element("files").value = "";
  element("chosen").textContent = files.map((file) => file.name).join(", ");
  if (element("model").value) step(predict);
}

element("sign-in").onsubmit = (event) => {
  event.preventDefault();
  step(listModels);
};
element("model").onchange = () => step(predict);
element("allow-missing").onchange = () => element("model").value && step(predict);
element("files").onchange = (event) => choose(event.target.files);
element("play").onclick = element("clip").onclick = () => (player.playing ? player.pause() : player.play());
element("time").oninput = (event) => player.seek(event.target.valueAsNumber);
element("carpet").onclick = (event) => player.seek((event.offsetX / event.target.clientWidth) * player.seconds);
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") choose(event.dataTransfer.files);
  });
}
paint(element("scale"), 101, 1, (x) => colour(x / 50 - 1));
step(listModels);

// Draws the part of the ladder that is in view, so that a long trace opens as fast as a short one.
"use strict";

const ROW = 19, SILENT_ROW = 7, HEADING = 26, COLUMNS = 240, CHARACTER = 7.3;
const BAR = 7, MAX_BAR_SLOTS = 12, MAX_LABEL = 72, ARROW = 190;
const QUIET = 1, MEMORY = 3, TIMER = 5, FAILURE = 6;

const byId = (id) => document.getElementById(id);
const { title, lanes, rows, arrows, bars, works } = JSON.parse(byId("data").textContent);
const svg = byId("ladder"), scroller = byId("scroller");
let followed;  // an index into `works`

function layOutRows() {
  let y = HEADING;
  for (const row of rows) {
    row.y = y += row.text ? ROW : SILENT_ROW;
    if (row.arrow !== undefined) arrows[row.arrow].row = row;
  }
  return y + 2 * ROW;
}

// Gives each bar the first slot beside its lane that is free, and shares them if none is.
function layOutBars(height) {
  for (const lane of lanes) lane.slots = [];
  bars.forEach((bar, index) => {
    bar.row = rows[bar.first];
    bar.bottom = bar.last === undefined ? height : rows[bar.last].y;
    const slots = lanes[bar.row.lane].slots;
    bar.slot = slots.findIndex((busyUntil) => busyUntil < bar.row.y);
    if (bar.slot < 0) bar.slot = slots.length < MAX_BAR_SLOTS ? slots.length : index % MAX_BAR_SLOTS;
    slots[bar.slot] = Math.max(slots[bar.slot] ?? 0, bar.bottom);
  });
}

function labelOf(row) {
  const fate = arrows[row.arrow]?.fate;
  return fate ? `${row.text}: ${fate}` : row.text ?? "";
}

// The first lane has its bars and words on its left, and the others on their right, so that between
// two lanes there are only arrows.
function layOutLanes() {
  for (const lane of lanes) lane.characters = lane.title.length / 2;
  for (const row of rows) {
    lanes[row.lane].characters = Math.max(lanes[row.lane].characters, labelOf(row).length);
  }
  let x = COLUMNS;
  lanes.forEach((lane, index) => {
    lane.side = index === 0 && lanes.length > 1 ? -1 : 1;
    lane.gutter = 10 + lane.slots.length * BAR;
    const words = lane.gutter + CHARACTER * Math.min(lane.characters, MAX_LABEL) + 10;
    lane.x = lane.side < 0 ? x + words : x;
    x = lane.x + (lane.side < 0 ? ARROW : Math.max(words, ARROW));
  });
  return x;
}

function add(parent, name, attributes, text) {
  const element = document.createElementNS(svg.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function addGroup(row, classes) {
  const group = add(svg, "g", { class: classes });
  if (followed !== undefined && row.work !== followed) group.classList.add("dim");
  if (row.work !== undefined) {
    group.classList.add("work");
    group.dataset.work = row.work;
  }
  return group;
}

function addText(parent, x, y, side, text, classes = "") {
  return add(parent, "text", { x, y, "text-anchor": side < 0 ? "end" : "start", class: classes }, text);
}

const microseconds = (row) => (row.time / 1000).toFixed(3);

function drawBar(bar, top) {
  const lane = lanes[bar.row.lane];
  const x = lane.x + lane.side * (7 + bar.slot * BAR) - 2.5;
  const y = Math.max(bar.row.y - top - 5, 0);
  const height = Math.min(bar.bottom - top + 5, scroller.clientHeight) - y;
  const rect = add(addGroup(bar.row, `bar tone${MEMORY}`), "rect", { x, y, width: 5, height, rx: 2 });
  const end = bar.last === undefined ? "the end of the trace" : `${microseconds(rows[bar.last])} us`;
  add(rect, "title", {}, `${bar.row.text}, from ${microseconds(bar.row)} us to ${end}`);
}

function drawArrow(arrow, top) {
  const group = addGroup(arrow.row, arrow.lost ? `lost tone${FAILURE}` : `tone${arrow.row.tone}`);
  const x1 = lanes[arrow.from].x, y1 = arrow.row.y - top, target = lanes[arrow.to].x;
  const x2 = target === x1 ? x1 - 12 * lanes[arrow.from].side : arrow.lost ? (x1 + target) / 2 : target;
  const ends = arrow.arrivals.map((row) => rows[row].y - top);
  for (const y2 of ends.length > 0 ? ends : [y1]) {
    add(group, "line", { x1, y1, x2, y2 });
    const turn = Math.atan2(y2 - y1, x2 - x1) * 180 / Math.PI;
    add(group, "path", {
      d: arrow.lost ? "M-4-4l8 8M-4 4l8-8" : "M-1 0l-8-3v6z",
      transform: `translate(${x2} ${y2}) rotate(${turn})`,
    });
  }
}

function drawRow(row, top) {
  const arrow = arrows[row.arrow], y = row.y - top, work = works[row.work];
  const group = addGroup(row, `tone${arrow?.lost ? FAILURE : row.tone}`);
  addText(group, 100, y + 4, -1, microseconds(row), `tone${QUIET}`);
  addText(group, 112, y + 4, 1, row.qp ?? "", `tone${QUIET}`);
  if (work) addText(group, 184, y + 4, 1, `${work.cq}:${work.cid}`, `tone${QUIET}`);
  const lane = lanes[row.lane], label = labelOf(row);
  const shown = label.length > MAX_LABEL ? `${label.slice(0, MAX_LABEL - 1)}\u2026` : label;
  addText(group, lane.x + lane.side * lane.gutter, y + 4, lane.side, shown);
  if (shown !== label) add(group, "title", {}, label);
  if (row.tone === TIMER) add(group, "path", { d: `M${lane.x - 5} ${y}l5-5 5 5-5 5z` });
}

function drawHeading(width) {
  add(svg, "rect", { class: "heading", width, height: HEADING });
  addText(svg, 100, 17, -1, "time (us)", "heading-text");
  addText(svg, 112, 17, 1, "QP", "heading-text");
  addText(svg, 170, 17, 1, "cq.id:cid", "heading-text");
  for (const { x, title } of lanes) {
    const anchor = lanes.length > 1 ? "middle" : "start";
    add(svg, "text", { x, y: 17, "text-anchor": anchor, class: "heading-text" }, title);
  }
}

function draw() {
  const top = scroller.scrollTop, height = scroller.clientHeight;
  const inView = (first, last) => last >= top && first <= top + height + ROW;
  svg.replaceChildren();
  svg.setAttribute("width", Math.max(pageWidth, scroller.clientWidth));
  svg.setAttribute("height", height);
  for (const { x } of lanes) add(svg, "line", { class: "lane", x1: x, x2: x, y1: 0, y2: height });
  for (const bar of bars) if (inView(bar.row.y, bar.bottom)) drawBar(bar, top);
  for (const arrow of arrows) {
    if (inView(arrow.row.y, (rows[arrow.arrivals.at(-1)] ?? arrow.row).y)) drawArrow(arrow, top);
  }
  for (const row of rows) if (row.text && inView(row.y, row.y)) drawRow(row, top);
  drawHeading(svg.getAttribute("width"));
}

function follow(index) {
  followed = index;
  const work = works[index];
  byId("following").textContent = work
    ? `Following cq.id ${work.cq}, cid ${work.cid} of ${work.host}`
    : "Click to follow a request";
  draw();
}

const troubles = rows.filter((row) => row.tone >= TIMER || arrows[row.arrow]?.fate);

function showNextTrouble() {
  const margin = Math.round(scroller.clientHeight / 3), before = scroller.scrollTop;
  const next = troubles.find((row) => row.y - margin > before + 1);
  if (next) scroller.scrollTop = next.y - margin;
  if (scroller.scrollTop === before) scroller.scrollTop = troubles[0].y - margin;
}

const pageHeight = layOutRows();
layOutBars(pageHeight);
const pageWidth = layOutLanes();
document.title = byId("title").textContent = title;
byId("extent").style.height = `${pageHeight}px`;
byId("trouble").textContent = `Next fault (${troubles.length})`;
byId("trouble").disabled = troubles.length === 0;
byId("trouble").addEventListener("click", showNextTrouble);
svg.addEventListener("click", (event) => {
  const work = event.target.closest(".work")?.dataset.work;
  follow(work === undefined || Number(work) === followed ? undefined : Number(work));
});
scroller.addEventListener("scroll", draw);
window.addEventListener("resize", draw);
follow(undefined);
scroller.focus();

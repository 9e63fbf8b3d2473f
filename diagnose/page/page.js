"use strict";
// Text from the report only ever enters the page as text nodes.

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const cut = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const timeText = (us) => (us >= 1000 ? `${(us / 1000).toFixed(2)} ms` : `${us.toFixed(1)} µs`);
const timeOf = (step) => step.measured_us ?? step.predicted_us;
const timeKind = (step) => (step.measured_us === undefined ? "predicted" : "measured");
const shareOf = (program, step) => (timeOf(step) > 0 ? step.bytes / timeOf(step) / program.peak_bytes_per_us : 0);
const bar = (share, width) => html("span", { class: "bar", style: `width: ${Math.min(share, 1) * width}px` });
const onChoice = (action) => ({ tabindex: 0, click: action, keydown: (event) => event.key === "Enter" && action() });

function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 3);
  return power === 0 ? `${bytes} B` : `${(bytes / 1000 ** power).toFixed(1)} ${"kMG"[power - 1]}B`;
}

// A heading that starts with "#" is that of a column of numbers. A row is its cells, and the attributes of its element.
function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith("#") ? { class: "number" } : {});
  return html("table", {},
    html("tr", {}, headings.map((heading, column) => html("th", kind(column), heading.replace("#", "")))),
    rows.map(([cells, attributes]) =>
      html("tr", attributes ?? {}, cells.map((cell, column) => html("td", kind(column), cell)))));
}

function showSummary(graph, program) {
  const cards = [];
  const card = (title, note, ...body) => cards.push(html("section", {}, html("h2", {}, title, html("small", {}, note)), ...body));
  card("Checks", graph.checks.length ? "" : "none was run",
    graph.checks.map((check) => html("div", {}, `${check.name}: `, html("b", { class: check.status }, check.status),
      html("pre", { class: "dim" }, check.text))),
    html("details", {}, html("summary", {}, counted(graph.files.length, "file")),
      graph.files.map((name) => html("div", {}, html("a", { href: "./" + encodeURI(name) }, name)))));
  if (graph.times.length) {
    const isPredicted = graph.times.some((row) => row.predicted);
    card("Time", isPredicted ? "predicted, without library calls" : "measured",
      table(["executor", "pass", "#time", "#peak memory"], graph.times.map((row) =>
        [[row.executor, row.compute_type, timeText(row.us), bytesText(row.peak_bytes)]])));
  }
  if (program) {
    const count = (kind) => program.steps.filter((step) => step.kind === kind).length;
    card("Rounds", `${counted(count("kernel"), "kernel")} and ${counted(count("library"), "library call")}, for ${program.gpu}`,
      table(["#round", "#before", "#after", ""], program.rounds.map((round, number) =>
        [[number + 1, round.before, round.after, bar(round.after / Math.max(program.nodes, 1), 100)]])));
  }
  if (graph.fallbacks?.length) card("Fallbacks", "PyTorch runs these", html("pre", {}, [...new Set(graph.fallbacks)].join("\n")));
  byId("summary").replaceChildren(...cards);
}

const BOX = { width: 210, gap: 16, line: 15, listed: 4, letters: 28, inRow: 3, rowGap: 38 };

function linesOf(step) {
  const names = step.kind === "library" ? [step.operations[0].split('"')[1]] : step.nodes;
  const lines = [];
  for (const name of names) {
    if (lines.length && lines.at(-1).length + name.length < BOX.letters) lines[lines.length - 1] += " " + name;
    else lines.push(name);
  }
  return lines.length > BOX.listed ? [...lines.slice(0, BOX.listed - 1), `… ${names.length} in all`] : lines;
}

// Rows of bounded width, each step below those that it reads, and near the place where it runs.
function layOut(steps, edges) {
  const sources = steps.map(() => []);
  for (const edge of edges) sources[edge.to].push(edge.from);
  const rows = [];
  const boxes = [];
  steps.forEach((step, number) => {
    let row = sources[number].reduce((least, source) => Math.max(least, boxes[source].row + 1), Math.max(rows.length - 2, 0));
    while (rows[row]?.length >= BOX.inRow) ++row;
    const lines = linesOf(step);
    boxes.push({ number, row, lines, height: BOX.line * (lines.length + (step.kind === "kernel" ? 2 : 1)) + 10 });
    (rows[row] ??= []).push(boxes[number]);
  });
  const pitch = BOX.width + BOX.gap;
  const width = BOX.inRow * pitch + 2 * BOX.gap;
  let y = 4;
  for (const row of rows) {
    const pull = (box) => sources[box.number].reduce((sum, source) => sum + boxes[source].x, 0) / (sources[box.number].length || 1);
    row.sort((a, b) => pull(a) - pull(b));
    row.forEach((box, place) => Object.assign(box, { x: (width + BOX.gap - row.length * pitch) / 2 + place * pitch, y }));
    y += Math.max(...row.map((box) => box.height)) + BOX.rowGap;
  }
  return { boxes, width, height: y };
}

// Returns the function that marks a step and its boundaries.
function draw(program, choose) {
  const joined = new Map();  // one arrow for each pair of steps
  for (const boundary of program.boundaries) {
    const key = `${boundary.from} ${boundary.to}`;
    if (boundary.from !== undefined && !joined.has(key)) joined.set(key, boundary);
  }
  const edges = [...joined.values()];
  const { boxes, width, height } = layOut(program.steps, edges);
  const entering = boxes.map(() => new Map());  // by reason, which has one label
  for (const edge of edges) entering[edge.to].set(edge.reason, edge);

  const endOf = (edge) => {
    const reasons = [...entering[edge.to].keys()];
    return [boxes[edge.to].x + BOX.width * (reasons.indexOf(edge.reason) + 0.5) / reasons.length, boxes[edge.to].y];
  };
  const arrows = edges.map((edge) => {
    const from = boxes[edge.from];
    const [x, y] = endOf(edge);
    const [startX, startY] = [from.x + BOX.width / 2, from.y + from.height];
    const rows = boxes[edge.to].row - from.row;
    // One that skips rows swings out, past the boxes in between.
    const side = rows === 1 ? 0 : (startX + x <= width ? -1 : 1) * BOX.width * 0.85;
    const bend = Math.min((y - startY) * 0.6, 60);
    const path = `M${startX},${startY} C${startX + side},${startY + bend} ${x + side},${y - bend} ${x},${y - 5} v5 m-3,-5 l3,5 l3,-5`;
    return svg("path", { class: `edge ${edge.kind}${rows > 2 ? " long" : ""}`, d: path },
      svg("title", {}, `${edge.producer} → ${edge.consumer}: ${edge.message}`));
  });
  const labels = entering.flatMap((reasons) => [...reasons.values()].map((edge, place) => {
    const [x, y] = endOf(edge);
    return svg("text", { class: `label ${edge.kind}`, x, y: y - 10 - (place % 2) * 12, "text-anchor": "middle" }, edge.reason);
  }));
  const groups = boxes.map((box) => {
    const step = program.steps[box.number];
    const line = (text, number, kind) => svg("text", { x: 8, y: BOX.line * (number + 1) + 1, class: kind }, cut(text, BOX.letters));
    const figures = step.kind === "kernel" ? [`${timeText(timeOf(step))}, ${bytesText(step.bytes)}`] : [];
    return svg("g", { class: `box ${step.kind}`, transform: `translate(${box.x},${box.y})`, ...onChoice(() => choose(box.number)) },
      svg("title", {}, step.name), svg("rect", { width: BOX.width, height: box.height, rx: 6 }), line(step.name, 0, "name"),
      box.lines.map((text, number) => line(text, number + 1, "")), figures.map((text) => line(text, box.lines.length + 1, "dim")));
  });
  byId("drawing").replaceChildren(svg("svg", { width, height }, arrows, groups, labels));
  byId("drawing").scrollTop = 0;
  return (chosen, scrolls) => {
    groups.forEach((group, number) => group.classList.toggle("chosen", number === chosen));
    arrows.forEach((arrow, number) => arrow.classList.toggle("chosen", [edges[number].from, edges[number].to].includes(chosen)));
    if (scrolls) byId("drawing").scrollTop = boxes[chosen].y - byId("drawing").clientHeight / 2;
  };
}

function showStep(program, step) {
  const part = (title, lines) => (lines?.length ? [html("h3", {}, title), html("pre", {}, lines.join("\n"))] : []);
  const share = step.kind === "kernel" ? shareOf(program, step) : 0;
  byId("step-name").replaceChildren(step.name, html("small", {}, `${step.kind} on ${step.device}`));
  byId("step").replaceChildren(
    step.kind !== "kernel" ? "" : html("div", {}, `${timeText(timeOf(step))} ${timeKind(step)} for ${bytesText(step.bytes)}: `,
      html("b", {}, `${Math.round(100 * share)}%`), " of peak bandwidth ", html("span", { class: "error" }, step.not_measured ?? "")),
    ...part("Inputs", step.inputs),
    ...part("Operations", step.nodes.map((name, number) => `${name} = ${step.operations[number]}`)),
    ...part("Source", step.source && [step.source]));
  byId("step").scrollTo(0, 0);
}

function showProgram(program) {
  const choose = (number, scrolls) => {
    mark(number, scrolls);
    showStep(program, program.steps[number]);
  };
  const mark = draw(program, choose);
  const goTo = (number) => onChoice(() => {
    choose(number, true);
    byId("program").scrollIntoView({ block: "start" });
  });

  const kernels = program.steps.map((step, number) => ({ step, number })).filter(({ step }) => step.kind === "kernel");
  kernels.sort((a, b) => timeOf(b.step) - timeOf(a.step));
  byId("kernels").replaceChildren(table(["kernel", "#operations", "#bytes", "#time", "", "#of peak", ""],
    kernels.map(({ step, number }) => [[html("code", {}, step.name), step.nodes.length, bytesText(step.bytes), timeText(timeOf(step)),
      timeKind(step), `${Math.round(100 * shareOf(program, step))}%`, bar(shareOf(program, step), 100)], goTo(number)])));

  const filter = () => {
    const words = byId("filter").value.toLowerCase().split(/\s+/);
    const shown = program.boundaries.filter((each) => {
      const text = [each.producer, each.consumer, each.reason, each.kind, each.message, each.location].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const cost = shown.reduce((sum, each) => sum + each.cost_us, 0);
    byId("boundary-count").replaceChildren(`${shown.length} of ${program.boundaries.length}, ${timeText(cost)} in all, the costliest first`);
    byId("boundaries").replaceChildren(table(["#cost", "value → reader", "reason", "why", "line"], shown.map((each) => [[
      timeText(each.cost_us), html("code", {}, `${each.producer} → ${each.consumer}`),
      html("span", { class: each.kind }, `${each.reason} (${each.kind})`),
      [each.message, html("div", { class: "dim" }, each.hint)],
      html("code", { title: each.location }, each.location.split("/").at(-1))], each.to === undefined ? {} : goTo(each.to)])));
  };
  byId("filter").oninput = filter;
  filter();
  if (program.steps.length) choose(kernels[0]?.number ?? 0, true);
}

const views = report.graphs.flatMap((graph) => (graph.programs.length ? graph.programs : [null]).map((program) => ({ graph, program })));

function show() {
  const chosen = views[Number(location.hash.slice(1))] ?? views[0];
  byId("tabs").replaceChildren(...(views.length > 1 ? views : []).map((view, number) => html("button", {
    "aria-pressed": view === chosen,
    class: view.graph.checks.some((check) => check.status !== "passed") ? "failed" : "",
    click: () => { location.hash = number; },
  }, `${view.graph.name} ${view.program?.title ?? ""}`)));
  byId("program").hidden = !chosen?.program?.steps.length;
  if (!chosen) return byId("summary").replaceChildren("Nothing was compiled.");
  showSummary(chosen.graph, chosen.program);
  if (chosen.program) showProgram(chosen.program);
}

document.title = `${report.title} - fuser report`;
byId("title").replaceChildren(report.title);
addEventListener("hashchange", show);
show();

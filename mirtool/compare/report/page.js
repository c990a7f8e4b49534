"use strict";
// Users' text reaches the page through text nodes and attribute values only, never as markup.

const AS_BEFORE = 0;
const ROWS_PER_CHUNK = 150;
const COLUMN_WIDTH = 300;
const IDLE_COLUMN_WIDTH = 100;
// Strings, comments and symbols are whole tokens, so that nothing inside them is taken for a register.
const TOKEN = /"[^"]*"|;.*|\/\*.*?\*\/|[@&][\w.$-]+|%(?:ir|ir-block|subreg)\.[\w.$-]*|%?(?:bb|stack|fixed-stack|const|jump-table)\.\d+|[%$][\w$-]+|-?\w+|\s+|[^]/g;
const NAME = /^(?:%?bb\.\d+$|%(?!ir\.|ir-block\.|subreg\.).|\$.)/;

const byId = (id) => document.getElementById(id);
const files = JSON.parse(byId("data").textContent);
const functions = files.flatMap((file) => file.functions);
let shown = null;
let litName = null;
let pendingChunk = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const verdictBadge = (verdict) => verdict && element("span", `verdict ${verdict}`, verdict);
// A pass such as phi-elim sets a property in every header, which alone is not worth a look.
const isChanged = (func) =>
  func.passes.some((pass) => pass.rules.length) || func.body.some((row) => row.findLastIndex((cell) => cell !== AS_BEFORE) > 0);

// The list of functions

function listFunctions() {
  let number = 0;
  for (const file of files) {
    file.section = element("section", "", element("h2", "", file.name));
    for (const func of file.functions) {
      const verdicts = func.passes.map((pass) => pass.verdict);
      const rules = func.passes.flatMap((pass) => pass.rules);
      const trouble = func.errors.length ? "failed" : verdicts.find((verdict) => verdict === "unchecked");
      const fired = rules.reduce((sum, [, count]) => sum + count, 0);
      func.file = file.name;
      func.keywords = [func.name, file.name, trouble, ...verdicts, ...rules.map(([rule]) => rule)].join(" ").toLowerCase();
      func.link = element("a", isChanged(func) ? "" : "untouched", element("span", "", func.name));
      func.link.append(verdictBadge(trouble) || element("small", "", fired && String(fired)));
      func.link.href = `#${++number}`;
      func.link.title = `${func.name}: ${counted(fired, "rewrite")}`;
      file.section.append(func.link);
    }
    byId("functions").append(file.section);
  }
}

function filterFunctions() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const changedOnly = byId("changed-functions").checked;
  for (const func of functions) {
    func.link.hidden = (changedOnly && !isChanged(func)) || !words.every((word) => func.keywords.includes(word));
  }
  for (const file of files) file.section.hidden = file.functions.every((func) => func.link.hidden);
  const listed = functions.filter((func) => !func.link.hidden);
  const share = listed.length < functions.length ? `${listed.length.toLocaleString("en")} of ` : "";
  const changed = listed.filter(isChanged).length.toLocaleString("en");
  byId("tally").textContent = `${share}${counted(functions.length, "function")}, ${changed} changed`;
}

// One function's table

function unpacked(row) {
  let left = null;
  return row.map((cell) => (left = cell === AS_BEFORE ? left : cell));
}

function changeAt(row, column) {
  if (column === 0 || row[column] === row[column - 1]) return "";
  if (row[column] === null) return "removed";
  return row[column - 1] === null ? "added" : "changed";
}

// Which tokens the line has gained: those between the common start and end that the old line lacks there.
function newTokens(tokens, old) {
  const shorter = Math.min(tokens.length, old.length);
  let start = 0;
  let end = 0;
  while (start < shorter && tokens[start] === old[start]) start++;
  while (start + end < shorter && tokens.at(-1 - end) === old.at(-1 - end)) end++;
  const kept = new Set(old.slice(start, old.length - end));
  return tokens.map((token, place) => place >= start && place < tokens.length - end && /\w/.test(token) && !kept.has(token));
}

function drawCell(row, column) {
  const change = changeAt(row, column);
  const cell = element("div", change);
  const tokens = row[change === "removed" ? column - 1 : column]?.match(TOKEN) ?? [];
  const isNew = change === "changed" ? newTokens(tokens, row[column - 1].match(TOKEN)) : [];
  let plain = "";
  tokens.forEach((token, place) => {
    const isName = NAME.test(token);
    if (!isName && !isNew[place]) {
      plain += token;
      return;
    }
    const span = element("span", isNew[place] ? "new-word" : "", token);
    if (isName) {
      span.dataset.name = token.replace(/^bb\./, "%bb.");
      span.classList.toggle("lit", span.dataset.name === litName);
    }
    cell.append(plain, span);
    plain = "";
  });
  cell.append(plain);
  if (change === "removed") strikeOut(cell);
  return cell;
}

function strikeOut(cell) {
  const code = cell.firstChild.splitText(cell.firstChild.data.search(/\S|$/));
  const indent = code.previousSibling;
  indent.remove();
  cell.append(indent, element("del", "", ...cell.childNodes));
}

function drawRow(row, passes) {
  const isIdle = (column) => column > 0 && !passes[column - 1].changed;
  const drawn = element("div", "row", ...row.map((_, column) => (isIdle(column) ? element("div") : drawCell(row, column))));
  drawn.classList.toggle("steady", row.every((cell) => cell === row[0]));
  drawn.classList.toggle("label", row.some((cell) => /^bb\.\d/.test(cell)));
  return drawn;
}

function drawTitle(pass, column, body) {
  const counts = [["added", "plus", "+"], ["removed", "minus", "−"], ["changed", "tilde", "~"]].map(([change, style, sign]) => {
    const count = body.filter((row) => changeAt(row, column) === change).length;
    return count && Object.assign(element("span", style, sign + count), { title: `${counted(count, "line")} ${change}` });
  });
  const remark = !counts.some(Boolean) && element("small", "", pass.changed ? "header only" : "no change");
  return element("div", "", element("b", "", pass.name), remark, ...counts, verdictBadge(pass.verdict));
}

function drawRules(pass) {
  const rules = pass.rules.map(([rule, count]) => element("span", "", `${rule} `, element("b", "", String(count))));
  return element("div", "", ...rules, pass.prerequisite && element("span", "", "(prerequisite)"));
}

// A long function arrives chunk by chunk, so that the page keeps answering.
function* drawSections(func, body) {
  for (const [title, rows] of [["", body], ["Changes to the header", func.header.map(unpacked)]]) {
    if (title && rows.length) byId("table").append(element("h2", "", title));
    for (let start = 0; start < rows.length; start += ROWS_PER_CHUNK) {
      const drawn = rows.slice(start, start + ROWS_PER_CHUNK).map((row) => drawRow(row, func.passes));
      const chunk = element("div", "chunk", ...drawn);
      chunk.style.setProperty("--rows", drawn.length);
      byId("table").append(chunk);
      yield;
    }
  }
}

function drawInTurns(chunks) {
  const until = performance.now() + 30;
  while (!chunks.next().done) {
    if (performance.now() > until) {
      pendingChunk = setTimeout(drawInTurns, 0, chunks);
      return;
    }
  }
}

function show(func) {
  clearTimeout(pendingChunk);
  shown?.link.removeAttribute("aria-current");
  shown = func;
  func.link.setAttribute("aria-current", "true");
  func.link.scrollIntoView({ block: "nearest" });
  document.title = `${func.name} – mirtool report`;
  byId("name").textContent = func.name;
  byId("file").textContent = func.file;
  byId("messages").replaceChildren(
    ...func.errors.map((error) => element("p", "error", error)),
    ...func.notes.map((note) => element("p", "", note)),
  );

  const body = func.body.map(unpacked);
  const widths = [COLUMN_WIDTH, ...func.passes.map((pass) => (pass.changed ? COLUMN_WIDTH : IDLE_COLUMN_WIDTH))];
  const table = byId("table");
  table.style.setProperty("--columns", widths.map((width) => (width === COLUMN_WIDTH ? "1fr" : `${width}px`)).join(" "));
  table.style.setProperty("--least-width", `${widths.reduce((sum, width) => sum + width)}px`);
  const titles = func.passes.map((pass, place) => drawTitle(pass, place + 1, body));
  table.replaceChildren(element("div", "row titles", element("div", "", element("b", "", "input")), ...titles));
  if (func.passes.some((pass) => pass.rules.length || pass.prerequisite)) {
    table.append(element("div", "row rules", element("div"), ...func.passes.map(drawRules)));
  }
  byId("scroller").scrollTo(0, 0);
  light(null);
  drawInTurns(drawSections(func, body));
}

function light(name) {
  litName = name;
  for (const span of document.querySelectorAll(".lit")) span.classList.remove("lit");
  if (name === null) {
    byId("lit").textContent = "Click a register to follow it";
    return;
  }
  for (const span of document.querySelectorAll(`[data-name="${CSS.escape(name)}"]`)) span.classList.add("lit");
  byId("lit").textContent = `Following ${name}; Esc clears`;
}

function showAddressed() {
  const func = functions[Number(location.hash.slice(1)) - 1]
    ?? functions.find((candidate) => candidate.errors.length) ?? functions.find(isChanged) ?? functions[0];
  if (func) show(func);
  else byId("name").textContent = "The input has no functions";
}

function filterLines() {
  byId("table").classList.toggle("changed-lines", byId("changed-lines").checked);
}

byId("table").addEventListener("click", ({ target }) => {
  const name = target.dataset.name;
  if (!name) return;
  // Hidden lines come and go with the lit register; the clicked one must stay under the pointer.
  const top = target.getBoundingClientRect().top;
  light(name === litName ? null : name);
  if (target.offsetParent) byId("scroller").scrollBy(0, target.getBoundingClientRect().top - top);
});
byId("filter").addEventListener("input", filterFunctions);
byId("changed-functions").addEventListener("change", filterFunctions);
byId("changed-lines").addEventListener("change", filterLines);
addEventListener("keydown", ({ key }) => key === "Escape" && light(null));
addEventListener("hashchange", showAddressed);

listFunctions();
filterFunctions();
filterLines();
showAddressed();

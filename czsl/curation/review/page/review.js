// Names enter the page only as text nodes. Nothing is shown as decided until the server has saved it.
"use strict";

const $ = (id) => document.getElementById(id);
const LETTERS = "abcdefghijklmnopqrstuvwx";
const CHECKED = "checked photos";
const GLANCE = 300;  // milliseconds, before which a screen cannot have been looked at
const number = (count) => count.toLocaleString("en");
const folded = (text) => text.normalize("NFKC").replace(/[\s._]+/g, " ").trim().toLowerCase();
const address = (image) => `photo?${new URLSearchParams({ name: image })}`;

let facts = null;  // the server's latest word on the folder
let screens = [];  // the first is shown
let fetching = null;
let actions = Promise.resolve();
let drawn = null;
let drawnAt = 0;
let passed = [];  // among the checked photos
const undoable = [];
const chosen = new Set();
const skipped = new Set(JSON.parse(sessionStorage.skipped ?? "[]"));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const isolated = (name) => element("bdi", {}, name);
const key = (text) => element("kbd", {}, text);

/** One at a time and in order, so that no key is lost while a decision is being saved. */
function act(action) {
  actions = actions.then(action).catch((error) => {
    $("status").textContent = "";
    $("problem").textContent = error.message;
  }).then(draw);
}

async function ask(path, content) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The program behind this page does not answer. Have it started again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The program has failed (${response.status}).`);
  facts = { ...facts, ...answer };
  return answer;
}

/** The next round and its photos are fetched while this one is on the screen. */
function fetchAhead() {
  const only = $("only").value;
  const held = [...passed, ...screens.flatMap((screen) => screen.cards.map((card) => card.image))];
  fetching ??= ask("round", { held, skipped: [...skipped], only }).then((round) => {
    if (only !== $("only").value) return;
    for (const screen of round.screens) {
      const first = (card) => screen.cards.findIndex((other) => other.ranked[0] === card.ranked[0]);
      const cards = [...screen.cards].sort((a, b) => first(a) - first(b));
      screens.push({ ...screen, round, cards: cards.map((card) => ({ ...card, picture: element("img", { src: address(card.image), alt: card.image }) })) });
    }
  }).finally(() => (fetching = null));
  return fetching;
}

async function refill() {
  while (screens.length && !screens[0].begun && screens[0].cards.every((card) => skipped.has(card.image))) screens.shift();
  if (!screens.length) {
    await fetching?.catch(() => {});
    if (!screens.length) await fetchAhead();
    if (!screens.length && !facts.finished) setTimeout(() => act(refill), 250);
  }
  if (screens.length && screens[0].round === screens.at(-1).round) fetchAhead().catch(() => {});
}

/** Returns what each card held before, apart from those that were decided elsewhere meanwhile. */
async function save(screen, wanted) {
  if (!wanted.size) return wanted;
  $("status").textContent = "Saving…";
  const changes = [...wanted].map(([card, name]) => [card.image, screen.column, card.saved, name]);
  const { cells } = await ask("save", { changes }).catch((error) => {
    throw new Error(`Not saved. ${error.message} Then try again.`);
  });
  const before = new Map([...wanted.keys()].filter((_, i) => cells[i].written).map((card) => [card, card.saved]));
  [...wanted.keys()].forEach((card, i) => (card.saved = cells[i].name));
  const others = cells.filter((cell) => cell.differs).length;
  $("problem").textContent = others ? `${others} of these had been given another name in another window. That name is kept, and is shown here.` : "";
  $("status").textContent = "Saved.";
  return before;
}

function setSkipped(images, isSkipped) {
  for (const image of images) isSkipped ? skipped.add(image) : skipped.delete(image);
  sessionStorage.skipped = JSON.stringify([...skipped]);
}

function unchoose() {
  chosen.clear();
  $("typed").value = "";
  $("groups").focus({ preventScroll: true });
}

async function rename(cards, name) {
  if (!cards.length) return;
  const [screen] = screens;
  undoable.push({ screen, before: await save(screen, new Map(cards.map((card) => [card, name]))) });
  setSkipped(cards.map((card) => card.image), false);
  unchoose();
}

async function skip() {
  const images = [...chosen].map((card) => card.image).filter((image) => !skipped.has(image));
  const before = await save(screens[0], new Map([...chosen].filter((card) => card.saved).map((card) => [card, ""])));
  undoable.push({ screen: screens[0], before, images });
  screens[0].begun = true;
  setSkipped(images, true);
  unchoose();
}

const undecided = (screen) => screen.cards.filter((card) => !card.saved && !skipped.has(card.image));

/** Only what a person has had before their eyes is confirmed. */
async function confirmAll(screen, keepingLabels) {
  if (!screen || screen !== screens[0] || chosen.size) return;
  const open = undecided(screen), absent = open.filter(({ picture }) => !picture.naturalWidth);
  for (const { picture, image } of absent) if (picture.complete) picture.src = address(image);
  if (absent.length) throw new Error(`Not saved, because ${absent.length} of the photos are not shown yet. Wait, or skip them.`);
  noteSeen();
  const unseen = open.filter((card) => !card.seen).map((card) => card.picture.getBoundingClientRect().top);
  if (unseen.length) {
    scrollBy(0, Math.min(...unseen) - 44);
    $("status").textContent = "Look at these too.";
    return;
  }
  const wanted = new Map(open.map((card) => [card, (keepingLabels && card.label) || card.ranked[0]]));
  undoable.push({ screen, before: await save(screen, wanted) });
  if (open.some((card) => card.saved !== wanted.get(card)) && $("problem").textContent) return;
  if ($("only").value === CHECKED) passed.push(...screen.cards.map((card) => card.image));
  screens.shift();
  unchoose();
  await refill();
}

async function undo() {
  if (!undoable.length) return;
  const { screen, before, images = [] } = undoable.at(-1);
  await save(screen, before);
  undoable.pop();
  setSkipped(images, false);
  screens = [screen, ...screens.filter((other) => other !== screen)];
  unchoose();
  $("status").textContent = "Undone.";
}

/** With a mouse, what is typed next is a name, and no shortcut. */
function pick(card, event) {
  act(() => {
    toggle(card);
    drawPicker();
    if (!chosen.size) unchoose();
    else if (event.pointerType === "mouse") $("typed").focus({ preventScroll: true });
  });
}

function toggle(card) {
  if (card && !chosen.delete(card)) chosen.add(card);
}

/** The likeliest first, and then all others. A typed name that is new follows those that start with it. */
function offers() {
  if (!chosen.size) return [];
  const [card] = chosen, typed = folded($("typed").value), shown = card.saved || card.ranked[0];
  const all = [...new Set([card.label, ...card.ranked, ...[...facts.names[screens[0].column]].sort()])].filter(Boolean);
  if (!typed) return [...all.filter((name) => name !== shown), shown];
  const found = all.filter((name) => folded(name).includes(typed));
  const same = found.find((name) => folded(name) === typed) ?? $("typed").value.trim();
  const begun = found.filter((name) => folded(name).startsWith(typed));
  return [...new Set([...(found.includes(same) ? [same] : []), ...begun, same, ...found])];
}

function drawCard(card, index) {
  const isSkipped = skipped.has(card.image) && !card.saved;
  const other = card.label && card.label !== card.ranked[0] ? card.label : card.ranked[1];
  const photo = element("button", { className: "photo", ariaPressed: chosen.has(card), onclick: (event) => pick(card, event) }, card.picture, key(LETTERS[index]));
  photo.dataset.index = index;
  const quick = other && element("button", { onclick: () => act(() => rename([card], other)) }, other === card.label ? "Keep " : "No, ", isolated(other));
  const caption = card.saved ? ["✓ ", isolated(card.saved)] : isSkipped ? ["Skipped"] : [quick || ""];
  if (card.label && !card.saved) caption.push(element("small", {}, "Labelled ", isolated(card.label)));
  return element("figure", { className: card.saved ? "saved" : isSkipped ? "skipped" : "" }, photo, element("figcaption", {}, ...caption));
}

function drawPicker() {
  $("picker").hidden = !chosen.size;
  const known = new Set(chosen.size ? facts.names[screens[0].column] : []), isTyping = document.activeElement === $("typed");
  $("names").replaceChildren(...offers().slice(0, 300).map((name, i) =>
    element("button", { onclick: () => act(() => rename([...chosen], name)) },
      known.has(name) ? "" : "Add the name ", isolated(name), " ", isTyping ? (i || !$("typed").value ? "" : key("Enter")) : i < 9 ? key(i + 1) : "")));
}

function drawEnd() {
  const again = element("button", { onclick: () => act(() => (setSkipped([...skipped], false), refill())) }, `Show the ${number(skipped.size)} skipped again`);
  const text = facts.finished ? "Every decision is saved. You can close this page." : "More photos are on their way.";
  $("question").textContent = facts.finished ? "Nothing is left to check." : "Looking at the photos…";
  $("groups").replaceChildren(element("p", {}, text, " ", skipped.size ? again : ""));
}

function draw() {
  if (!facts) return;
  const [screen] = screens, focused = document.activeElement.dataset?.index;
  if ($("only").length === 1) $("only").append(...[...Object.keys(facts.names), CHECKED].map((column) => new Option(column, column)));
  const waiting = facts.finished ? "" : ` The model has looked at ${number(facts.seen)} so far.`;
  const unreadable = facts.unreadable ? ` ${number(facts.unreadable)} cannot be read.` : "";
  $("progress").replaceChildren(isolated(facts.folder), `: ${number(facts.checked)} of ${number(facts.photos)} photos checked.${waiting}${unreadable}`);
  if (facts.failure) $("problem").textContent = `The model has stopped: ${facts.failure}`;
  $("confirm").disabled = !screen || chosen.size > 0;
  $("undo").disabled = !undoable.length;
  drawPicker();
  const disputed = screen ? undecided(screen).filter((card) => card.label && card.label !== card.ranked[0]).length : 0;
  $("meaning").textContent = disputed ? `These are right: change ${disputed} of my labels` : "These are right";
  $("keep").hidden = !disputed;
  if (screen !== drawn) {
    scrollTo(0, 0);
    [drawn, drawnAt] = [screen, performance.now()];
  }
  if (!screen) return drawEnd();
  $("question").replaceChildren("Is the ", isolated(screen.column), " right?");
  const groups = new Map();
  screen.cards.forEach((card, index) => groups.set(card.ranked[0], [...(groups.get(card.ranked[0]) ?? []), drawCard(card, index)]));
  $("groups").replaceChildren(...[...groups].map(([name, cards]) =>
    element("section", {}, element("h2", {}, isolated(name)), element("div", { className: "row" }, ...cards))));
  document.querySelector(`[data-index="${focused}"]`)?.focus();
  noteSeen();
}

function noteSeen() {
  const floor = document.querySelector("footer").getBoundingClientRect().top;
  for (const card of drawn?.cards ?? []) {
    const { top, bottom, height } = card.picture.getBoundingClientRect();
    card.seen ||= Math.min(bottom, floor) - Math.max(top, 0) > 0.6 * height;
  }
}

function wantsToConfirm(keepingLabels) {
  const screen = drawn;
  if (performance.now() - drawnAt > GLANCE) act(() => confirmAll(screen, keepingLabels));
}

function onKey(event) {
  const { target } = event, pressed = event.key.toLowerCase(), isTyping = target === $("typed");
  if (pressed === "z" && !isTyping && !event.altKey) act(() => chosen.size || undo());
  else if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  else if (pressed === "escape") act(unchoose);
  else if (pressed === "enter" && isTyping) {
    if (!target.value.trim()) return;
    $("groups").focus({ preventScroll: true });  // at once, since the next key may come before it is saved
    act(() => rename([...chosen], event.shiftKey ? target.value.trim() : offers()[0]));
  } else if (isTyping || target === $("only")) return;
  else if (pressed === "enter") {
    if (target.matches("button:not(#confirm)")) return;
    if (!event.repeat) wantsToConfirm(false);
  } else if (pressed === "y") $("keep").hidden || wantsToConfirm(true);
  else if (pressed === "/") {
    $("picker").hidden = false;
    $("typed").focus({ preventScroll: true });
    act(() => {});
  } else if (pressed === "0") act(() => chosen.size && skip());
  else if (/^[1-9]$/.test(pressed)) act(() => offers()[pressed - 1] && rename([...chosen], offers()[pressed - 1]));
  else if (/^[a-x]$/.test(pressed)) act(() => toggle(screens[0]?.cards[LETTERS.indexOf(pressed)]));
  else return;
  event.preventDefault();
}

addEventListener("keydown", onKey);
addEventListener("click", ({ target }) => target.closest("figcaption, #picker button") && $("groups").focus({ preventScroll: true }));
addEventListener("scroll", noteSeen);
$("typed").oninput = $("typed").onfocus = drawPicker;
$("confirm").onclick = () => wantsToConfirm(false);
$("keep").onclick = () => wantsToConfirm(true);
$("undo").onclick = () => act(undo);
$("skip").onclick = () => act(skip);
$("cancel").onclick = () => act(unchoose);
$("only").onchange = () => act(async () => {
  await fetching?.catch(() => {});
  [screens, passed] = [[], []];
  unchoose();
  await refill();
});
act(refill);

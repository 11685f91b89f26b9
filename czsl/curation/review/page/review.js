// The page of `czsl review`. Users' names enter it only as text nodes, never as markup, and nothing
// is shown as decided until the server has saved it.
//
// A screen asks about one column, such as the attribute, of up to 24 photos. It has a card for each
// photo, with the `image` name, the user's own `label`, the `saved` decision, and the model's names
// in `ranked`, the best first. A round is the screens that the server sends in one response.
"use strict";

const $ = (id) => document.getElementById(id);
const CARD_KEYS = "abcdefghijklmnopqrstuvwx";  // the key that selects each card of a screen
const CHECKED_PHOTOS = "checked photos";  // chosen in place of a column, to go through saved decisions
const EXCLUDED = "excluded";  // the column that sets a photo aside
const MIN_VIEWING_MS = 600;  // longer than a double click, and too short to look at photos

let progress = null;  // the server's latest names, counts and status
let screens = [];  // the first is shown, and the others wait
let pendingFetch = null;  // the promise of a round that is being fetched
let actionQueue = Promise.resolve();
let drawnScreen = null;
let drawnAt = 0;  // when `drawnScreen` first appeared, or was last scrolled to further photos
let lastClick = null;
let ignoreKeysUntil = 0;  // the keys that follow a 0 in the text field may be the rest of a name, such as 007
let isNaming = false;  // whether the person has asked to type a name, which may then start with 0
let revisitedImages = [];  // those that were confirmed again under CHECKED_PHOTOS
const undoStack = [];
const selectedCards = new Set();
const skippedImages = new Set(JSON.parse(sessionStorage.skipped ?? "[]"));

const withCommas = (count) => count.toLocaleString("en");
const photoUrl = (image) => `photo?${new URLSearchParams({ name: image })}`;
const isRevisiting = () => $("only").value === CHECKED_PHOTOS;
const chosenList = () => [$("only").value, $("file").value, $("column").value, $("name").value];
const isOpen = (card) => !skippedImages.has(card.image) && !card.excluded;

/** Return a name in lower case and with plain spaces, so that its spellings compare as equal. */
const normalise = (text) => text.normalize("NFKC").replace(/[\s._]+/g, " ").trim().toLowerCase();

/** Return a new DOM element with these properties and children. */
function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

/** Return a name in a <bdi>, so that one written from right to left does not reorder its neighbours. */
const isolated = (name) => element("bdi", {}, name);

/** Return an element that shows a keyboard shortcut. */
const keyHint = (text) => element("kbd", {}, text);

/** Give the focus to the grid of photos, where keys act as shortcuts. */
const focusPhotos = () => $("groups").focus({ preventScroll: true });

/** Return whether the card has a label of the user's that differs from the model's suggestion. */
const isDisputed = (card) => Boolean(card.label) && card.label !== card.ranked[0];

/** Return the screen's cards that have a suggestion, and are not saved, skipped or set aside. */
const undecidedCards = (screen) => screen.cards.filter((card) => card.ranked.length && !card.saved && isOpen(card));

/**
 * Run an action after all earlier ones, show any error that it throws, and redraw the page.
 * Actions run one at a time and in order, so that no key is lost while a decision is being saved.
 */
function enqueue(action) {
  actionQueue = actionQueue.then(action).catch((error) => {
    $("status").textContent = "";
    $("problem").textContent = error.message;
  }).then(draw);
}

/** Post JSON to the server, update `progress` from its answer, and return the answer. */
async function post(path, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The program behind this page does not answer. Have it started again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The program has failed (${response.status}).`);
  progress = { ...progress, ...answer };
  return answer;
}

/** Append the server's next round to `screens` and start loading its photos, unless that is under way. */
function fetchRound() {
  const list = chosenList();
  const [only, ...search] = list;
  const held = [...revisitedImages, ...screens.flatMap((screen) => screen.cards.map((card) => card.image))];
  pendingFetch ??= post("round", { held, skipped: [...skippedImages], only, search }).then((round) => {
    if (String(list) !== String(chosenList())) return;  // another list was chosen meanwhile
    for (const screen of round.screens) {
      // Cards with the same suggestion stand together.
      const groupPosition = (card) => screen.cards.findIndex((other) => other.ranked[0] === card.ranked[0]);
      const cards = [...screen.cards]
        .sort((a, b) => groupPosition(a) - groupPosition(b))
        .map((card) => ({ ...card, picture: element("img", { src: photoUrl(card.image), alt: card.image }) }));
      screens.push({ ...screen, round, cards });
    }
  }).finally(() => (pendingFetch = null));
  return pendingFetch;
}

/** Fetch a screen to show if there is none, and fetch the next round while the last one is shown. */
async function refillScreens() {
  const isSkippedBeforehand = (screen) => !screen.hasOwnSkips && !isRevisiting() && !screen.cards.some(isOpen);
  while (screens.length && isSkippedBeforehand(screens[0])) screens.shift();
  if (!screens.length) {
    await pendingFetch?.catch(() => {});
    if (!screens.length) await fetchRound();
    if (!screens.length && !progress.finished) setTimeout(() => enqueue(refillScreens), 250);
  }
  if (screens.length && screens[0].round === screens.at(-1).round) fetchRound().catch(() => {});
}

/**
 * Save a Map from cards to their new names, where "" removes a decision. The column may be EXCLUDED.
 * Return a Map of the names that they had before, without cards that were decided elsewhere meanwhile.
 */
async function save(column, nameByCard, undo = false) {
  if (!nameByCard.size) return nameByCard;
  $("status").textContent = "Saving…";
  const field = column === EXCLUDED ? "excluded" : "saved";
  const changes = [...nameByCard].map(([card, name]) => [card.image, column, card[field], name]);
  const { cells } = await post("save", { changes, undo }).catch((error) => {
    throw new Error(`Not saved. ${error.message} Then try again.`);
  });
  const previousNames = new Map();
  [...nameByCard.keys()].forEach((card, i) => {
    if (cells[i].written) previousNames.set(card, card[field]);
    card.isChanged = true;
    card[field] = cells[i].name;
    card.hasConflict = cells[i].differs;
    for (const other of screens.flatMap((screen) => screen.cards)) {
      if (other.image === card.image) other.excluded = card.excluded;
    }
  });
  const conflicts = cells.filter((cell) => cell.differs).length;
  $("problem").textContent = conflicts ? `${conflicts} of these have been decided in another window or list. Those decisions stand, and are marked here.` : "";
  $("status").textContent = "Saved.";
  return previousNames;
}

/** Mark the images as skipped or not. This tab remembers that across a reload. */
function setSkipped(images, isSkipped) {
  for (const image of images) {
    if (isSkipped) skippedImages.add(image);
    else skippedImages.delete(image);
  }
  sessionStorage.skipped = JSON.stringify([...skippedImages]);
}

/** Deselect all cards, and empty the search for a name. */
function clearSelection() {
  selectedCards.clear();
  $("typed").value = "";
  isNaming = false;
  focusPhotos();
}

/** Select the card, or deselect it if it is selected. */
function toggleSelected(card) {
  if (!card) return;
  if (selectedCards.has(card)) selectedCards.delete(card);
  else selectedCards.add(card);
}

/** Save one name as the decision for these cards of the current screen. */
async function assignName(cards, name) {
  if (!cards.length) return;
  const [screen] = screens;
  const previousNames = await save(screen.column, new Map(cards.map((card) => [card, name])));
  undoStack.push({ screen, previousNames });
  setSkipped(cards.map((card) => card.image), false);
  clearSelection();
}

/** Skip the selected photos, and remove any decision that this screen has saved for them. */
async function skipSelected() {
  const [screen] = screens;
  const newlySkipped = [...selectedCards].map((card) => card.image).filter((image) => !skippedImages.has(image));
  const savedCards = [...selectedCards].filter((card) => card.saved);
  const previousNames = await save(screen.column, new Map(savedCards.map((card) => [card, ""])));
  undoStack.push({ screen, previousNames, newlySkipped });
  screen.hasOwnSkips = true;  // so that it stays even if all of its photos are skipped
  setSkipped(newlySkipped, true);
  clearSelection();
}

/** Set these cards' photos aside for good, so that nothing learns from them, or with "" bring them back. */
async function setAside(cards, mark) {
  if (!cards.length) return;
  const [screen] = screens;
  const previousNames = await save(EXCLUDED, new Map(cards.map((card) => [card, mark])));
  undoStack.push({ screen, previousNames, column: EXCLUDED });
  screen.hasOwnSkips = true;
  clearSelection();
}

/**
 * Save the suggestion of every undecided card, or with `keepLabels` its label, and go to the next screen.
 * Only photos that a person has had before their eyes are confirmed. If some have not loaded, this
 * throws. If some have not been in view, it only scrolls to them.
 */
async function confirmScreen(screen, keepLabels, requestedAt) {
  if (!screen || screen !== screens[0] || selectedCards.size || requestedAt < drawnAt) return;
  const cards = undecidedCards(screen);
  const notLoaded = cards.filter(({ picture }) => !picture.naturalWidth);
  for (const { picture, image } of notLoaded) {
    if (picture.complete) picture.src = photoUrl(image);  // it has failed, so try again
  }
  if (notLoaded.length) throw new Error(`Not saved, because ${notLoaded.length} of the photos are not shown yet. Wait, or skip them.`);

  markCardsInView();
  const unviewedTops = cards.filter((card) => !card.wasInView).map((card) => card.picture.getBoundingClientRect().top);
  if (unviewedTops.length) {
    scrollBy(0, Math.min(...unviewedTops) - 44);
    drawnAt = performance.now();
    $("status").textContent = "Look at these too.";
    return;
  }

  const nameByCard = new Map(cards.map((card) => [card, (keepLabels && card.label) || card.ranked[0]]));
  const previousNames = await save(screen.column, nameByCard);
  undoStack.push({ screen, previousNames });
  const hasConflict = cards.some((card) => card.saved !== nameByCard.get(card)) && $("problem").textContent;
  if (hasConflict) return;  // the screen stays, to show what another window has decided
  if (isRevisiting()) {
    // Deciding an untouched card once more keeps another window's Undo from erasing it.
    const repeated = screen.cards.filter((card) => card.wasInView && card.saved && !card.isChanged);
    await post("save", { changes: repeated.map((card) => [card.image, screen.column, "", card.saved]) });
    revisitedImages.push(...screen.cards.map((card) => card.image));
  }
  $("problem").textContent = "";
  screens.shift();
  clearSelection();
  await refillScreens();
}

/** Confirm the drawn screen, unless it appeared too recently to have been looked at. */
function requestConfirm(keepLabels) {
  const screen = drawnScreen;
  const now = performance.now();
  if (now - drawnAt > MIN_VIEWING_MS) enqueue(() => confirmScreen(screen, keepLabels, now));
}

/** Deselect the selected cards. If there are none, take back this tab's latest step, and return to its screen. */
async function undo() {
  if (selectedCards.size) return clearSelection();
  if (!undoStack.length) return;
  const { screen, previousNames, newlySkipped = [], column = screen.column } = undoStack.at(-1);
  const undone = await save(column, previousNames, true);
  undoStack.pop();
  setSkipped(newlySkipped, false);
  screens = [screen, ...screens.filter((other) => other !== screen)];
  clearSelection();
  $("status").textContent = undone.size || newlySkipped.length ? "Undone." : "No decision has changed.";
}

/** Select or deselect a clicked card. After a mouse click, what is typed is a name and not a shortcut. */
function onCardClick(card, event) {
  enqueue(() => {
    toggleSelected(card);
    drawPicker();
    if (!selectedCards.size) clearSelection();
    else if (event.pointerType === "mouse") $("typed").focus({ preventScroll: true });
  });
}

/**
 * Return the names to offer for the selected cards: the likeliest first, and then all others.
 * Typed text filters them. If it is a new name, it is offered after the names that start with it.
 */
function offeredNames() {
  if (!selectedCards.size) return [];
  const [card] = selectedCards;
  const columnNames = [...progress.names[screens[0].column]].sort();
  const names = [...new Set([card.label, ...card.ranked, ...columnNames])].filter(Boolean);
  const query = normalise($("typed").value);
  if (!query) {
    const currentName = card.saved || card.ranked[0];
    return [...names.filter((name) => name !== currentName), currentName].filter(Boolean);
  }
  const containing = names.filter((name) => normalise(name).includes(query));
  const starting = containing.filter((name) => normalise(name).startsWith(query));
  const exact = containing.find((name) => normalise(name) === query);
  const first = exact === undefined ? [...starting, $("typed").value.trim()] : [exact, ...starting];
  return [...new Set([...first, ...containing])];
}

/** Show a card's photo as large as the window allows. */
function enlarge({ image }) {
  $("enlarged-name").textContent = image;
  $("enlarged").replaceChildren(element("img", { src: `${photoUrl(image)}&large`, alt: "" }));
  document.querySelector("dialog").showModal();
}

/** Return a card's figure: its photo, with its decision or a button for the likeliest other name. */
function drawCard(card, index) {
  const properties = { className: "photo", ariaPressed: selectedCards.has(card), onclick: (event) => onCardClick(card, event) };
  const photo = element("button", properties, card.picture, keyHint(CARD_KEYS[index]));
  photo.dataset.index = index;

  const alternative = isDisputed(card) ? card.label : card.ranked[1];
  const caption = element("figcaption");
  let className = "";
  if (card.excluded) {
    className = "skipped";
    caption.append(element("button", { onclick: () => enqueue(() => setAside([card], "")) }, "Set aside. Bring it back"));
  } else if (card.saved) {
    className = "saved";
    caption.append("✓ ", isolated(card.saved));
  } else if (skippedImages.has(card.image)) {
    className = "skipped";
    caption.append("Skipped");
  } else if (alternative) {
    const onclick = () => enqueue(() => assignName([card], alternative));
    caption.append(element("button", { onclick }, alternative === card.label ? "Keep " : "No, ", isolated(alternative)));
  }
  if (card.label && !card.saved) caption.append(element("small", {}, "Labelled ", isolated(card.label)));
  if (card.hasConflict) className += " conflict";
  const file = element("small", { className: "file", title: card.image }, isolated(card.image.split("/").at(-1)));
  const zoom = element("button", { className: "enlarge", ariaLabel: "Enlarge", title: "Enlarge", onclick: () => enlarge(card) }, "+");
  return element("figure", { className }, photo, zoom, file, caption);
}

/** Draw the buttons of the offered names, or hide them if no card is selected. */
function drawPicker() {
  $("picker").hidden = !selectedCards.size;
  $("skip").firstChild.textContent = [...selectedCards].some((card) => card.saved) ? "Remove the decision and skip " : "Skip ";
  const existingNames = new Set(selectedCards.size ? progress.names[screens[0].column] : []);
  const isTyping = document.activeElement === $("typed");

  /** Return the hint of the key that chooses the name at this position, or "" if there is none. */
  function shortcut(position) {
    if (isTyping) return position === 0 && $("typed").value ? keyHint("Enter") : "";
    return position < 9 ? keyHint(position + 1) : "";
  }

  const buttons = offeredNames().slice(0, 300).map((name, position) => {
    const onclick = () => enqueue(() => assignName([...selectedCards], name));
    const prefix = existingNames.has(name) ? "" : "Add the name ";
    return element("button", { onclick }, prefix, isolated(name), " ", shortcut(position));
  });
  $("names").replaceChildren(...buttons);
}

/** Say that no photo is left in this list or that more are coming, and offer the rest and the skipped ones. */
function drawWithoutScreen() {
  const onclick = () => enqueue(() => {
    setSkipped([...skippedImages], false);
    return refillScreens();
  });
  const showSkipped = element("button", { onclick }, `Show the ${withCommas(skippedImages.size)} skipped again`);
  const left = progress.photos - progress.checked;
  const hasRest = progress.finished && left > 0 && $("only").value !== "";
  const goOn = element("button", { onclick: () => chooseList("") }, `Go on with the ${withCommas(left)} photos that are left`);
  const hasNoMatch = isRevisiting() && !revisitedImages.length && chosenList().slice(1).some(Boolean);
  const ending = hasRest ? "This list is finished." : "Nothing is left to check.";
  const heading = hasNoMatch ? "No photo matches this search." : ending;
  const text = progress.finished ? "Every decision is saved." : "More photos are on their way.";
  $("question").textContent = progress.finished ? heading : "Looking at the photos…";
  $("groups").replaceChildren(element("p", {}, text, " ", hasRest ? goOn : "", " ", skippedImages.size ? showSkipped : ""));
}

/** Draw the header's choice of columns and its counts of photos, and show any failure of the model. */
function drawProgress() {
  if ($("only").length === 1) {
    const columns = () => Object.entries(progress.titles).map(([column, title]) => new Option(title, column));
    $("only").append(...columns(), new Option(CHECKED_PHOTOS, CHECKED_PHOTOS));
    $("column").append(new Option("any column", ""), ...columns(), new Option("set aside", EXCLUDED));
  }
  $("search").hidden = !isRevisiting();
  $("unreadable").hidden = !progress.unreadable;
  $("unreadable").firstChild.textContent = `${withCommas(progress.unreadable)} of the files cannot be read`;
  $("unreadable").lastChild.replaceChildren(...progress.unreadable_files.map((file) => element("li", {}, isolated(file))));
  const checked = `: ${withCommas(progress.checked)} of ${withCommas(progress.photos)} photos checked. Labels left: ${withCommas(progress.labels_left)}.`;
  const scored = progress.finished ? "" : ` The model has looked at ${withCommas(progress.seen)} so far.`;
  $("progress").replaceChildren(isolated(progress.folder), checked + scored);
  if (progress.failure) $("problem").textContent = `The model has stopped: ${progress.failure}`;
}

/** Redraw the whole page from the current state. */
function draw() {
  if (!progress) return;
  const [screen] = screens;
  const focusedIndex = document.activeElement.dataset?.index;
  drawProgress();
  $("confirm").disabled = !screen || selectedCards.size > 0;
  $("undo").disabled = !undoStack.length && !selectedCards.size;
  drawPicker();
  const disputedCount = screen ? undecidedCards(screen).filter(isDisputed).length : 0;
  $("meaning").textContent = disputedCount ? `These are right: change ${disputedCount} of my labels` : "These are right";
  $("keep").hidden = !disputedCount;
  if (screen !== drawnScreen) {
    scrollTo(0, 0);
    drawnScreen = screen;
    drawnAt = performance.now();
  }
  if (!screen) return drawWithoutScreen();

  $("question").replaceChildren("Is the ", isolated(progress.titles[screen.column]), " right?");
  const figuresBySuggestion = new Map();
  screen.cards.forEach((card, index) => {
    const [suggestion = ""] = card.ranked;
    if (!figuresBySuggestion.has(suggestion)) figuresBySuggestion.set(suggestion, []);
    figuresBySuggestion.get(suggestion).push(drawCard(card, index));
  });
  const sections = [...figuresBySuggestion].map(([suggestion, figures]) =>
    element("section", {}, element("h2", {}, isolated(suggestion)), element("div", { className: "row" }, ...figures)));
  $("groups").replaceChildren(...sections);
  document.querySelector(`[data-index="${focusedIndex}"]`)?.focus();
  markCardsInView();
}

/** Set `wasInView` on each card whose photo is now mostly in the window and above the footer. */
function markCardsInView() {
  const footerTop = document.querySelector("footer").getBoundingClientRect().top;
  for (const card of drawnScreen?.cards ?? []) {
    const { top, bottom, height } = card.picture.getBoundingClientRect();
    const visibleHeight = Math.min(bottom, footerTop) - Math.max(top, 0);
    if (visibleHeight > 0.6 * height) card.wasInView = true;
  }
}

/** Carry out the keyboard shortcut of a keydown event. Any other key is left to the browser. */
function onKeyDown(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  const isTyping = target === $("typed");
  if (target.closest("dialog, #search")) {
    return;
  } else if (event.timeStamp < ignoreKeysUntil) {
    ignoreKeysUntil = event.timeStamp + MIN_VIEWING_MS;
  } else if (event.repeat && !isTyping && /^(enter|\S)$/.test(key)) {
    // A key that is held down acts once.
  } else if (key === "z" && !isTyping && !event.altKey) {
    enqueue(undo);
  } else if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) {
    return;
  } else if (key === "escape") {
    enqueue(clearSelection);
  } else if (key === "0" && (!isTyping || (!target.value && !isNaming))) {  // A click on a photo focuses the empty field.
    if (isTyping) ignoreKeysUntil = event.timeStamp + MIN_VIEWING_MS;
    enqueue(async () => {
      if (selectedCards.size) await skipSelected();
    });
  } else if (key === "enter" && isTyping) {
    if (!target.value.trim()) return;
    focusPhotos();  // at once, since the next key may come before the name is saved
    enqueue(() => assignName([...selectedCards], event.shiftKey ? target.value.trim() : offeredNames()[0]));
  } else if (isTyping || target === $("only")) {
    return;
  } else if (key === "-") {
    enqueue(() => setAside([...selectedCards], "yes"));
  } else if (key === "+") {
    enqueue(() => selectedCards.size && enlarge([...selectedCards].at(-1)));
  } else if (key === "enter") {
    if (target.matches("button:not(#confirm), summary")) return;
    requestConfirm(false);
  } else if (key === "y") {
    if (!$("keep").hidden) requestConfirm(true);
  } else if (key === "/") {
    isNaming = true;
    $("picker").hidden = false;
    $("typed").focus({ preventScroll: true });
    enqueue(() => {});  // only to redraw
  } else if (/^[1-9]$/.test(key)) {
    enqueue(async () => {
      const name = offeredNames()[key - 1];
      if (name) await assignName([...selectedCards], name);
    });
  } else if (/^[a-x]$/.test(key)) {
    enqueue(() => toggleSelected(screens[0]?.cards[CARD_KEYS.indexOf(key)]));
  } else {
    return;
  }
  event.preventDefault();
}

/** Swallow the second half of a double click, since another button may by then be in its place. */
function onClick(event) {
  const distance = lastClick ? Math.hypot(event.x - lastClick.x, event.y - lastClick.y) : Infinity;
  const isSecondHalf = event.detail && distance < 20 && event.timeStamp - lastClick.timeStamp < MIN_VIEWING_MS;
  if (isSecondHalf) event.stopPropagation();
  else lastClick = event;
  ignoreKeysUntil = 0;
  if (event.target.closest("figcaption button, #picker button, #undo")) focusPhotos();
}

/** Start on another list of photos: those of one column, of every column, or the checked ones. */
function chooseList(only = $("only").value) {
  $("only").value = only;
  enqueue(async () => {
    await pendingFetch?.catch(() => {});
    screens = [];
    revisitedImages = [];
    $("problem").textContent = "";
    selectedCards.clear();
    if (!document.activeElement.closest("#search")) clearSelection();
    await refillScreens();
  });
}

/** Offer the names of the chosen column as a filter, or those of all columns. */
function offerFilterNames() {
  const column = $("column").value;
  const names = column ? progress.names[column] ?? [] : Object.values(progress.names).flat();
  $("name").replaceChildren(new Option("any name", ""), ...[...new Set(names)].sort().map((name) => new Option(name, name)));
}

addEventListener("keydown", onKeyDown);
addEventListener("click", onClick, true);
addEventListener("scroll", markCardsInView);
$("typed").onclick = () => (isNaming = true);
$("typed").oninput = drawPicker;
$("typed").onfocus = drawPicker;
$("confirm").onclick = () => requestConfirm(false);
$("keep").onclick = () => requestConfirm(true);
$("undo").onclick = () => enqueue(undo);
$("skip").onclick = () => enqueue(skipSelected);
$("cancel").onclick = () => enqueue(clearSelection);
$("aside").onclick = () => enqueue(() => setAside([...selectedCards], "yes"));
$("close").onclick = () => document.querySelector("dialog").close();
$("file").oninput = $("name").onchange = () => chooseList();
$("only").onchange = $("column").onchange = () => {
  offerFilterNames();
  chooseList();
};
enqueue(refillScreens);

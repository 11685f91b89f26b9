// The report's interactive parts. Names enter the page only as text nodes, never as markup.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const photos = JSON.parse($("photos").textContent);
const everyImage = data.labels.map((_, image) => image);
const everyPair = Array.from({ length: data.attributes.length * data.objects.length }, (_, pair) => pair);
const trainingImages = new Map(data.seen.map((pair, i) => [pair, data.trainingImages[i]]));

const attributeOf = (pair) => data.attributes[Math.floor(pair / data.objects.length)];
const objectOf = (pair) => data.objects[pair % data.objects.length];
const nameOf = (pair) => `${attributeOf(pair)} ${objectOf(pair)}`;
const answerOf = (image, model = $("model").selectedIndex) => data.models[model][$("world").value][image];
const isRight = (image, model) => answerOf(image, model) === data.labels[image];
const number = (count) => count.toLocaleString("en");
const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%${whole < data.few ? "†" : ""}` : "–");
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => folded(text).split(/[\s._/,;&()]+/).filter(Boolean);
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;  // scripts that mark no end of a word
const has = (name, word) => UNSPACED.test(word) ? folded(name).includes(word) : wordsOf(name).includes(word);
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick, className = "") => element("button", { onclick, className }, text);
const isolated = (name) => element("bdi", {}, name);  // it may be written from right to left

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** Fills `parent` with the first few items, and gives a line that offers the others. */
function paged(parent, items, first, draw) {
  const count = element("span", { className: "note", role: "status" });
  const offers = [button("Show more", () => extend(5 * first)), button("Show all", () => extend(items.length))];
  const show = (more) => {
    const start = parent.children.length;
    for (const item of items.slice(start, start + more)) parent.append(draw(item));
    count.textContent = items.length ? `${number(parent.children.length)} of ${number(items.length)}` : "None";
    for (const offer of offers) offer.hidden = parent.children.length === items.length;
    return parent.children[start];
  };
  const extend = (more) => {
    const added = show(more);  // the keyboard goes on from there
    (added.querySelector("button") ?? Object.assign(added, { tabIndex: -1 })).focus();
  };
  parent.replaceChildren();
  show(first);
  return element("p", { className: "more" }, count, ...offers);
}

/** A column has a `title`, a `value` to sort by, which may be null, and perhaps a `cell`. */
function sortable(caption, columns, rows, order, first) {
  const body = element("tbody");
  let more = element("p");
  const heads = columns.map((column, index) => element("th", { scope: "col" }, button(column.title, () => {
    order.sign = order.index === index ? -order.sign : index ? -1 : 1;
    order.index = index;
    fill();
  })));
  const draw = (row) => element("tr", {}, ...columns.map((column, index) =>
    element(index ? "td" : "th", index ? {} : { scope: "row" }, ...[(column.cell ?? column.value)(row)].flat())));
  const fill = () => {
    const { value } = columns[order.index];
    const compare = (a, b) => (a === null) - (b === null) || order.sign * (order.index ? a - b : collator.compare(a, b));
    heads.forEach((head, index) => (head.ariaSort = index !== order.index ? null : order.sign > 0 ? "ascending" : "descending"));
    const next = paged(body, [...rows].sort((a, b) => compare(value(a), value(b))), first, draw);
    more.replaceWith(next);
    more = next;
  };
  const table = element("table", {}, element("caption", {}, caption), element("thead", {}, element("tr", {}, ...heads)), body);
  const whole = element("div", {}, table, more);
  fill();
  return whole;
}

function card(image, models) {
  const said = (model) => {
    const [className, sign] = isRight(image, model) ? ["right", "✓"] : ["wrong", "✗"];
    const who = models.length > 1 ? `${data.models[model].name}: ` : "";
    return element("div", { className }, `${sign} ${who}`, isolated(nameOf(answerOf(image, model))));
  };
  const picture = image in photos
    ? element("img", { src: `data:image/webp;base64,${photos[image]}`, alt: nameOf(data.labels[image]) })
    : element("div", { className: "absent note" }, "Not in this report");
  const label = element("div", {}, "Label: ", isolated(nameOf(data.labels[image])));
  return element("figure", {}, picture, element("figcaption", {}, label, ...models.map(said), element("small", {}, data.images[image])));
}

/** Mistakes come first, and then the images whose photo is here. */
function gallery(images, models = [$("model").selectedIndex], first = 24) {
  const cards = element("div", { className: "cards" });
  const ordered = [...images].sort((a, b) => isRight(a) - isRight(b) || (b in photos) - (a in photos));
  return [cards, paged(cards, ordered, first, (image) => card(image, models))];
}

function openDialog(title, ...content) {
  $("dialog-title").replaceChildren(title);
  $("dialog-body").replaceChildren(...content);
  document.querySelector("dialog").showModal();
}

const whoAnswers = () => `${$("model").value}, in the ${$("world").value} world`;

function openPair({ pair, images, wrong }) {
  const shown = element("div");
  const show = (some, title, ...more) => {
    const heading = element("p", { className: "more", tabIndex: -1 }, element("strong", {}, ...title), ...more);
    shown.replaceChildren(heading, ...gallery(some));
    return heading;
  };
  const showAll = () => show(images, ["All of its test photos, mistakes first"]);
  const only = (answer, some) => button(nameOf(answer), () =>
    show(some, ["Taken for ", isolated(nameOf(answer))], button("Show all of the pair", () => showAll().focus())).focus(), "link");
  showAll();
  const summary = element("p", {}, `${whoAnswers()}, is right on ${number(images.length - wrong.length)} of ${number(images.length)}.`);
  const columns = [
    { title: "Answer", value: ([answer]) => nameOf(answer), cell: ([answer, own]) => only(answer, own) },
    { title: "Photos", value: ([, own]) => own.length },
    { title: "Share", value: ([, own]) => own.length, cell: ([, own]) => share(own.length, images.length) },
  ];
  const mistakes = [...groupBy(wrong, (image) => answerOf(image))];
  const table = mistakes.length ? [sortable("Mistaken for", columns, mistakes, { index: 1, sign: -1 }, 5)] : [];
  openDialog(nameOf(pair), summary, ...table, shown);
}

function selection() {
  const typed = $("search").value.trim();
  return `${$("kind").value}${typed && ` with “${typed}”`}, as answered by ${whoAnswers()}`;
}

const orders = { pairs: { index: 3, sign: -1 }, attributes: { index: 1, sign: -1 }, objects: { index: 1, sign: -1 } };

function showPairs(isChosen) {
  const byPair = groupBy(everyImage, (image) => data.labels[image]);
  const rows = everyPair
    .filter(isChosen)
    .map((pair) => ({ pair, images: byPair.get(pair) ?? [], wrong: byPair.get(pair)?.filter((image) => !isRight(image)) ?? [] }));
  const right = (row) => row.images.length - row.wrong.length;
  const name = (row) => [
    row.images.length ? button(nameOf(row.pair), () => openPair(row), "link") : nameOf(row.pair),
    element("small", {}, trainingImages.has(row.pair) ? "seen" : "unseen"),
  ];
  const columns = [
    { title: "Pair", value: (row) => nameOf(row.pair), cell: name },
    { title: "Training photos", value: (row) => trainingImages.get(row.pair) ?? 0 },
    { title: "Test photos", value: (row) => row.images.length },
    { title: "Wrong", value: (row) => (row.images.length ? row.wrong.length : null), cell: (row) => (row.images.length ? row.wrong.length : "–") },
    { title: "Right", value: (row) => (row.images.length ? right(row) / row.images.length : null), cell: (row) => share(right(row), row.images.length) },
  ];
  $("pairs").replaceChildren(sortable(`Pairs: ${selection()}`, columns, rows, orders.pairs, 16));
}

function showConfusions(id, partOf, images) {
  const rows = [];
  for (const [truth, own] of groupBy(images, (image) => partOf(data.labels[image]))) {
    for (const [answer, wrong] of groupBy(own, (image) => partOf(answerOf(image)))) {
      if (answer !== truth) rows.push({ truth, answer, wrong, total: own.length });
    }
  }
  const title = (row) => element("span", {}, isolated(row.truth), " taken for ", isolated(row.answer));
  const open = (row) => openDialog(title(row), element("p", {}, `The answers of ${whoAnswers()}.`), ...gallery(row.wrong));
  const columns = [
    { title: "Confusion", value: (row) => `${row.truth} ${row.answer}`, cell: (row) => button(title(row), () => open(row), "link") },
    { title: "Photos", value: (row) => row.wrong.length },
    { title: "Of its photos", value: (row) => row.wrong.length / row.total, cell: (row) => share(row.wrong.length, row.total) },
  ];
  $(id).replaceChildren(sortable(`Confusions among ${id}, in the photos of these pairs`, columns, rows, orders[id], 8));
}

function showDisputes(images) {
  const own = $("model").selectedIndex;
  const rows = data.models.map(({ name }, other) => ({
    name,
    other,
    won: images.filter((image) => isRight(image, own) && !isRight(image, other)),
    lost: images.filter((image) => !isRight(image, own) && isRight(image, other)),
  })).filter(({ other }) => other !== own);
  const closeness = ({ other }) => data.models[own].alike[$("world").value].includes(other)
    ? [element("small", {}, "over all test photos, too close to tell")]
    : [];
  const photosOf = (row, some, winner) => some.length
    ? button(number(some.length), () => openDialog(`Where only ${winner} is right`, ...gallery(some, [own, row.other])), "link")
    : 0;
  const columns = [
    { title: "Other method", value: (row) => row.name, cell: (row) => [row.name, ...closeness(row)] },
    { title: "Only this one is right", value: (row) => row.won.length, cell: (row) => photosOf(row, row.won, $("model").value) },
    { title: "Only the other is right", value: (row) => row.lost.length, cell: (row) => photosOf(row, row.lost, row.name) },
  ];
  const caption = `Photos of these pairs on which ${$("model").value} and another disagree`;
  $("disputes").replaceChildren(...(rows.length ? [sortable(caption, columns, rows, { index: 2, sign: -1 }, 20)] : []));
}

function refresh() {
  const fits = wordsOf($("search").value).map((word) => [data.attributes, data.objects].map((names) => names.map((name) => has(name, word))));
  const isChosen = (pair) => $("kind").value !== (trainingImages.has(pair) ? "unseen" : "seen")
    && fits.every(([attributes, objects]) => attributes[Math.floor(pair / data.objects.length)] || objects[pair % data.objects.length]);
  const images = everyImage.filter((image) => isChosen(data.labels[image]));
  showPairs(isChosen);
  showConfusions("attributes", attributeOf, images);
  showConfusions("objects", objectOf, images);
  showDisputes(images);
}

$("model").append(...data.models.map(({ name }) => element("option", {}, name)));
document.querySelector(".controls").oninput = refresh;
$("close").onclick = () => document.querySelector("dialog").close();
for (const box of document.querySelectorAll(".legend input")) {
  box.autocomplete = "off";
  box.onchange = () => {
    for (const line of box.closest("figure").querySelectorAll(`[data-line="${box.value}"]`)) {
      line.classList.toggle("off", !box.checked);
    }
  };
}
for (const figure of document.querySelectorAll(".chart")) {
  figure.onpointerover = ({ target }) => (figure.querySelector(".value").textContent = target.matches("circle") ? target.textContent : "");
}
refresh();
addEventListener("pageshow", refresh);  // after Back, the browser has restored the controls

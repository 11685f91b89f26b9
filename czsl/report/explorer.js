// The report's interactive parts: the tables and photos of mistakes, and the charts' legends.
// Users' names enter the page only as text nodes, never as markup.
//
// `explorer.script_data` in Python writes the data. An image is an index into the test photos, a
// pair is an index among all attributes × objects, and a model is an index into `data.models`.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const photos = JSON.parse($("photos").textContent);  // base64 thumbnails, of some of the images
const allImages = data.labels.map((_, image) => image);
const allPairs = Array.from({ length: data.attributes.length * data.objects.length }, (_, pair) => pair);
const trainingImages = new Map(data.seen.map((pair, i) => [pair, data.trainingImages[i]]));  // a count for each seen pair
const photoCounts = new Map(data.allImages);  // over all splits, for each pair that has a photo
const collator = new Intl.Collator(undefined, { numeric: true });
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;  // these put no spaces between words

const attributeIndex = (pair) => Math.floor(pair / data.objects.length);
const objectIndex = (pair) => pair % data.objects.length;
const attributeName = (pair) => data.attributes[attributeIndex(pair)];
const objectName = (pair) => data.objects[objectIndex(pair)];
const pairName = (pair) => `${attributeName(pair)} ${objectName(pair)}`;
const withCommas = (count) => count.toLocaleString("en");

/** Return the pair that a model predicts in the selected world. The default is the selected model. */
const predictedPair = (image, model = $("model").selectedIndex) => data.models[model][$("world").value][image];

/** Return whether a model predicts the image's label. The default is the selected model. */
const isRight = (image, model) => predictedPair(image, model) === data.labels[image];

/** Return `part` as a percentage of `whole`, with † if that is only a few photos. */
function percentage(part, whole) {
  if (!whole) return "–";
  return `${Math.round((100 * part) / whole)}%${whole < data.few ? "†" : ""}`;
}

/** Return the text in lower case and without accents, for searching. */
const normalise = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Return the normalised words of the text. */
const splitWords = (text) => normalise(text).split(/[\s\p{Pd}._/,;&()]+/u).filter(Boolean);

/** Return whether the name has this whole word. In a script without spaces, any part of it counts. */
function containsWord(name, word) {
  return UNSPACED_SCRIPT.test(word) ? normalise(name).includes(word) : splitWords(name).includes(word);
}

/** Return a new DOM element with these properties and children. */
function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

const button = (text, onclick, className = "") => element("button", { onclick, className }, text);

/** Return a name in a <bdi>, so that one written from right to left does not reorder its neighbours. */
const isolated = (name) => element("bdi", {}, name);

/** Return a Map from each key to the items that have it. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** Fill `parent` with the first items, and return a paragraph with buttons that show the others. */
function paginate(parent, items, initialCount, drawItem) {
  const status = element("span", { className: "note", role: "status" });
  const buttons = [
    button("Show more", () => appendAndFocus(5 * initialCount)),
    button("Show all", () => appendAndFocus(items.length)),
  ];

  /** Append up to `count` more items, and return the element of the first. */
  function append(count) {
    const start = parent.children.length;
    for (const item of items.slice(start, start + count)) parent.append(drawItem(item));
    status.textContent = items.length ? `${withCommas(parent.children.length)} of ${withCommas(items.length)}` : "None";
    for (const moreButton of buttons) moreButton.hidden = parent.children.length === items.length;
    return parent.children[start];
  }

  /** Append more items, and move the focus to the first, so that the keyboard goes on from there. */
  function appendAndFocus(count) {
    const firstAdded = append(count);
    const target = firstAdded.querySelector("button") ?? Object.assign(firstAdded, { tabIndex: -1 });
    target.focus();
  }

  parent.replaceChildren();
  append(initialCount);
  return element("p", { className: "more" }, status, ...buttons);
}

/**
 * Return a paginated table that is sorted by a click on a column's heading.
 *
 * A column has a `title`, a function `value` that gives a row's sort key, and optionally a function
 * `cell` that gives other content to show. The first column sorts as text and the others as numbers,
 * with null last. `order` has the sorted column's `index` and a `sign`, and is updated in place.
 */
function sortableTable(caption, columns, rows, order, initialCount) {
  const body = element("tbody");
  const headings = columns.map((column, index) => element("th", { scope: "col" }, button(column.title, () => sortBy(index))));
  let pager = element("p");

  /** Sort by a column, or reverse its order. At first, names ascend and numbers descend. */
  function sortBy(index) {
    if (order.index === index) order.sign = -order.sign;
    else order.sign = index === 0 ? 1 : -1;
    order.index = index;
    fill();
  }

  /** Return the <tr> of a row. */
  function drawRow(row) {
    const cells = columns.map((column, index) => {
      const content = [(column.cell ?? column.value)(row)].flat();
      return index === 0 ? element("th", { scope: "row" }, ...content) : element("td", {}, ...content);
    });
    return element("tr", {}, ...cells);
  }

  /** Compare two sort keys in the current order. */
  function compare(a, b) {
    const nullsLast = (a === null) - (b === null);
    return nullsLast || order.sign * (order.index === 0 ? collator.compare(a, b) : a - b);
  }

  /** Draw the first rows in the current order. */
  function fill() {
    const direction = order.sign > 0 ? "ascending" : "descending";
    headings.forEach((heading, index) => (heading.ariaSort = index === order.index ? direction : null));
    const { value } = columns[order.index];
    const sorted = [...rows].sort((a, b) => compare(value(a), value(b)));
    const newPager = paginate(body, sorted, initialCount, drawRow);
    pager.replaceWith(newPager);
    pager = newPager;
  }

  const head = element("thead", {}, element("tr", {}, ...headings));
  const table = element("table", {}, element("caption", {}, caption), head, body);
  const container = element("div", {}, table, pager);
  fill();
  return container;
}

/** Return a figure with a test photo, its label, and the answer of each of the models. */
function photoCard(image, models) {
  const answers = models.map((model) => {
    const [className, sign] = isRight(image, model) ? ["right", "✓"] : ["wrong", "✗"];
    const prefix = models.length > 1 ? `${data.models[model].name}: ` : "";
    return element("div", { className }, `${sign} ${prefix}`, isolated(pairName(predictedPair(image, model))));
  });
  const picture = image in photos
    ? element("img", { src: `data:image/webp;base64,${photos[image]}`, alt: pairName(data.labels[image]) })
    : element("div", { className: "absent note" }, "Not in this report");
  const label = element("div", {}, "Label: ", isolated(pairName(data.labels[image])));
  const fileName = element("small", {}, data.images[image]);
  return element("figure", {}, picture, element("figcaption", {}, label, ...answers, fileName));
}

/** Return a grid of photo cards and its pager. Mistakes go first, and then images with a thumbnail. */
function gallery(images, models = [$("model").selectedIndex], initialCount = 24) {
  const cards = element("div", { className: "cards" });
  const ordered = [...images].sort((a, b) => isRight(a) - isRight(b) || (b in photos) - (a in photos));
  return [cards, paginate(cards, ordered, initialCount, (image) => photoCard(image, models))];
}

/** Open the modal dialog with this title and content. */
function openDialog(title, ...content) {
  $("dialog-title").replaceChildren(title);
  $("dialog-body").replaceChildren(...content);
  document.querySelector("dialog").showModal();
  document.querySelector("dialog").scrollTop = 0;
}

const describeModelAndWorld = () => `${$("model").value}, in the ${$("world").value} world`;

/** Open a dialog with a pair's test photos and the pairs that it is mistaken for. */
function openPairDialog({ pair, images, wrongImages }) {
  const galleryArea = element("div");

  /** Show these images under a heading, and return the heading. */
  function showImages(shownImages, titleParts, ...buttons) {
    const heading = element("p", { className: "more", tabIndex: -1 }, element("strong", {}, ...titleParts), ...buttons);
    galleryArea.replaceChildren(heading, ...gallery(shownImages));
    return heading;
  }

  const showAllImages = () => showImages(images, ["All of its test photos, mistakes first"]);

  /** Show only the images that were taken for `answer`, with a button that leads back to all. */
  function showMistake(answer, mistakenImages) {
    const back = button("Show all of the pair", () => showAllImages().focus());
    showImages(mistakenImages, ["Taken for ", isolated(pairName(answer))], back).focus();
  }

  showAllImages();
  const rightCount = images.length - wrongImages.length;
  const summary = element("p", {}, `${describeModelAndWorld()}, is right on ${withCommas(rightCount)} of ${withCommas(images.length)}.`);
  const rows = [...groupBy(wrongImages, (image) => predictedPair(image))].map(([answer, images]) => ({ answer, images }));
  const columns = [
    { title: "Answer", value: (row) => pairName(row.answer), cell: (row) => button(pairName(row.answer), () => showMistake(row.answer, row.images), "link") },
    { title: "Photos", value: (row) => row.images.length },
    { title: "Share", value: (row) => row.images.length, cell: (row) => percentage(row.images.length, images.length) },
  ];
  const table = rows.length ? [sortableTable("Mistaken for", columns, rows, { index: 1, sign: -1 }, 5)] : [];
  openDialog(pairName(pair), summary, ...table, galleryArea);
}

/** Return the state of the controls in words, for a caption. */
function describeSelection() {
  const query = $("search").value.trim();
  return `${$("kind").value}${query && ` with “${query}”`}, as answered by ${describeModelAndWorld()}`;
}

// Kept here, so that a table stays sorted the same way when the controls change.
const sortOrders = { pairs: { index: 3, sign: -1 }, attributes: { index: 1, sign: -1 }, objects: { index: 1, sign: -1 } };

/** Draw the table of the pairs for which `isSelected` holds, with their photo counts and accuracy. */
function showPairs(isSelected) {
  const imagesByPair = groupBy(allImages, (image) => data.labels[image]);
  const rows = allPairs.filter(isSelected).map((pair) => {
    const images = imagesByPair.get(pair) ?? [];
    return { pair, images, wrongImages: images.filter((image) => !isRight(image)) };
  });
  const rightCount = (row) => row.images.length - row.wrongImages.length;
  const nameCell = (row) => [
    row.images.length ? button(pairName(row.pair), () => openPairDialog(row), "link") : pairName(row.pair),
    element("small", {}, trainingImages.has(row.pair) ? "seen" : "unseen", `, photos in all: ${withCommas(photoCounts.get(row.pair) ?? 0)}`),
  ];
  const columns = [
    { title: "Pair", value: (row) => pairName(row.pair), cell: nameCell },
    { title: "Training photos", value: (row) => trainingImages.get(row.pair) ?? 0 },
    { title: "Test photos", value: (row) => row.images.length },
    {
      title: "Wrong",
      value: (row) => (row.images.length ? row.wrongImages.length : null),
      cell: (row) => (row.images.length ? row.wrongImages.length : "–"),
    },
    {
      title: "Right",
      value: (row) => (row.images.length ? rightCount(row) / row.images.length : null),
      cell: (row) => percentage(rightCount(row), row.images.length),
    },
  ];
  $("pairs").replaceChildren(sortableTable(`Pairs: ${describeSelection()}`, columns, rows, sortOrders.pairs, 16));
}

/**
 * Draw the table of which name is taken for which, among these images.
 * `id` is "attributes" or "objects", and `nameOf` gives that half of a pair.
 */
function showConfusions(id, nameOf, images) {
  const rows = [];
  for (const [label, labelImages] of groupBy(images, (image) => nameOf(data.labels[image]))) {
    for (const [answer, wrongImages] of groupBy(labelImages, (image) => nameOf(predictedPair(image)))) {
      if (answer !== label) rows.push({ label, answer, wrongImages, total: labelImages.length });
    }
  }
  const title = (row) => element("span", {}, isolated(row.label), " taken for ", isolated(row.answer));
  const openRow = (row) => openDialog(title(row), element("p", {}, `The answers of ${describeModelAndWorld()}.`), ...gallery(row.wrongImages));
  const columns = [
    { title: "Confusion", value: (row) => `${row.label} ${row.answer}`, cell: (row) => button(title(row), () => openRow(row), "link") },
    { title: "Photos", value: (row) => row.wrongImages.length },
    { title: "Of its photos", value: (row) => row.wrongImages.length / row.total, cell: (row) => percentage(row.wrongImages.length, row.total) },
  ];
  $(id).replaceChildren(sortableTable(`Confusions among ${id}, in the photos of these pairs`, columns, rows, sortOrders[id], 8));
}

/** Draw the table of the images on which only the selected model, or only another, is right. */
function showDisagreements(images) {
  const selected = $("model").selectedIndex;
  const rows = data.models.map(({ name }, other) => ({
    name,
    other,
    won: images.filter((image) => isRight(image, selected) && !isRight(image, other)),
    lost: images.filter((image) => !isRight(image, selected) && isRight(image, other)),
  })).filter(({ other }) => other !== selected);

  /** Return the other model's name, with a note if its accuracy does not clearly differ. */
  function nameCell(row) {
    const isAlike = data.models[selected].alike[$("world").value].includes(row.other);
    return isAlike ? [row.name, element("small", {}, "over all test photos, too close to tell")] : [row.name];
  }

  /** Return the number of images that `winner` alone gets right, as a button that shows them. */
  function countCell(row, wonImages, winner) {
    if (!wonImages.length) return 0;
    const openImages = () => openDialog(`Where only ${winner} is right`, ...gallery(wonImages, [selected, row.other]));
    return button(withCommas(wonImages.length), openImages, "link");
  }

  const columns = [
    { title: "Other method", value: (row) => row.name, cell: nameCell },
    { title: "Only this one is right", value: (row) => row.won.length, cell: (row) => countCell(row, row.won, $("model").value) },
    { title: "Only the other is right", value: (row) => row.lost.length, cell: (row) => countCell(row, row.lost, row.name) },
  ];
  const caption = `Photos of these pairs on which ${$("model").value} and another disagree`;
  const table = rows.length ? [sortableTable(caption, columns, rows, { index: 2, sign: -1 }, 20)] : [];
  $("disputes").replaceChildren(...table);
}

/** Redraw all tables for the model, the world, the kind of pairs and the search in the controls. */
function refresh() {
  const matchesByWord = splitWords($("search").value).map((word) => ({
    attributes: data.attributes.map((name) => containsWord(name, word)),
    objects: data.objects.map((name) => containsWord(name, word)),
  }));
  const kind = $("kind").value;

  /** Return whether the pair is of the chosen kind and has every word of the search. */
  function isSelected(pair) {
    const pairKind = trainingImages.has(pair) ? "seen" : "unseen";
    if (kind === "with no photo" ? photoCounts.has(pair) : kind !== "all" && kind !== pairKind) return false;
    return matchesByWord.every(({ attributes, objects }) => attributes[attributeIndex(pair)] || objects[objectIndex(pair)]);
  }

  const images = allImages.filter((image) => isSelected(data.labels[image]));
  showPairs(isSelected);
  showConfusions("attributes", attributeName, images);
  showConfusions("objects", objectName, images);
  showDisagreements(images);
}

$("model").append(...data.models.map(({ name }) => element("option", {}, name)));
document.querySelector(".controls").oninput = refresh;
$("close").onclick = () => document.querySelector("dialog").close();

// A checkbox in a chart's legend shows or hides its line.
for (const checkbox of document.querySelectorAll(".legend input")) {
  checkbox.autocomplete = "off";
  checkbox.onchange = () => {
    for (const line of checkbox.closest("figure").querySelectorAll(`[data-line="${checkbox.value}"]`)) {
      line.classList.toggle("off", !checkbox.checked);
    }
  };
}

// The values of the point under the pointer are written below its chart.
for (const figure of document.querySelectorAll(".chart")) {
  figure.onpointerover = ({ target }) => {
    figure.querySelector(".value").textContent = target.matches("circle") ? target.textContent : "";
  };
}

refresh();
addEventListener("pageshow", refresh);  // after Back, the browser has restored the controls' values

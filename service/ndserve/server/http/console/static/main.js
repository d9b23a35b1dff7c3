// Keeps the list of models fresh, and shows the one that the address names.

import { BASE, json, KeyRefusal } from "./api.js";
import { byId, fill, h, hint, problem, refill } from "./dom.js";
import { offerKeys } from "./keys.js";
import { modelList } from "./model-list.js";
import { modelPage } from "./model-page.js";
import { correctAddress, here } from "./place.js";
import { poll } from "./tasks.js";

const BY_NAME = new Intl.Collator("en", { numeric: true });

const main = byId("model");
const showList = modelList(byId("models"), goToModel);

/** @type {{ models: import("./states.js").Entry[], time: Date } | null} */
let listing = null;
/** @type {ReturnType<typeof modelPage> | undefined} */
let page;
/** @type {string | undefined} */
let shownModel;
// The dialog was dismissed, so only the Keys button may open it again.
let lacksKey = false;

async function refresh() {
  if (lacksKey) return;
  try {
    /** @type {{ models: import("./states.js").Entry[] }} */
    const { models } = await json(new URL("models", BASE), { brief: true });
    listing = { models: models.sort((a, b) => BY_NAME.compare(a.name, b.name)), time: new Date() };
  } catch (error) {
    lacksKey = error instanceof KeyRefusal;
    return showOutage(/** @type {Error} */ (error).message);
  }
  refill(byId("connection"));
  show();
}

/** @param {string} cause */
function showOutage(cause) {
  const age = listing && ` The states below are from ${listing.time.toLocaleTimeString()}.`;
  refill(byId("connection"), problem([cause, age]));
  if (!listing) fill(main);
}

function show() {
  if (!listing) return;
  const { models } = listing;
  const first =
    models.find(({ state }) => state === "ready") ??
    models.find(({ state }) => state !== "failed") ??
    models.at(0);
  if (!here().model && first) correctAddress({ model: first.name });
  const { model } = here();
  document.title = model ? `${model} · ndserve` : "ndserve";
  showList(models);

  const entry = models.find(({ name }) => name === model);
  if (page?.name !== entry?.name) {
    page?.close();
    page = entry && modelPage(main, entry.name);
  }
  if (entry) page?.show(entry);
  else refill(main, absence(model));
  // A poll may see a new address before its event comes.
  if (shownModel && model !== shownModel) goToModel();
  shownModel = model;
}

/** @param {string | undefined} name */
function absence(name) {
  return [
    h("h1", { tabindex: -1 }, name ? `No model is named “${name}”` : "This server has no models"),
    hint("The page keeps looking, and shows the model when the server has it."),
  ];
}

function goToModel() {
  main.querySelector("h1")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
byId("skip").addEventListener("click", (event) => {
  // Following the link would take the model out of the address.
  event.preventDefault();
  goToModel();
});
offerKeys(() => {
  lacksKey = false;
  refresh();
});
// A file that misses its target would otherwise replace the page.
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(type, (event) => {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  });
}
poll(refresh);

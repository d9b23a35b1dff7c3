// Keeps the list of models fresh, and shows the one that the address names.

import { BASE, json } from "./api.js";
import { fill, hint, problem } from "./dom.js";
import { askForKey, keyFor } from "./keys.js";
import { serves, showModelList } from "./model-list.js";
import { showModelPage } from "./model-page.js";
import { here, linkTo } from "./place.js";
import { poll } from "./tasks.js";

const main = document.getElementById("model");
const connection = document.getElementById("connection");
const keyButton = document.getElementById("change-key");

let models = null;
// The dialog was dismissed, so only the button may open it again.
let lacksKey = false;

async function refresh() {
  if (lacksKey) return;
  try {
    ({ models } = await json(new URL("models", BASE)));
    fill(connection);
  } catch (error) {
    lacksKey = error.status === 401;
    if (connection.textContent !== error.message) fill(connection, problem(error.message));
    if (!models) fill(main, lacksKey && hint("Press Key to give one."));
  }
  keyButton.hidden = !(lacksKey || keyFor("api"));
  show();
}

function show() {
  if (!models) return;
  if (!here().model && models.length) {
    const first = models.find(serves) ?? models[0];
    history.replaceState(null, "", linkTo({ ...here(), model: first.name }));
  }
  const place = here();
  document.title = place.model ? `${place.model} · ndserve` : "ndserve";
  showModelList(document.getElementById("models"), models, place);
  showModelPage(
    main,
    models.find((model) => model.name === place.model),
    place,
  );
}

keyButton.addEventListener("click", async () => {
  if (!(await askForKey("api", "An admin key serves as an API key too."))) return;
  lacksKey = false;
  await refresh();
});
addEventListener("hashchange", show);
// A file that misses its target would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}
poll(refresh);

// One model: its heading, its load errors, and the views that share its metadata.

import { json, modelUrl } from "./api.js";
import { button, field, fill, h, hint, problem } from "./dom.js";
import { counted } from "./format.js";
import { serves, stateBadge } from "./model-list.js";
import { networkView } from "./network.js";
import { here, linkTo } from "./place.js";
import { trafficView } from "./traffic.js";
import { tryView } from "./try-it.js";

const VIEWS = new Map([
  ["try", { title: "Try it", make: tryView }],
  ["network", { title: "Network", make: networkView }],
  ["traffic", { title: "Traffic", make: trafficView }],
]);

let page = null;

/** `entry` is the model's in GET /models. The page is kept for as long as that stays the same. */
export function showModelPage(main, entry, place) {
  // An eviction must not take away what the user has entered.
  const identity = JSON.stringify([entry, place.model, place.version], (key, value) =>
    key === "state" && value === "idle" ? "ready" : value,
  );
  if (page?.identity !== identity) {
    page?.life.abort();
    page = { identity, life: new AbortController() };
    if (entry) open(main, entry, place.version, page);
    else
      fill(
        main,
        hint(place.model ? `No model is named “${place.model}”.` : "This server has no models."),
      );
  }
  if (entry)
    main.querySelector("header .state").replaceWith(stateBadge(pick(entry, place.version)));
  page.showView?.();
}

function pick(entry, picked) {
  return entry.versions.find(({ version }) => version === picked) ?? entry;
}

function open(main, entry, picked, own) {
  const status = pick(entry, picked);
  const facts = h("p", { class: "facts" });
  const body = h("div", { class: "stack" });
  const picker = entry.versions.length > 1 && versionPicker(entry, picked);
  const wasPicking = document.activeElement.id === "version";
  const heading = h("div", { class: "row" }, h("h1", {}, entry.name), stateBadge(status), picker);
  fill(main, h("header", {}, heading, facts), loadErrors(entry), body);
  if (wasPicking && picker) picker.control.focus();

  async function load() {
    const { signal } = own.life;
    try {
      const model = { ...(await json(modelUrl({ name: entry.name, picked }), { signal })), picked };
      fill(
        facts,
        summary(model).map((fact) => h("span", {}, fact)),
      );
      own.showView = tabs(body, model, signal);
      own.showView();
    } catch (error) {
      fill(body, problem(error.message), h("div", {}, button("Try again", load)));
    }
  }
  if (serves(status)) load();
  else if (status.state === "loading") fill(body, hint("It is loading."));
}

function summary(model) {
  const parameters = model.parameters === null ? [] : [counted(model.parameters, "parameter")];
  return [`version ${model.version}`, model.device, model.format, ...parameters];
}

function loadErrors({ versions }) {
  return versions
    .filter(({ error }) => error)
    .map(({ version, state, error }) => {
      const outcome = serves({ state })
        ? "serves its older files, since the new ones failed"
        : "failed";
      return problem([h("strong", {}, `Version ${version} ${outcome} to load`), "\n", error]);
    });
}

function versionPicker(entry, picked) {
  const options = entry.versions.map(({ version, state }) =>
    h("option", { value: version, selected: version === picked }, `${version} (${state})`),
  );
  const onchange = ({ target }) => (location.hash = linkTo({ ...here(), version: target.value }));
  return field(
    "Version",
    h("select", { id: "version", onchange }, h("option", { value: "" }, "default"), options),
  );
}

/** Returns a function that shows the address's view. Each is made once, so it keeps its state. */
function tabs(body, model, signal) {
  const links = new Map();
  const panels = new Map();
  for (const [view, { title }] of VIEWS) {
    links.set(
      view,
      h("a", { href: linkTo({ model: model.name, version: model.picked, view }) }, title),
    );
  }
  fill(body, h("nav", { class: "tabs", "aria-label": "Views" }, [...links.values()]));
  return () => {
    const current = VIEWS.has(here().view) ? here().view : "try";
    if (!panels.has(current))
      panels.set(current, body.appendChild(VIEWS.get(current).make(model, signal)));
    panels.forEach((panel, view) => (panel.hidden = view !== current));
    links.forEach((link, view) =>
      link.setAttribute("aria-current", view === current ? "page" : "false"),
    );
  };
}

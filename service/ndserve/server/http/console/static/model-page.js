// One model: its heading, the notes on its state, and its metadata, which the views share.

import { json, modelUrl } from "./api.js";
import { button, field, fill, h, hint, problem, refill, warning } from "./dom.js";
import { counted } from "./format.js";
import { correctAddress, here, linkTo } from "./place.js";
import { MEANINGS, serves, stateBadge, stateOfModel, stateOfVersion } from "./states.js";
import { modelViews } from "./views.js";

/** @import { Entry, State, Version } from "./states.js" */

/**
 * Fills `main`. `show` is called at every poll, and changes only what the server has changed.
 * @param {HTMLElement} main
 * @param {string} name
 */
export function modelPage(main, name) {
  const heading = h("h1", { tabindex: -1 }, name);
  const badge = h("span", {});
  const select = h("select", { onchange: pick });
  const picker = field("Version", select);
  const facts = h("p", { class: "facts" });
  const notes = h("div", { class: "stack" });
  const progress = h("div", { class: "stack" });
  const views = modelViews(name, heading);
  const header = h("header", {}, h("div", { class: "row" }, heading, badge, picker), facts);
  fill(main, header, notes, progress, views.element);

  // This names the metadata that was last asked for.
  let asked = "";
  // Reading the metadata loads a model that has never been loaded, which may evict others.
  let mayLoad = false;
  /** @type {string | undefined} */
  let lostVersion;

  function pick() {
    lostVersion = undefined;
    location.hash = linkTo({ ...here(), version: select.value });
  }

  /** @param {Entry} entry */
  function show(entry) {
    const picked = entry.versions.find(({ version }) => version === here().version);
    if (here().version && !picked) {
      lostVersion = here().version;
      correctAddress({ version: undefined });
    }
    const shown = picked ?? entry.versions.find(serves) ?? entry.versions[0];
    const state = picked ? stateOfVersion(picked) : stateOfModel(entry);
    refill(badge, stateBadge(state));
    refill(select, versionOptions(entry));
    if (select.value !== (picked?.version ?? "")) select.value = picked?.version ?? "";
    picker.hidden = entry.versions.length < 2 && !picked;
    refill(notes, lostVersion && !picked && lossNote(lostVersion), stateNotes(entry, state));

    if (!serves(shown)) withhold();
    else if (shown.metadata_tag || mayLoad) read(shown);
    else withhold(loadOffer(() => load(shown)));
    views.show();
  }

  /** @param {Content} [content] */
  function withhold(content) {
    asked = "";
    facts.hidden = views.element.hidden = true;
    refill(progress, content);
  }

  /** @param {Version} version */
  function load(version) {
    heading.focus();
    read(version);
  }

  /** @param {Version} version */
  async function read({ version, metadata_tag }) {
    const picked = here().version || undefined;
    const wanted = JSON.stringify([picked, version, metadata_tag]);
    if (wanted === asked) return;
    [asked, mayLoad] = [wanted, true];
    if (views.element.hidden && !progress.querySelector(".problem"))
      refill(progress, hint("Loading…"));
    try {
      /** @type {Model} */
      const model = { ...(await json(modelUrl({ name, picked }))), picked };
      if (wanted !== asked) return;
      refill(facts, summary(model));
      refill(progress);
      facts.hidden = views.element.hidden = false;
      views.show(model);
    } catch (error) {
      if (wanted !== asked) return;
      const cause = /** @type {Error} */ (error).message;
      withhold([problem(cause), hint("The page will try again.")]);
    }
  }

  function close() {
    asked = "";
    views.close();
  }

  withhold();
  return { name, show, close };
}

/** @param {Model} model */
function summary({ version, device, format, parameters }) {
  const size = parameters === null ? [] : [counted(parameters, "parameter")];
  return [`version ${version}`, device, format, ...size].map((fact) => h("span", {}, fact));
}

/** @param {Entry} entry */
function versionOptions({ versions }) {
  const options = versions.map((one) =>
    h("option", { value: one.version }, `${one.version} (${stateOfVersion(one)})`),
  );
  return [h("option", { value: "" }, "default"), options];
}

/** @param {string} version */
function lossNote(version) {
  return warning(`The server has no version ${version}, so this page shows the default version.`);
}

/** @type {(entry: Entry, state: State) => Content} */
function stateNotes({ versions }, state) {
  const errors = versions
    .filter(({ error }) => error)
    .map((one) => {
      const subject = serves(one) ? "The new files of version" : "Version";
      return problem([
        h("strong", {}, `${subject} ${one.version} failed to load`),
        "\n",
        one.error,
      ]);
    });
  const tell = state === "stale" ? warning : hint;
  return [state !== "ready" && state !== "failed" && tell(MEANINGS[state]), errors];
}

/** @param {() => void} load */
function loadOffer(load) {
  return [
    hint("Its inputs are not known until it has been loaded, which may make other models idle."),
    h("div", {}, button("Load it", load, { class: "primary" })),
  ];
}

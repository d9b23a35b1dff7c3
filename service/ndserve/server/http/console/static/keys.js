// Asks for the API key and the admin key, and keeps them for as long as the tab lives.

import { byId, h, hint } from "./dom.js";

/** @typedef {"api" | "admin"} Role */

const NAMES = { api: "API key", admin: "Admin key" };
const NEEDS = { api: "This server needs an API key.", admin: "This needs an admin key." };
const REJECTIONS = {
  api: "The server did not accept that API key.",
  admin: "The server did not accept that admin key.",
};

const keysButton = byId("change-keys");
/** @type {Promise<boolean> | null} */
let asking = null;

/**
 * The API key is tried on admin routes too, since it may be an admin key.
 * @param {Role} role
 */
export function keyFor(role) {
  return stored(role) ?? stored("api");
}

/**
 * Resolves to whether there is another key to try. Callers that ask at once share one dialog.
 * @type {(role: Role, refused: string | null) => Promise<boolean>}
 */
export async function askForKey(role, refused) {
  // The user gave a key while the refused call was on its way.
  if (refused !== keyFor(role)) return true;
  const reason = stored(role) ? REJECTIONS[role] : NEEDS[role];
  sessionStorage.removeItem(slot(role));
  keysButton.hidden = false;
  return openDialog(NAMES[role], reason, [role]);
}

/**
 * The message for a call that is left without its key.
 * @param {Role} role
 */
export function lackOfKey(role) {
  return `${NEEDS[role]} Press Keys to give one.`;
}

/**
 * Sets up the Keys button, which appears once the server has asked for a key.
 * @param {() => void} onchange
 */
export function offerKeys(onchange) {
  keysButton.hidden = !keyFor("admin");
  keysButton.addEventListener("click", async () => {
    const advice = "Only a load test needs the admin key. An empty field keeps its present key.";
    if (await openDialog("Keys", advice, ["api", "admin"])) onchange();
  });
}

/** @type {(title: string, reason: string, roles: Role[]) => Promise<boolean>} */
function openDialog(title, reason, roles) {
  asking ??= new Promise((resolve) => {
    const isSingle = roles.length === 1;
    const inputs = roles.map(() => keyInput(isSingle));
    const fields = roles.map((role, index) =>
      h("label", {}, h("span", { class: isSingle && "unseen" }, NAMES[role]), inputs[index]),
    );
    const buttons = [
      h("button", { class: "primary", value: "use" }, isSingle ? "Use this key" : "Use these keys"),
      h("button", { value: "", formnovalidate: true }, "Cancel"),
    ];
    const form = h(
      "form",
      { method: "dialog", class: "stack" },
      h("h2", {}, title),
      h("p", {}, reason),
      fields,
      hint("Keys are kept in this tab only, until the tab is closed."),
      h("div", { class: "row" }, buttons),
    );
    const dialog = h("dialog", { class: "keys", "aria-label": title, onclose }, form);
    function onclose() {
      const given = dialog.returnValue === "use";
      roles.forEach((role, index) => {
        const key = inputs[index].value.trim();
        if (given && key) sessionStorage.setItem(slot(role), key);
      });
      dialog.remove();
      asking = null;
      resolve(given);
    }
    document.body.appendChild(dialog).showModal();
  });
  return asking;
}

/** @param {boolean} required */
function keyInput(required) {
  return h("input", {
    type: "password",
    autocomplete: "off",
    required,
    pattern: "\\s*[!-~]+\\s*",
    title: "ASCII letters, digits and signs, with no spaces",
  });
}

/** @param {Role} role */
function stored(role) {
  return sessionStorage.getItem(slot(role));
}

/**
 * Several servers may share an origin under different prefixes.
 * @param {Role} role
 */
function slot(role) {
  return `ndserve ${role} key for ${location.pathname}`;
}

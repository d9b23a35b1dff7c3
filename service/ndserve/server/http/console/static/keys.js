// Asks for the API key and the admin key, and keeps them for as long as the tab lives.

const TITLES = { api: "API key", admin: "Admin key" };

const dialog = document.getElementById("key-dialog");
const input = document.getElementById("key");
let asking = null;

/** The API key is tried on admin routes too, since it may be an admin key. */
export function keyFor(role) {
  return stored(role) ?? (role === "admin" ? stored("api") : null);
}

/** Resolves to whether a key was given. Callers that ask at once share one dialog. */
export function askForKey(role, reason) {
  asking ??= new Promise((resolve) => {
    document.getElementById("key-title").textContent = TITLES[role];
    document.getElementById("key-reason").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) sessionStorage.setItem(slot(role), input.value.trim());
      input.value = "";
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}

function stored(role) {
  return sessionStorage.getItem(slot(role));
}

// Several servers may share an origin under different prefixes.
function slot(role) {
  return `ndserve ${role} key for ${location.pathname}`;
}

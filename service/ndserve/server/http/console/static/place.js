// What is shown is in the address's fragment, so that it can be linked to and gone back from.

/** The model, version and view, where they are given. */
export function here() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

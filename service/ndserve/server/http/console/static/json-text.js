// Edits JSON as text, which keeps every digit of a large integer.

const STRING = /("(?:[^"\\]|\\.)*")/;

/**
 * Changes the text between the strings, and with `inside` each string too.
 * @type {(text: string, between: (part: string) => string, inside?: (part: string) => string) => string}
 */
export function editAroundStrings(text, between, inside = String) {
  const parts = text.split(STRING);
  return parts.map((part, index) => (index % 2 ? inside(part) : between(part))).join("");
}

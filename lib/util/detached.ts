// Lets a string that is kept for long hold no more memory than its own characters.

/** Returns a flat copy of the text. A string that was cut from a longer one keeps all of that alive. */
export function detached(text: string): string {
  return text.length < 13 ? text : [text[0], text.slice(1)].join("");
}

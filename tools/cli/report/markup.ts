// Builds HTML and SVG in which text from users is always escaped.

import { printable } from "../internal.js";

/** HTML or SVG that is safe to use as it is. Only `markup` makes it, so users' text cannot pass for it. */
class Markup {
  readonly source: string;

  constructor(source: string) {
    this.source = source;
  }
}

export type { Markup };

type Value = Markup | string | number | false | undefined | readonly Value[];

/** A template whose values are escaped, unless they are markup themselves. */
export function markup(parts: TemplateStringsArray, ...values: Value[]): Markup {
  return new Markup(parts.reduce((source, part, at) => source + render(values[at - 1]) + part));
}

function render(value: Value): string {
  if (value === false || value === undefined) return "";
  if (value instanceof Markup) return value.source;
  if (typeof value === "number") return String(Number(value.toFixed(2)));
  if (typeof value !== "string") return value.map(render).join("");
  return printable(value).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

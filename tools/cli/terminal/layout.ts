// Lays out and styles text for a terminal: colours, columns, sections and bars.
import { createRequire } from "node:module";
import { styleText } from "node:util";

export type Style = Parameters<typeof styleText>[0];

const require = createRequire(import.meta.url);
const EIGHTHS = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/** Styles text for standard output, if that is a terminal and the user has not asked for no colour. */
export function paint(style: Style, text: string): string {
  // Node's own test of the stream obeys FORCE_COLOR, which would put escape codes into piped messages.
  const wanted = process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== "dumb";
  return wanted && text !== "" ? styleText(style, text, { validateStream: false }) : text;
}

/** Lines up rows in columns. `align` has an `l` or an `r` for each. The cells must already be printable. */
export function columns(align: string, rows: readonly (readonly string[])[]): string[] {
  const widths = [...align].map((_, at) => rows.reduce((widest, row) => Math.max(widest, widthOf(row[at] ?? "")), 0));
  const pad = (cell: string, at: number): string => {
    const padding = " ".repeat(widths[at] - widthOf(cell));
    return align[at] === "r" ? padding + cell : cell + padding;
  };
  return rows.map((row) => row.map(pad).join("  ").trimEnd());
}

/** Columns under a heading. */
export function table(align: string, heading: readonly string[], rows: readonly (readonly string[])[]): string[] {
  return columns(align, [heading.map((title) => paint("dim", title)), ...rows]);
}

/** Lines under a title, after a blank line; nothing if there are none. */
export function section(title: string, lines: string[]): string[] {
  return lines.length === 0 ? [] : ["", paint("bold", title), ...indent(lines)];
}

export function indent(lines: string[]): string[] {
  return lines.map((line) => line && `  ${line}`);
}

/** Breaks printable text into lines of at most `width` cells: between words, or within a word that is too long. */
export function wrap(text: string, width: number): string[] {
  const lines = [""];
  for (const word of text.split(" ")) {
    const last = lines.length - 1;
    if (lines[last] !== "" && widthOf(`${lines[last]} ${word}`) <= width) {
      lines[last] += ` ${word}`;
      continue;
    }
    if (lines[last] !== "") lines.push("");
    for (const character of word) {
      if (widthOf(lines[lines.length - 1] + character) > width) lines.push("");
      lines[lines.length - 1] += character;
    }
  }
  return lines;
}

/** A bar of up to `cells` characters. Anything above zero shows. */
export function bar(value: number, largest: number, cells: number): string {
  const eighths = value > 0 ? Math.max(1, Math.round((value / largest) * cells * 8)) : 0;
  return "█".repeat(eighths >> 3) + EIGHTHS[eighths & 7];
}

/** The cells that a terminal gives to the text. Loading `string-width` is slow, so plain ASCII does without it. */
export function widthOf(cell: string): number {
  if (/^[ -~]*$/.test(cell)) return cell.length;
  const { default: stringWidth }: typeof import("string-width") = require("string-width");
  return stringWidth(cell);
}

const STYLES = { bold: 1, dim: 2, green: 32, yellow: 33, blue: 34, magenta: 35, cyan: 36 };

export type Style = keyof typeof STYLES;

/** Styles text for standard output, if that is a terminal and the user has not asked for none. */
export function paint(style: Style, text: string): string {
  const wanted = process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== "dumb";
  return wanted && text !== "" ? `\x1b[${STYLES[style]}m${text}\x1b[0m` : text;
}

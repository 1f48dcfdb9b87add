// Rewrites the text of valid JSON without parsing it, so that every digit and escape stays as written.

const SPACE = /\s+/g;
const NUMBER = /-?\d[\d.eE+-]*/g;

export function withoutSpace(json: string): string {
  return outsideStrings(json, (text) => text.replace(SPACE, ""));
}

export function withNumbersQuoted(json: string): string {
  return outsideStrings(json, (text) => text.replace(NUMBER, '"$&"'));
}

/** A pattern for a whole string would take stack for each escape in it, so the quotes are found by hand. */
function outsideStrings(json: string, change: (text: string) => string): string {
  let result = "";
  let at = 0;
  for (let open = json.indexOf('"'); open >= 0; open = json.indexOf('"', at)) {
    let close = open + 1;
    while (close < json.length && json[close] !== '"') close += json[close] === "\\" ? 2 : 1;
    result += change(json.slice(at, open)) + json.slice(open, close + 1);
    at = close + 1;
  }
  return result + change(json.slice(at));
}

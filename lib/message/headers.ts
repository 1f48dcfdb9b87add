// Converts a message's headers between an object and NATS's wire form, in which they are stored.

import type { Headers } from "../api/message.js";
import { quote, StoreError } from "./errors.js";

/** The header of the tombstone that expiry leaves, as NATS names it. */
export const MARKER_REASON = "Nats-Marker-Reason";

const COLON = 0x3a;
const NAME = /^[!-9;-~]+$/;
const FORBIDDEN_IN_VALUE = /[\r\n\p{Cs}]/u;

/**
 * Checks headers and returns their wire form, or undefined if they hold no values. Headers that are surely over
 * `maxBytes` are refused before that form is built.
 */
export function encodeHeaders(headers: Headers, maxBytes: number = Number.POSITIVE_INFINITY): Buffer | undefined {
  if (Object.prototype.toString.call(headers) !== "[object Object]") {
    throw invalid(`headers must be a plain object of strings, not ${quote(headers)}`);
  }
  let lines = "";
  let length = 0;
  for (const name of Object.keys(headers)) {
    if (!NAME.test(name)) throw invalid(`the name ${quote(name)} must be printable ASCII with no space or colon`);
    const values = headers[name];
    const list = Array.isArray(values) ? values : [values];
    for (const value of list) {
      if (typeof value !== "string") throw invalid(`${quote(name)} must be a string or strings, not ${quote(value)}`);
      if (FORBIDDEN_IN_VALUE.test(value)) {
        throw invalid(`${quote(name)} holds a line break or a lone surrogate; escape it, or move it to the payload`);
      }
      length += name.length + value.length + 4;
      if (length > maxBytes) {
        const problem = `The message's headers alone are over the stream's maxMessageSize of ${maxBytes}`;
        throw new StoreError("MESSAGE_TOO_LARGE", `${problem}. Shorten them, or raise that.`);
      }
    }
    // Most names have one value, for which a join is a needless cost.
    if (list.length > 0) lines += `${name}: ${list.length === 1 ? list[0] : list.join(`\r\n${name}: `)}\r\n`;
  }
  return lines === "" ? undefined : Buffer.from(`NATS/1.0\r\n${lines}\r\n`);
}

// The engine has to look up each new string before it can name a property, so a line reuses the last message's name.
const lastNames = new Array<string>(32).fill("");

/** Decodes the wire form. A name that has one value gives a string, and a name that has several gives an array. */
export function decodeHeaders(wire: string): Headers {
  const headers: Headers = {};
  for (let start = endOfLine(wire, 0) + 2, end = 0, line = 0; start < wire.length; start = end + 2, line++) {
    end = endOfLine(wire, start);
    let colon = start;
    while (colon < end && wire.charCodeAt(colon) !== COLON) colon++;
    if (colon === start || colon === end) continue;
    const slot = line % lastNames.length;
    const found = wire.slice(start, colon);
    if (found !== lastNames[slot]) lastNames[slot] = found;
    const name = lastNames[slot];
    const value = wire.slice(wire[colon + 1] === " " ? colon + 2 : colon + 1, end);
    if (!(name in headers)) headers[name] = value;
    else addAgain(headers, name, value);
  }
  return headers;
}

function endOfLine(wire: string, start: number): number {
  const end = wire.indexOf("\r\n", start);
  return end < 0 ? wire.length : end;
}

/** Adds a value under a name that the headers have already, or inherit. */
function addAgain(headers: Headers, name: string, value: string): void {
  const earlier = Object.hasOwn(headers, name) ? headers[name] : undefined;
  if (Array.isArray(earlier)) earlier.push(value);
  else {
    // The property is defined rather than assigned, so "__proto__" is only a header.
    const values = earlier === undefined ? value : [earlier, value];
    Object.defineProperty(headers, name, { value: values, enumerable: true, writable: true, configurable: true });
  }
}

function invalid(problem: string): StoreError {
  return new StoreError("INVALID_ARGUMENT", `Invalid header: ${problem}.`);
}

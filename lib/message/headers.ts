// Converts a message's headers between an object and NATS's wire form, in which they are stored.

import type { Headers } from "../api/message.js";
import { quote, StoreError } from "./errors.js";

/** The header of the tombstone that expiry leaves, as NATS names it. */
export const MARKER_REASON = "Nats-Marker-Reason";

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
  for (const [name, values] of Object.entries(headers)) {
    if (!NAME.test(name)) throw invalid(`the name ${quote(name)} must be printable ASCII with no space or colon`);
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
    if (list.length > 0) lines += `${name}: ${list.join(`\r\n${name}: `)}\r\n`;
  }
  return lines === "" ? undefined : Buffer.from(`NATS/1.0\r\n${lines}\r\n`);
}

/** Decodes the wire form. A name that has one value gives a string, and a name that has several gives an array. */
export function decodeHeaders(wire: string): Headers {
  const found = new Map<string, string | string[]>();
  for (const line of wire.split("\r\n").slice(1)) {
    const colon = line.indexOf(":");
    if (colon < 1) continue;
    const name = line.slice(0, colon);
    const value = line.slice(line[colon + 1] === " " ? colon + 2 : colon + 1);
    const earlier = found.get(name);
    if (Array.isArray(earlier)) earlier.push(value);
    else found.set(name, earlier === undefined ? value : [earlier, value]);
  }
  // fromEntries defines properties rather than assigning them, so "__proto__" is only a header.
  return Object.fromEntries(found);
}

function invalid(problem: string): StoreError {
  return new StoreError("INVALID_ARGUMENT", `Invalid header: ${problem}.`);
}

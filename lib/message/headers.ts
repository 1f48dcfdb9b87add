// Converts a message's headers between an object and NATS's wire form, in which they are stored.

import type { Headers } from "../api/message.js";
import { quote, StoreError } from "./errors.js";

/** The header of the tombstone that expiry leaves, as NATS names it. */
export const MARKER_REASON = "Nats-Marker-Reason";

const NAME = /^[!-9;-~]+$/;
const FORBIDDEN_IN_VALUE = /[\r\n\p{Cs}]/u;

/** Checks headers and returns their wire form, or undefined if they hold no values. */
export function encodeHeaders(headers: Headers): Buffer | undefined {
  if (Object.prototype.toString.call(headers) !== "[object Object]") {
    throw invalid(`headers must be a plain object of strings, not ${quote(headers)}`);
  }
  let lines = "";
  for (const [name, values] of Object.entries(headers)) {
    if (!NAME.test(name)) throw invalid(`the name ${quote(name)} must be printable ASCII with no space or colon`);
    for (const value of Array.isArray(values) ? values : [values]) {
      if (typeof value !== "string") throw invalid(`${quote(name)} must be a string or strings, not ${quote(value)}`);
      if (FORBIDDEN_IN_VALUE.test(value)) {
        throw invalid(`${quote(name)} holds a line break or a lone surrogate; escape it, or move it to the payload`);
      }
      lines += `${name}: ${value}\r\n`;
    }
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

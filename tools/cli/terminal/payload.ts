// Shows a payload safely in a terminal.

import { isUtf8 } from "node:buffer";
import type { Message } from "../../../lib/index.js";
import { UsageError } from "../failure.js";
import { asBuffer, printable } from "../internal.js";

const LINE_FEED = 0x0a;

/** Refuses to send exact bytes to a terminal. */
export function checkRawOutput({ raw }: { raw?: boolean }): void {
  if (raw && process.stdout.isTTY) {
    throw new UsageError("--raw could send control codes to this terminal. Send the output to a file or a pipe.");
  }
}

/** The exact payloads, each followed by a line feed. */
export function rawLines(messages: readonly Message[]): Buffer {
  const length = messages.reduce((sum, { data }) => sum + data.length + 1, 0);
  const lines = Buffer.allocUnsafe(length);
  let end = 0;
  for (const { data } of messages) {
    lines.set(data, end);
    end += data.length;
    lines[end++] = LINE_FEED;
  }
  return lines;
}

/** The `payloadLine` of each. Most payloads need no escapes, and it is quicker to find that out for all at once. */
export function payloadLines(messages: readonly Message[]): Buffer | string {
  const raw = rawLines(messages);
  const text = raw.toString("latin1");
  if (!/[^ -~\n]/.test(text) && text.split("\n").length === messages.length + 1) return raw;
  return messages.map(({ data }) => `${payloadLine(data)}\n`).join("");
}

/** A payload as one line that a terminal will only display. Tabs stay; binary data shows as `\xNN`. */
export function payloadLine(data: Uint8Array): string {
  const bytes = asBuffer(data);
  if (!isUtf8(bytes)) {
    return bytes.toString("latin1").replace(/[^ -~]/g, (byte) => `\\x${Buffer.from(byte, "latin1").toString("hex")}`);
  }
  const text = bytes.toString();
  if (!/[^ -~]/.test(text)) return text;
  return text.replaceAll("\n", "\\n").replaceAll("\r", "\\r").split("\t").map(printable).join("\t");
}

// Shows a payload safely in a terminal.

import { isUtf8 } from "node:buffer";
import { UsageError } from "../failure.js";
import { asBuffer, printable } from "../internal.js";

/** Refuses to send exact bytes to a terminal. */
export function checkRawOutput({ raw }: { raw?: boolean }): void {
  if (raw && process.stdout.isTTY) {
    throw new UsageError("--raw could send control codes to this terminal. Send the output to a file or a pipe.");
  }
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

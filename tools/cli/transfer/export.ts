// Writes a stream to a file that `import` can restore.

import { createWriteStream } from "node:fs";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import type { Job, ReadOptions, Stream } from "../../../lib/index.js";
import { writeWhole } from "../files.js";
import { write } from "../terminal/output.js";
import { endLine, messageLine, startLine } from "./format.js";

/** Writes the stream, as it was when the export began, to a file or to standard output for `-`. Gives the count. */
export async function exportStream(
  stream: Stream,
  file: string,
  { onProgress, ...reading }: Job & Pick<ReadOptions, "onDamage">,
): Promise<number> {
  const state = await stream.state();
  const { messages, lastSeq } = state;
  let written = 0;
  async function* text(): AsyncGenerator<string> {
    yield `${startLine(stream.name, stream.config, await stream.schedules())}\n`;
    for await (const batch of lastSeq > 0 ? stream.read({ ...reading, to: lastSeq }).batches() : []) {
      yield batch.map((message) => `${messageLine(message)}\n`).join("");
      written += batch.length;
      onProgress?.(written, messages);
    }
    yield `${endLine(written, state)}\n`;
  }

  if (file === "-") {
    for await (const chunk of text()) await write(chunk);
  } else {
    await writeWhole(file, (target, flush) => {
      const packing = /\.gz$/i.test(file) ? [createGzip()] : [];
      return pipeline([Readable.from(text(), { objectMode: false }), ...packing, createWriteStream(target, { flush })]);
    });
  }
  return written;
}

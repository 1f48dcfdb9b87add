// Estimates what each codec would save, from a sample of a stream's payloads.

import type { Stream } from "../../../lib/index.js";
import { loadClock, loadCodecs } from "../internal.js";
import { type Estimate, sum } from "./model.js";

// As a sealed block compresses them.
const CHUNK_BYTES = 64 * 1024;
const CHUNKS = 16;

/** Tries each codec, at its default level, on payloads from all along the stream. Empty if there are none. */
export async function estimate(stream: Stream): Promise<Estimate[]> {
  const runs = await sample(stream);
  if (runs.length === 0) return [];
  const chunks = runs.map((payloads) => Buffer.concat(payloads));
  const sampledBytes = sum(chunks, (chunk) => chunk.length);
  const { CODECS, pack, encodeFields } = await loadCodecs();
  const clock = await loadClock();
  const estimates: Estimate[] = [];
  for (const codec of CODECS) {
    let compressedBytes = 0;
    for (const chunk of chunks) compressedBytes += (await pack(chunk, codec, undefined, clock)).length;
    if (codec === "fields") {
      // Its chunks are as large as the whole sample.
      const lengths = Uint32Array.from(runs.flat(), ({ length }) => length);
      const split = await encodeFields(
        Buffer.concat(chunks),
        lengths,
        new Uint32Array(lengths.length),
        undefined,
        clock,
      );
      compressedBytes = Math.min(compressedBytes, split?.packed.length ?? compressedBytes);
    }
    estimates.push({ codec, sampledBytes, compressedBytes });
  }
  return estimates;
}

async function sample(stream: Stream): Promise<Uint8Array[][]> {
  const { firstSeq, lastSeq } = await stream.state();
  const runs: Uint8Array[][] = [];
  let from = Math.max(1, firstSeq);
  for (let taken = 1; taken <= CHUNKS && from <= lastSeq; taken++) {
    const payloads: Uint8Array[] = [];
    let bytes = 0;
    for await (const { seq, data } of stream.read({ from, limit: CHUNK_BYTES, onDamage: () => {} })) {
      from = seq + 1;
      if (data.length > 0) payloads.push(data.subarray(0, CHUNK_BYTES - bytes));
      bytes += data.length;
      if (bytes >= CHUNK_BYTES) break;
    }
    if (bytes > 0) runs.push(payloads);
    from = Math.max(from, firstSeq + Math.floor(((lastSeq - firstSeq) * taken) / CHUNKS));
  }
  return runs;
}

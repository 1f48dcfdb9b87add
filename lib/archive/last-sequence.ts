// Finds a stream's last sequence in the bytes of its newest block, without opening the stream.

import { ENVELOPE_BYTES, Envelopes } from "../block/envelope.js";
import { decodeFrame } from "../block/frame.js";
import { FIRST_FRAME_OFFSET, type FileHeader } from "../block/header.js";
import type { StoreSite } from "../local/backend.js";

/** `bytes` are the end of an active block, from the start of the file or of a frame at `offset`. */
export async function lastSequence(
  header: FileHeader,
  bytes: Buffer,
  offset: number,
  site: StoreSite,
): Promise<number> {
  const envelopes = new Envelopes(header, { key: site.key(), acceptsPlain: true });
  let last = Math.max(0, FIRST_FRAME_OFFSET - offset);
  for (let at = last; at + ENVELOPE_BYTES < bytes.length; at += ENVELOPE_BYTES + bytes.readUInt32LE(at + 4)) last = at;
  // Only damage makes it necessary to search.
  const body =
    envelopes.unwrap(bytes.subarray(last), offset + last) ??
    [...envelopes.split(bytes, offset)].findLast((each) => each.body)?.body;
  return body ? (await decodeFrame(body, site.clock)).chunk.columns.lastSeq : header.lastSeq;
}

// A sequence that a stream has reached, in a form that a restore can pass on without the store's key.

import type { Aead } from "../../crypto/aead.js";
import type { StoreKey } from "../../crypto/store-key.js";

/** In an encrypted store it is encrypted too, as the folder does not show how many messages there are. */
export type SequenceMark = number | string;

const NO_BYTES = new Uint8Array();

export function markOf(seq: number, streamId: string, key: StoreKey | undefined): SequenceMark {
  if (!key) return seq;
  const plain = Buffer.alloc(8);
  plain.writeBigUInt64LE(BigInt(seq));
  return Buffer.concat(aeadOf(streamId, key).seal([plain], NO_BYTES)).toString("base64");
}

/** Returns 0 if the mark is not one of this stream's. */
export function sequenceOf(mark: unknown, streamId: string, key: StoreKey | undefined): number {
  if (typeof mark !== "string") return Number.isSafeInteger(mark) ? (mark as number) : 0;
  return Number((key && aeadOf(streamId, key).open(Buffer.from(mark, "base64"), NO_BYTES))?.readBigUInt64LE() ?? 0);
}

function aeadOf(streamId: string, key: StoreKey): Aead {
  return key.forFile(Buffer.from(streamId, "hex"), `reached/${streamId}`);
}

import { createHash } from "node:crypto";
import { StoreError } from "../../message/errors.js";
import { loadPackage } from "../../util/packages.js";

export const CHECKSUM_BYTES = 8;

/** HighwayHash-64 of the parts, joined. */
export type Checksum = (...parts: Uint8Array[]) => Uint8Array;

/** The server keys each checksum with the SHA-256 of the name of what it covers. */
export async function checksumFor(name: string): Promise<Checksum> {
  const { WasmHighwayHash } = loadHasher();
  const highway = await WasmHighwayHash.loadModule();
  const key = createHash("sha256").update(name).digest();
  return (...parts) => {
    const hash = highway.create(key);
    for (const part of parts) hash.append(part);
    return hash.finalize64();
  };
}

function loadHasher(): typeof import("highwayhasher") {
  try {
    return loadPackage("highwayhasher");
  } catch (cause) {
    const wayOut = 'Run "npm install highwayhasher" beside the program or its bundle.';
    throw new StoreError("UNSUPPORTED", `The checksum of nats-server's files could not load. ${wayOut}`, { cause });
  }
}

/** Whether `bytes` holds this checksum at `offset`. */
export function holdsChecksum(bytes: Uint8Array, offset: number, checksum: Uint8Array): boolean {
  for (let i = 0; i < CHECKSUM_BYTES; i++) if (bytes[offset + i] !== checksum[i]) return false;
  return true;
}

// The wrapped key of an encrypted store. It lies apart from the snapshots, so that the present secret opens them all
// and an earlier secret opens none. Nothing could rebuild it, so it is kept twice.

import { type Fields, parseObject } from "../local/meta/mirrored-json.js";
import { KEYS, listObjects, NONE } from "./listing.js";
import { DamagedObject, hashOf } from "./pieces.js";
import type { Target } from "./target.js";

const HASH_BYTES = 16;

/** The signature is made with the store key, which a change of secret leaves as it is. */
export function keyIdOf(encryption: unknown): string {
  return encryption ? Buffer.from(String((encryption as Fields).signature), "base64").toString("hex", 0, 8) : NONE;
}

export async function putKey(target: Target, stamp: string, encryption: unknown): Promise<void> {
  const json = Buffer.from(JSON.stringify(encryption));
  const bytes = Buffer.concat([json, Buffer.from(await hashOf(json))]);
  for (const copy of [1, 2]) await target.put(`${KEYS}/${stamp}.${keyIdOf(encryption)}.${copy}`, bytes);
}

/** Of these names in order, returns the copies of the key's newest wrapping. */
export function newestCopies(names: readonly string[], keyId: string): string[] {
  const all = names.filter((name) => name.split(".")[1] === keyId);
  return all.filter((name) => name.split(".")[0] === all.at(-1)?.split(".")[0]);
}

/** Returns undefined if the object is missing or damaged. */
export async function readKeyCopy(target: Target, name: string): Promise<Fields | undefined> {
  const bytes = await target.get(name);
  const json = bytes?.subarray(0, -HASH_BYTES);
  const isSound = json && (await hashOf(json)) === bytes?.subarray(-HASH_BYTES).toString();
  return isSound ? parseObject(json.toString()) : undefined;
}

/** Returns the member `encryption` of `store.json`. */
export async function readKey(target: Target, keyId: string): Promise<Fields | undefined> {
  if (keyId === NONE) return undefined;
  const names = newestCopies(await listObjects(target, KEYS), keyId);
  for (const name of names) {
    const encryption = await readKeyCopy(target, name);
    if (encryption) return encryption;
  }
  throw new DamagedObject(names[0] ?? `${KEYS}/*.${keyId}.1`, names[0] ? await target.get(names[0]) : undefined);
}

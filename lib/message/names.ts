// The rules for the names of streams and consumers, which are also used as the names of their folders and files.

import { quote, StoreError } from "./errors.js";

export const MAX_NAME_BYTES = 255;
// These are the characters that JetStream forbids, and those that a file system would refuse or treat specially.
const FORBIDDEN = /[\s\p{Cc}\p{Cf}\p{Cs}.*>/\\<:"|?]/u;
const WINDOWS_DEVICE = /^(con|prn|aux|nul|conin\$|conout\$|com[0-9¹²³]|lpt[0-9¹²³])$/i;

export function isName(name: unknown): name is string {
  return problemWith(name) === undefined;
}

/** Throws `INVALID_NAME` unless the name is safe as a file name on every platform. */
export function checkName(name: unknown, kind: "stream" | "consumer" | "schedule"): asserts name is string {
  const problem = problemWith(name);
  if (problem) throw new StoreError("INVALID_NAME", `${quote(name)} is not a valid ${kind} name: ${problem}.`);
}

/** Throws `INVALID_NAME` if a file system that ignores case would take a new name for an existing one. */
export function checkNameIsDistinct(name: string, existing: Iterable<string>, kind: "stream" | "consumer"): void {
  const folded = fold(name);
  for (const other of existing) {
    if (other === name || fold(other) !== folded) continue;
    const problem = `The ${kind} name ${quote(name)} differs only by case from ${quote(other)}`;
    throw new StoreError("INVALID_NAME", `${problem}. Use that spelling, or another name.`);
  }
}

/** The form in which two names are compared and bound to their files, since an accent can be spelled in two ways. */
export function canonicalName(name: string): string {
  return name.normalize("NFC");
}

/** Returns the spelling that a name has among the existing names, or undefined if it is not among them. */
export function findName(name: string, existing: readonly string[]): string | undefined {
  const canonical = canonicalName(name);
  return existing.includes(name) ? name : existing.find((other) => canonicalName(other) === canonical);
}

/** Names in use, among which one is found, and a new one is checked, without a look at each of the others. */
export class NameSet {
  readonly #byFold = new Map<string, string[]>();

  constructor(names: Iterable<string> = []) {
    for (const name of names) this.add(name);
  }

  /** The names that a file system may take for this one. */
  alike(name: string): readonly string[] {
    return this.#byFold.get(fold(name)) ?? [];
  }

  /** Returns the spelling that a name has here, if it is here. */
  find(name: string): string | undefined {
    return findName(name, this.alike(name));
  }

  add(name: string): void {
    this.#byFold.set(fold(name), [...this.#othersAlike(name), name]);
  }

  delete(name: string): void {
    const others = this.#othersAlike(name);
    if (others.length > 0) this.#byFold.set(fold(name), others);
    else this.#byFold.delete(fold(name));
  }

  #othersAlike(name: string): string[] {
    return this.alike(name).filter((other) => other !== name);
  }
}

/** The spellings to which a file may be bound. Release 1.0 used the one that it was given, not the canonical one. */
export function spellingsOf(name: string): string[] {
  return [...new Set([canonicalName(name), name, name.normalize("NFD")])];
}

function fold(name: string): string {
  return canonicalName(name).toUpperCase().toLowerCase();
}

function problemWith(name: unknown): string | undefined {
  if (typeof name !== "string" || name === "") return "pass a string that is not empty";
  if (Buffer.byteLength(name) > MAX_NAME_BYTES) return `keep it to ${MAX_NAME_BYTES} bytes`;
  if (FORBIDDEN.test(name)) return 'leave out spaces, control characters and . * > < / \\ : " | ?';
  if (WINDOWS_DEVICE.test(name)) return "Windows keeps it for a device; choose another";
  return undefined;
}

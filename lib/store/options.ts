import { resolve } from "node:path";
import type { StoreOptions } from "../api/store.js";
import { checkSecret } from "../crypto/secret.js";
import {
  boolean,
  callback,
  checkOptions,
  checkValue,
  either,
  integer,
  object,
  oneOf,
  type Rules,
  rule,
} from "../message/options.js";
import { COMPRESSION } from "../policy/config.js";

const INTERVAL = integer(1);
const PATH = rule(
  "the path of a folder",
  (value) => typeof value === "string" && value !== "" && !value.includes("\0"),
);

const STORE_RULES: Rules<StoreOptions> = {
  sync: either(oneOf("always"), rule("{ intervalMs }", object.accepts)),
  compression: COMPRESSION,
  // Checked apart, so that no error shows it.
  encryption: rule("anything", () => true),
  readOnly: boolean,
  create: boolean,
  cacheBytes: integer(0),
  now: callback,
  onEvent: callback,
};

/** Returns a private copy. */
export function checkStoreOptions(options: StoreOptions | undefined): StoreOptions {
  checkOptions(options, STORE_RULES, "the store's options");
  const { sync, encryption, now } = options ?? {};
  if (typeof sync === "object") {
    checkOptions(sync, { intervalMs: INTERVAL }, "sync");
    checkValue(sync.intervalMs, INTERVAL, "intervalMs in sync");
  }
  if (now) checkValue(now(), rule("milliseconds since 1970", Number.isFinite), "result of now");
  return { ...options, encryption: encryption === undefined ? undefined : checkSecret(encryption) };
}

/** Absolute, so that a later change of the working directory does not move it. */
export function checkFolder(dir: string): string {
  checkValue(dir, PATH, "folder");
  return resolve(dir);
}

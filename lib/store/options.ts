// Checks the folder and the options that a store is opened with.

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
import { warnOfEvents } from "./warnings.js";

const INTERVAL = integer(1);
const PATH = rule(
  "the path of a folder",
  (value) => typeof value === "string" && value !== "" && !value.includes("\0"),
);

const STORE_RULES: Rules<StoreOptions> = {
  sync: either(oneOf("always", "inline"), rule("{ intervalMs }", object.accepts)),
  compression: COMPRESSION,
  // The secret is checked separately, so that no error message shows it.
  encryption: rule("anything", () => true),
  readOnly: boolean,
  shared: boolean,
  lockWaitMs: integer(0),
  create: boolean,
  cacheBytes: integer(0),
  maxDiskBytes: integer(0),
  now: callback,
  onEvent: callback,
};

/** Checks the options, and returns a copy that the caller cannot change. */
export function checkStoreOptions(options: StoreOptions | undefined): StoreOptions {
  checkOptions(options, STORE_RULES, "the store's options");
  const { sync, encryption, now } = options ?? {};
  if (typeof sync === "object") {
    checkOptions(sync, { intervalMs: INTERVAL }, "sync");
    checkValue(sync.intervalMs, INTERVAL, "intervalMs in sync");
  }
  if (now) checkValue(now(), rule("milliseconds since 1970", Number.isFinite), "result of now");
  const onEvent = options?.onEvent ?? warnOfEvents();
  return { ...options, onEvent, encryption: encryption === undefined ? undefined : checkSecret(encryption) };
}

/** A URL, or the `user@host:path` or `host:/path` of scp and rclone. A single letter is a drive of Windows. */
export function isRemote(path: string): boolean {
  return /^(?:[a-z][\w+.-]+:\/|[\w.-]+@[\w.-]+:)/i.test(path);
}

/** Returns the absolute path, so that a later change of the working directory does not move the store. */
export function checkFolder(dir: string): string {
  checkValue(dir, PATH, "folder");
  return resolve(dir);
}

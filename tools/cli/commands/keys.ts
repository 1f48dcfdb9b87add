// Defines the commands `keygen`, `encrypt` and `rotate-key`.

import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import type { Command } from "commander";
import type { Cipher } from "../../../lib/index.js";
import { Failure, UsageError } from "../failure.js";
import { cannotUse } from "../files.js";
import { codeOf, quote, syncFolder } from "../internal.js";
import { type OpenOptions, openStore, using, withStore } from "../open.js";
import { KEY_BYTES, readSecret } from "../secrets.js";
import { confirm } from "../terminal/confirm.js";
import { printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { cipherOption, describe, JSON_OPTION, storeCommand, YES_OPTION } from "./define.js";

type KeyOptions = OpenOptions & { yes?: boolean; cipher?: Cipher; newKeyFile?: string };

export function defineKeys(program: Command): void {
  describe(program.command("keygen"), {
    summary: "make a random key",
    details: "Keep a copy away from the store: without it, the data cannot be read.",
    examples: ["blkstore keygen store.key"],
  })
    .argument("[file]", "a new file, which only you can read; default: standard output")
    .option(...JSON_OPTION)
    .action(keygen);

  storeCommand(program, "encrypt", {
    summary: "encrypt a plain store in place",
    details: "If it is interrupted, run it again.",
    examples: ["blkstore encrypt ./data --key-file store.key"],
  })
    .addOption(cipherOption())
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(encrypt);

  storeCommand(program, "rotate-key", {
    summary: "change an encrypted store's key or passphrase",
    details: "No block is rewritten, and earlier backups keep the old secret.",
    examples: ["blkstore rotate-key ./data --key-file old.key --new-key-file new.key"],
  })
    .option("--new-key-file <file>", "the new key (or set BLKSTORE_NEW_PASSPHRASE)")
    .option(...YES_OPTION)
    .option(...JSON_OPTION)
    .action(rotateKey);
}

async function keygen(file: string | undefined, options: OpenOptions): Promise<void> {
  const key = randomBytes(KEY_BYTES).toString("hex");
  if (file === undefined || file === "-") return printResult(options, { key }, key);
  try {
    await writeFile(file, `${key}\n`, { flag: "wx", mode: 0o600, flush: true });
    // A store may be encrypted with this key a moment from now, so its name must survive a power cut too.
    await syncFolder(dirname(file));
  } catch (error) {
    if (codeOf(error) === "EEXIST")
      throw new Failure(`${quote(file)} exists, and a key is never replaced. Choose another name.`);
    throw cannotUse(`write ${quote(file)}`, error);
  }
  await printResult(options, { file }, `Wrote a new key to ${quote(file)}. Keep a copy away from the store.`);
}

async function encrypt(dir: string, options: KeyOptions): Promise<void> {
  const secret = await readSecret(options.keyFile);
  if (!secret) throw new UsageError("Give the secret to encrypt with: --key-file or BLKSTORE_PASSPHRASE.");
  const encryption = { ...secret, cipher: options.cipher };
  // A store on which this was begun before already asks for the secret.
  const opened = await openStore(dir, "write").catch((error) =>
    codeOf(error) === "KEY_REQUIRED" ? openStore(dir, "write", secret) : Promise.reject(error),
  );
  await using(opened, async (store) => {
    await confirm(options, `From now on, nothing can read ${quote(dir)} without this secret.`);
    await withProgress("Encrypting", (job) => store.encrypt(encryption, job));
  });
  await printResult(options, { encrypted: true }, `${quote(dir)} is encrypted.`);
}

async function rotateKey(dir: string, options: KeyOptions): Promise<void> {
  const next = await readSecret(options.newKeyFile, "BLKSTORE_NEW_PASSPHRASE");
  if (!next) throw new UsageError("Give the new secret: --new-key-file or BLKSTORE_NEW_PASSPHRASE.");
  await withStore(dir, "write", options, async (store) => {
    await confirm(options, `From now on, the old secret will not open ${quote(dir)}.`);
    await store.rotateKey(next);
  });
  await printResult(options, { rotated: true }, `${quote(dir)} now opens with the new secret.`);
}

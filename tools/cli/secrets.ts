// Secrets come from files and the environment. An argument would show in `ps` and the shell's history.
import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { Secret } from "../../lib/index.js";
import { Failure } from "./failure.js";
import { cannotUse } from "./files.js";
import { codeOf, quote, StoreError } from "./internal.js";

export const KEY_BYTES = 32;
const MAX_FILE_BYTES = 65_536;

/** The key in `keyFile`, or else the passphrase in the variable, if there is one. */
export async function readSecret(keyFile?: string, variable = "BLKSTORE_PASSPHRASE"): Promise<Secret | undefined> {
  if (keyFile !== undefined) return { key: keyFrom(await readKeyFile(keyFile), keyFile) };
  const passphrase = process.env[variable];
  // A failed $(cat file) leaves the variable empty, and taking that for no secret would store the data in clear.
  if (passphrase === "") throw new Failure(`${variable} is set, but empty. Give it the passphrase, or unset it.`);
  return passphrase === undefined ? undefined : { passphrase };
}

/** Does work on a nats-server's files, with the key that it encrypts them with if one was given. */
export async function withNatsKey<T>(keyFile: string | undefined, work: (key?: string) => Promise<T>): Promise<T> {
  const key = keyFile === undefined ? process.env.BLKSTORE_NATS_KEY : textOf(await readKeyFile(keyFile));
  try {
    return await work(key?.replace(/[\r\n]+$/, "") || undefined);
  } catch (cause) {
    if (codeOf(cause) !== "KEY_REQUIRED") throw cause;
    const wayOut = "Give the server's key by --nats-key-file or BLKSTORE_NATS_KEY.";
    throw new StoreError("KEY_REQUIRED", `nats-server encrypted these files. ${wayOut}`, { cause });
  }
}

/** The options with which the NATS client logs in. */
export async function readNatsLogin(credsFile?: string): Promise<Record<string, unknown>> {
  const { BLKSTORE_NATS_TOKEN: token, BLKSTORE_NATS_USER: user, BLKSTORE_NATS_PASSWORD: pass } = process.env;
  if (credsFile === undefined) return token ? { token } : user ? { user, pass } : {};
  // The client's parser needs every line to end in a bare line feed, and says nothing useful of a file that it cannot parse.
  const creds = Buffer.from(`${textOf(await readKeyFile(credsFile)).replaceAll("\r", "")}\n`);
  if (!creds.includes("BEGIN NATS USER JWT") || !creds.includes("BEGIN USER NKEY SEED")) {
    throw new Failure(`${quote(credsFile)} is not a NATS credentials file. It must hold a user's JWT and nkey seed.`);
  }
  // If the client is not installed, connecting says so.
  const client = await import("@nats-io/transport-node").catch(() => undefined);
  return { authenticator: client?.credsAuthenticator(creds) };
}

async function readKeyFile(path: string): Promise<Buffer> {
  try {
    return await buffer(createReadStream(path, { end: MAX_FILE_BYTES }));
  } catch (error) {
    // Not the path: someone may have typed the key itself in its place.
    throw cannotUse("read the key file", error);
  }
}

function keyFrom(contents: Buffer, path: string): Buffer {
  const text = textOf(contents).trim();
  if (/^[\da-f]{64}$/i.test(text)) return Buffer.from(text, "hex");
  if (/^[\w+/-]{43}=?$/.test(text)) return Buffer.from(text, "base64");
  if (contents.length === KEY_BYTES) return contents;
  const wayOut = `It must hold ${KEY_BYTES} bytes, raw or as hex or base64. "blkstore keygen" makes one`;
  throw new Failure(`${quote(path)} is not a key file. ${wayOut}; a passphrase goes in BLKSTORE_PASSPHRASE.`);
}

/** Windows saves text with a byte-order mark, and its shell in UTF-16. */
function textOf(contents: Buffer): string {
  return new TextDecoder(contents[0] === 0xff && contents[1] === 0xfe ? "utf-16le" : "utf-8").decode(contents);
}

// An archive on S3 or a server like it. The AWS SDK is optional, and is loaded on first use.

import type { S3Client } from "@aws-sdk/client-s3";
import { after } from "../disk/real-timers.js";
import { codeOf, printable, quote, StoreError } from "../message/errors.js";
import type { Target } from "./target.js";

type Sdk = typeof import("@aws-sdk/client-s3");
type Send<T> = (options: { abortSignal: AbortSignal }, onProgress: () => void) => Promise<T>;

/** The SDK waits for ever by default, so a request that shows no progress for this long is given up. */
const STALL_MS = 30_000;
/** An upload shows no progress, so it is given the time that it takes at this rate too. */
const SLOWEST_BYTES_A_MS = 16;
const MAX_DELETES = 1000;

export class S3Target implements Target {
  readonly location: string;
  server: string | undefined;
  readonly #sdk: Sdk;
  readonly #client: S3Client;
  readonly #ownsClient: boolean;
  readonly #bucket: string;
  readonly #prefix: string;
  readonly #signal: AbortSignal | undefined;

  private constructor(sdk: Sdk, bucket: string, path: string[], client: unknown, signal: AbortSignal | undefined) {
    this.location = `s3://${[bucket, ...path].join("/")}`;
    this.#sdk = sdk;
    // Few servers but AWS have a host name for each bucket, and the SDK has no variable for this setting.
    const forcePathStyle = Boolean(endpointInEnvironment());
    this.#client = (client as S3Client | undefined) ?? new sdk.S3Client({ forcePathStyle });
    this.#ownsClient = !client;
    this.#bucket = bucket;
    this.#prefix = path.map((each) => `${each}/`).join("");
    this.#signal = signal;
  }

  static async open(bucket: string, path: string[], client: unknown, signal?: AbortSignal): Promise<S3Target> {
    const target = new S3Target(await loadSdk(), bucket, path, client, signal);
    const url = endpointInEnvironment() ?? "";
    const endpoint = (await target.#client.config?.endpoint?.()) ?? (URL.canParse(url) ? new URL(url) : undefined);
    target.server = endpoint && `${endpoint.hostname}:${endpoint.port ?? ""}`;
    return target;
  }

  async put(name: string, bytes: Buffer): Promise<void> {
    const command = new this.#sdk.PutObjectCommand({ Bucket: this.#bucket, Key: this.#prefix + name, Body: bytes });
    await this.#request("write to", (options) => this.#client.send(command, options), bytes.length);
  }

  get(name: string): Promise<Buffer | undefined> {
    const command = new this.#sdk.GetObjectCommand({ Bucket: this.#bucket, Key: this.#prefix + name });
    return this.#request("read", async (options, onProgress) => {
      const parts: Buffer[] = [];
      try {
        for await (const part of (await this.#client.send(command, options)).Body as AsyncIterable<Buffer>) {
          parts.push(part);
          onProgress();
        }
      } catch (error) {
        const { name, message } = error as Error;
        if (name === "NoSuchKey") return undefined;
        // The server's copy is damaged. The archive's own checks tell which snapshots that costs.
        if (!message.startsWith("Checksum mismatch")) throw error;
      }
      return Buffer.concat(parts);
    });
  }

  async list(folder: string): Promise<string[]> {
    const names: string[] = [];
    let token: string | undefined;
    do {
      const input = { Bucket: this.#bucket, Prefix: `${this.#prefix}${folder}/`, ContinuationToken: token };
      const command = new this.#sdk.ListObjectsV2Command(input);
      const page = await this.#request("list", (options) => this.#client.send(command, options));
      for (const { Key = "" } of page.Contents ?? []) names.push(Key.slice(this.#prefix.length));
      token = page.NextContinuationToken;
    } while (token);
    return names;
  }

  async delete(names: readonly string[]): Promise<void> {
    for (let at = 0; at < names.length; at += MAX_DELETES) {
      const Objects = names.slice(at, at + MAX_DELETES).map((name) => ({ Key: this.#prefix + name }));
      const command = new this.#sdk.DeleteObjectsCommand({ Bucket: this.#bucket, Delete: { Objects, Quiet: true } });
      await this.#request("delete from", async (options) => {
        const refused = (await this.#client.send(command, options)).Errors?.find(({ Code }) => Code !== "NoSuchKey");
        if (refused) throw Object.assign(new Error(refused.Message), { name: refused.Code });
      });
    }
  }

  close(): void {
    if (this.#ownsClient) this.#client.destroy();
  }

  async #request<T>(verb: string, send: Send<T>, bodyBytes = 0): Promise<T> {
    this.#signal?.throwIfAborted();
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    let cancel: (() => void) | undefined;
    const onProgress = (): void => {
      cancel?.();
      cancel = after(STALL_MS + bodyBytes / SLOWEST_BYTES_A_MS, abort);
    };
    onProgress();
    this.#signal?.addEventListener("abort", abort);
    try {
      return await send({ abortSignal: controller.signal }, onProgress);
    } catch (error) {
      this.#signal?.throwIfAborted();
      throw this.#explain(controller.signal.aborted ? new Error("the server does not answer") : error, verb);
    } finally {
      cancel?.();
      this.#signal?.removeEventListener("abort", abort);
    }
  }

  #explain(cause: unknown, verb: string): StoreError {
    const { name, message, $metadata } = cause as Error & { $metadata?: { httpStatusCode?: number } };
    const status = $metadata?.httpStatusCode ?? 0;
    const detail = printable(message || codeOf(cause) || name).replace(/\.$/, "");
    const fail = (code: StoreError["code"], wayOut: string): StoreError =>
      new StoreError(code, `Could not ${verb} ${quote(this.location)}: ${detail}. ${wayOut}`, { cause });
    if (name === "NoSuchBucket")
      return fail("NOT_FOUND", `Create the bucket ${quote(this.#bucket)}, or mend its name.`);
    if (status === 507 || /Quota/.test(name)) return fail("DISK_FULL", "Free some space there.");
    if (status === 401 || status === 403 || /AccessDenied|Credential|Token/.test(name))
      return fail("INVALID_CONFIG", "Check the credentials, and that they may list, read, write and delete there.");
    if (status === 301 || /region/i.test(detail)) return fail("INVALID_CONFIG", "Set AWS_REGION to the bucket's.");
    return fail("IO", "Check the network and the server, then try again.");
  }
}

function endpointInEnvironment(): string | undefined {
  return process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL;
}

async function loadSdk(): Promise<Sdk> {
  try {
    // webpack would otherwise warn every application that archives to a folder, and has no SDK.
    return await import(/* webpackIgnore: true */ "@aws-sdk/client-s3");
  } catch (cause) {
    const wayOut = "Install it with: npm install @aws-sdk/client-s3";
    throw new StoreError("UNSUPPORTED", `An archive on S3 needs the AWS SDK, which did not load. ${wayOut}`, { cause });
  }
}

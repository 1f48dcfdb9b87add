// Opens and creates the buckets of any `MessageStore`.

import type { Bucket, BucketConfig } from "../api/bucket.js";
import type { StreamConfig } from "../api/config.js";
import type { MessageStore } from "../api/store.js";
import type { MessageStream } from "../api/stream.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
import { checkOptions, integer, nullable, type Rules } from "../message/options.js";
import { sameJson } from "../util/same-json.js";
import { type BucketSupport, StreamBucket } from "./bucket.js";
import { KeySpace } from "./keys.js";

/** How long a watcher may be away and still hear of every deletion. */
export const MARKER_TTL_MS = 24 * 3_600_000;
/** What the streams of a `FileStore` can do, through whichever process they are reached. */
export const FULL_SUPPORT: BucketSupport = { expiryMarkers: true, expiryTakesHistory: true, erase: true };

export const STREAM_PREFIX = "KV_";
const NAME = /^[-\w]{1,252}$/;
const LIMIT = nullable(integer(0));
const CONFIG_RULES: Rules<BucketConfig> = { history: integer(1), ttlMs: LIMIT, maxBytes: LIMIT };

/** Whether a stream has the name and the settings of a bucket. */
export function isBucket(streamName: string, config: Readonly<StreamConfig>): boolean {
  return streamName.startsWith(STREAM_PREFIX) && !whyNoBucket(streamName.slice(STREAM_PREFIX.length), config);
}

export function checkBucketName(name: string): void {
  if (typeof name === "string" && NAME.test(name)) return;
  const wayOut = 'use 1 to 252 ASCII letters, digits, "_" and "-"';
  throw new StoreError("INVALID_NAME", `${quote(name)} is not a valid bucket name: ${wayOut}.`);
}

interface Streams extends Pick<MessageStore, "stream"> {
  /** Leaves a stream that exists as it is, even if another opener has only just created it. */
  openOrCreate(name: string, configIfNew: StreamConfig): Promise<MessageStream>;
}

export class Buckets {
  readonly #store: Streams;
  readonly #support: BucketSupport;

  constructor(store: Streams, support: BucketSupport) {
    this.#store = store;
    this.#support = support;
  }

  /** Opens the bucket, creating it if need be, and applies the config fields given. */
  async open(name: string, config: BucketConfig | undefined): Promise<Bucket> {
    checkBucketName(name);
    checkOptions(config, CONFIG_RULES, "the bucket's config", "INVALID_CONFIG");
    const { history, ttlMs, maxBytes } = config ?? {};
    const fields = { maxMessagesPerSubject: history, maxAgeMs: ttlMs, maxBytes };
    const given: StreamConfig = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
    const keys = new KeySpace(name);
    const configIfNew: StreamConfig = { subjects: [keys.all], discard: "new", maxMessagesPerSubject: 1, ...given };
    if (this.#support.expiryMarkers) configIfNew.expiryMarkerTtlMs = MARKER_TTL_MS;
    const stream = await this.#store.openOrCreate(STREAM_PREFIX + name, configIfNew);
    await this.#configure(name, stream, given);
    return new StreamBucket(name, stream, keys, this.#support);
  }

  async #configure(name: string, stream: MessageStream, given: StreamConfig): Promise<void> {
    const reason = whyNoBucket(name, stream.config);
    if (reason) {
      const problem = `The stream ${quote(stream.name)} exists, but it is not a bucket: ${reason}`;
      throw new StoreError("INVALID_CONFIG", `${problem}. Choose another name for the bucket, or delete that stream.`);
    }
    // A bucket that release 1.0 imported has no expiry markers, and an old one of NATS's may evict. A bucket on a
    // server is left as its owner made it.
    const { discard, expiryMarkerTtlMs } = stream.config;
    if (this.#support.expiryTakesHistory && (discard !== "new" || !expiryMarkerTtlMs)) {
      await stream.update({ discard: "new", expiryMarkerTtlMs: expiryMarkerTtlMs || MARKER_TTL_MS }).catch((error) => {
        if (codeOf(error) !== "READ_ONLY") throw error;
      });
    }
    if (!sameJson({ ...stream.config, ...given }, stream.config)) await this.#store.stream(stream.name, given);
  }
}

function whyNoBucket(name: string, config: Readonly<StreamConfig>): string | undefined {
  const { subjects, retention, maxMessagesPerSubject } = config;
  const { all } = new KeySpace(name);
  if (subjects?.length !== 1 || subjects[0] !== all) return `its subjects are not just ${quote(all)}`;
  if (!maxMessagesPerSubject) return "it has no maxMessagesPerSubject";
  if ((retention ?? "limits") !== "limits") return `its retention is ${quote(retention)}`;
  return undefined;
}

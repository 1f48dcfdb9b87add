// Opens and creates the buckets of any `MessageStore`.

import type { Bucket, BucketConfig } from "../api/bucket.js";
import type { StreamConfig } from "../api/config.js";
import type { MessageStore } from "../api/store.js";
import type { MessageStream } from "../api/stream.js";
import { codeOf, quote, StoreError } from "../message/errors.js";
import { checkOptions, integer, nullable, type Rules } from "../message/options.js";
import { Semaphore } from "../util/semaphore.js";
import { type BucketSupport, StreamBucket } from "./bucket.js";
import { KeySpace } from "./keys.js";

/** How long a watcher may be away and still hear of every deletion. */
export const MARKER_TTL_MS = 24 * 3_600_000;
/** What the streams of a `FileStore` can do, through whichever process they are reached. */
export const FULL_SUPPORT: BucketSupport = { expiryMarkers: true, expiryTakesHistory: true, erase: true, gaps: true };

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
  hasStream(name: string): Promise<boolean>;
}

export class Buckets {
  readonly #store: Streams;
  readonly #support: BucketSupport;
  /** Without it, the defaults of one call could overwrite the settings with which another has just created a bucket. */
  readonly #mutex = new Semaphore();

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
    const stream = await this.#mutex.run(async () =>
      (await this.#store.hasStream(STREAM_PREFIX + name))
        ? this.#openExisting(name, given)
        : this.#create(name, keys, given),
    );
    return new StreamBucket(name, stream, keys, this.#support);
  }

  #create(name: string, keys: KeySpace, given: StreamConfig): Promise<MessageStream> {
    const config: StreamConfig = { subjects: [keys.all], discard: "new", maxMessagesPerSubject: 1, ...given };
    if (this.#support.expiryMarkers) config.expiryMarkerTtlMs = MARKER_TTL_MS;
    return this.#store.stream(STREAM_PREFIX + name, config);
  }

  async #openExisting(name: string, given: StreamConfig): Promise<MessageStream> {
    const stream = await this.#store.stream(STREAM_PREFIX + name);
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
    return Object.keys(given).length > 0 ? this.#store.stream(stream.name, given) : stream;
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

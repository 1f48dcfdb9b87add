import { setTimeout } from "node:timers/promises";
import type { Stream } from "../../lib/api/stream.js";
import type { StreamUsage } from "../../lib/api/usage.js";
import type { FileStore } from "../../lib/index.js";

export const PAYLOAD = Buffer.from("the very same thirty-two bytes..");
export const MESSAGES = 500_000;
const STEP = 2_000;

/** Both streams after the same number of messages. */
export interface Point {
  messages: number;
  plain: StreamUsage;
  compressed: StreamUsage;
}

/** The plain stream once compression has been switched on for it. */
export interface Switch {
  before: StreamUsage;
  after: StreamUsage;
}

/** The same payload goes into two streams, of which one compresses. */
export class Experiment {
  readonly #plain: Stream;
  readonly #compressed: Stream;

  private constructor(plain: Stream, compressed: Stream) {
    this.#plain = plain;
    this.#compressed = compressed;
  }

  static async start(store: FileStore): Promise<Experiment> {
    const plain = await store.stream("NO_COMPRESSION", { compression: "none" });
    return new Experiment(plain, await store.stream("WITH_COMPRESSION", { compression: "s2" }));
  }

  /** Fills both streams, and measures them after every step. */
  async *fill(): AsyncGenerator<Point> {
    for (let messages = STEP; messages <= MESSAGES; messages += STEP) {
      const [plain, compressed] = await Promise.all([grow(this.#plain), grow(this.#compressed)]);
      yield { messages, plain, compressed };
    }
  }

  async switchCompressionOn(): Promise<Switch> {
    await this.#plain.update({ compression: "s2" });
    const before = await this.#plain.usage();
    await this.#plain.recompress();
    return { before, after: await this.#plain.usage() };
  }
}

async function grow(stream: Stream): Promise<StreamUsage> {
  await stream.appendBatch(Array.from({ length: STEP }, () => ({ subject: stream.name, data: PAYLOAD })));
  // A full block is sealed in the background. Wait for that, but not by seal(), which would close the next one too.
  for (let waits = 0; waits < 3000; waits++) {
    const usage = await stream.usage();
    if (usage.blocks.slice(0, -1).every((block) => block.sealed)) return usage;
    await setTimeout(10);
  }
  throw new Error(`A full block of ${stream.name} was never sealed. Is the disk full?`);
}

// A stream that another process may be writing. It follows the files, and refuses every change.

import { ConsumerRegistry } from "../consumer/registry.js";
import { type AppendTo, ConsumerSource } from "../consumer/source.js";
import type { StreamEnv } from "../log/environment.js";
import { ReadOnlyLog } from "../log/read-only-log.js";
import { readOnlyError } from "../message/errors.js";
import { StreamContext } from "../stream/context.js";
import { ExpiryMarkers } from "../stream/expiry-markers.js";
import { ReadOnlyQueue } from "../stream/read/read-only-queue.js";
import type { LocalStreamBackend } from "./backend.js";
import { LocalStream, logConfig, type StreamDefaults } from "./local-stream.js";
import { CurrentConfig } from "./meta/current-config.js";
import type { StreamMeta } from "./meta/stream-meta.js";

export class ReadOnlyStream extends LocalStream<ReadOnlyLog, ReadOnlyQueue> implements LocalStreamBackend {
  readonly update = refuse;
  readonly append = refuse;
  readonly appendRun = refuse;
  readonly appendBatch = refuse;
  readonly appendDeadLetter = refuse;
  readonly markDeadLetters = refuse;
  readonly restore = refuse;
  readonly delete = refuse;
  readonly purge = refuse;
  readonly seal = refuse;
  readonly compact = refuse;
  readonly reclaim = refuse;
  readonly recompress = refuse;
  readonly repair = refuse;
  readonly encrypt = refuse;
  readonly raiseEpoch = refuse;
  readonly schedule = refuse;
  readonly unschedule = refuse;

  static async open(
    env: StreamEnv,
    meta: StreamMeta,
    defaults: StreamDefaults,
    appendTo: AppendTo,
  ): Promise<ReadOnlyStream> {
    const config = new CurrentConfig(meta, defaults.compression, defaults.maxDiskBytes);
    const closer = new AbortController();
    const log = await ReadOnlyLog.open(env, logConfig(config));
    const context = new StreamContext(log, config, closer.signal, new ExpiryMarkers());
    const reload = (): Promise<boolean> => config.reload().finally(() => log.configure(logConfig(config)));
    const stream = new ReadOnlyStream(context, closer, config, new ReadOnlyQueue(log, reload));
    try {
      stream.consumers = await ConsumerRegistry.open(
        new ConsumerSource(stream.reader, stream.queue, stream.journals, appendTo),
      );
      return stream;
    } catch (error) {
      stream.startClosing();
      await log.close();
      throw error;
    }
  }

  flush(): Promise<void> {
    return this.track(() => this.drain());
  }

  schedules(): ReturnType<LocalStreamBackend["schedules"]> {
    return this.track(() => this.queue.catchUp().then(() => this.timetable.list(this.config.meta.schedules)));
  }

  drain(): Promise<void> {
    return this.queue.exclusive(() => {});
  }

  async refreshFiles(): Promise<void> {
    await this.queue.catchUp(true);
    await this.reader.refreshTotals();
  }
}

function refuse(..._: unknown[]): never {
  throw readOnlyError();
}

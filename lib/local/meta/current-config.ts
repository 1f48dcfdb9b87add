// The config of an open stream, and the policies that follow from it. Only this file replaces them.

import type { StreamCompression, StreamConfig, StreamSettings } from "../../api/config.js";
import { checkCodecLoads } from "../../codec/index.js";
import { codecsOf, mergeConfig } from "../../policy/config.js";
import { Policies } from "../../policy/policies.js";
import { sameJson } from "../../util/same-json.js";
import type { StreamMeta } from "./stream-meta.js";

export class CurrentConfig {
  readonly meta: StreamMeta;
  readonly #storeCompression: StreamCompression;
  #policies: Policies;

  constructor(meta: StreamMeta, storeCompression: StreamCompression, storeMaxDiskBytes?: number) {
    this.meta = meta;
    this.#storeCompression = storeCompression;
    this.#policies = new Policies(this.#stored(), storeCompression, storeMaxDiskBytes);
  }

  get policies(): Policies {
    return this.#policies;
  }

  /** Returns the config as these checked fields would leave it. */
  merged(fields: StreamConfig): StreamSettings {
    return mergeConfig(this.meta.isLost ? undefined : this.#policies.config, fields, this.#storeCompression);
  }

  /** Whether these checked fields would change the config. */
  isChangedBy(fields: StreamConfig): boolean {
    return !sameJson(this.merged(fields), this.#policies.config);
  }

  /** Rejects if the config in force names a codec that cannot load. */
  async checkCodecs(): Promise<void> {
    for (const codec of codecsOf(this.#policies.config, this.#storeCompression)) await checkCodecLoads(codec);
  }

  /** Stores a new config and puts it in force. It refuses a codec that cannot load, unless the stream has it already. */
  async save(config: StreamSettings): Promise<void> {
    const known = codecsOf(this.#policies.config, this.#storeCompression);
    for (const codec of codecsOf(config, this.#storeCompression))
      if (!known.includes(codec)) await checkCodecLoads(codec);
    const [before, after] = [this.#policies.config, config].map(
      ({ maxMessagesPerSubject }) => maxMessagesPerSubject || Number.POSITIVE_INFINITY,
    );
    await this.meta.save(config, after < before || this.meta.limitPending);
    this.#policies = this.#policies.updated(this.#stored());
  }

  /** Writes the config in force again, which mends its files and encrypts them if the store has a key. */
  rewrite(): Promise<void> {
    return this.meta.save(this.#policies.config, this.meta.limitPending);
  }

  /** Records that every subject is within its limit. */
  async clearLimitPending(): Promise<void> {
    if (this.meta.limitPending) await this.meta.save(this.#policies.config);
  }

  /** Takes in a change that the writing process has made, and returns whether there was one. */
  async reload(): Promise<boolean> {
    const changed = await this.meta.reload();
    if (changed) this.#policies = this.#policies.updated(this.#stored());
    return changed;
  }

  #stored(): StreamSettings {
    return mergeConfig(this.meta.config, {}, this.#storeCompression);
  }
}

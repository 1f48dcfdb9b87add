// Lays out the next closed block's sealed file while the last one goes to disk. Under a bulk load appends wait for
// seals, so the processor would otherwise be idle through every sync of a sealed file and of its checkpoint.

import { giveBack } from "../../disk/buffers.js";
import type { Block } from "../blocks/block.js";
import type { StreamEnv } from "../environment.js";
import type { RewriteOptions } from "../settings.js";
import { type Sealed, seal } from "./seal.js";
import type { SealPlan } from "./seal-plan.js";

/** It changes nothing on disk or in the log, so its work can always be thrown away. */
export class SealAhead {
  #started: { block: Block; plan: SealPlan; sealed: Promise<Sealed | undefined> } | undefined;

  start(block: Block, plan: SealPlan, env: StreamEnv): void {
    // Whatever goes wrong will go wrong again in the block's own turn, and be reported then.
    this.#started = { block, plan, sealed: seal(plan, [block], env).catch(() => undefined) };
  }

  /**
   * Ends the work, and returns it if it is what a rewrite of `group` would lay out now. It is not if a message has been
   * removed since, as the caller may be erasing that message.
   */
  async take(group: readonly Block[], options: RewriteOptions): Promise<[SealPlan, Sealed] | undefined> {
    if (!this.#started) return undefined;
    const { block, plan } = this.#started;
    const sealed = await this.#started.sealed;
    this.#started = undefined;
    if (!sealed) return undefined;
    const isSameJob = group.length === 1 && group[0] === block && Object.keys(options).length === 0;
    if (isSameJob && block.messages === plan.sources[0].messages) return [plan, sealed];
    giveBack(sealed.file);
    return undefined;
  }

  async drop(): Promise<void> {
    await this.take([], {});
  }
}

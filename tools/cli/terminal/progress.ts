// Shows the progress of long work.

import type { Job } from "../../../lib/index.js";
import { printable } from "../internal.js";
import { formatSize } from "../units.js";
import { interruption } from "./interrupt.js";

// Work that ends sooner needs no bar.
const QUIET_MS = 300;

/**
 * Runs long work that Ctrl-C can stop, with a progress bar if standard error is a terminal.
 * A total of 0 stands for a pipe of unknown length, and shows the bytes done instead.
 */
export async function withProgress<T>(label: string, work: (job: Required<Job>) => Promise<T>): Promise<T> {
  const ended = new AbortController();
  const signal = AbortSignal.any([interruption(), ended.signal]);
  const bar = process.stderr.isTTY && process.env.TERM !== "dumb" ? await progressBar(label) : undefined;
  try {
    return await work({ signal, onProgress: bar?.update ?? (() => {}) });
  } finally {
    bar?.stop();
    // Work that failed may have left a pipe half read, which would hold the process open.
    ended.abort();
  }
}

async function progressBar(label: string): Promise<{ update(done: number, total: number): void; stop(): void }> {
  const { SingleBar, Presets } = await import("cli-progress");
  const newBar = (format: string) =>
    new SingleBar(
      { format, barsize: 30, clearOnComplete: true, linewrap: true, etaBuffer: 50 },
      Presets.shades_classic,
    );
  const showFrom = Date.now() + QUIET_MS;
  let bar: ReturnType<typeof newBar> | undefined;
  const update = (done: number, total: number): void => {
    if (Date.now() < showFrom) return;
    const fields = { label: printable(label), size: formatSize(done) };
    if (!bar) {
      bar = newBar(total > 0 ? "{label} {bar} {percentage}%  {duration_formatted}" : "{label} {size}");
      bar.start(total, done, fields);
    }
    bar.setTotal(total);
    bar.update(done, fields);
  };
  return { update, stop: () => bar?.stop() };
}

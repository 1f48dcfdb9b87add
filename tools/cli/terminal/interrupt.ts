// Turns Ctrl-C and SIGTERM into a signal that lets work end cleanly.

import { constants } from "node:os";

/** The user or the system asked us to stop. */
export class Interrupted extends Error {
  readonly exitStatus: number;

  constructor(signal: "SIGINT" | "SIGTERM") {
    super("Interrupted.");
    this.exitStatus = 128 + constants.signals[signal];
  }
}

let controller: AbortController | undefined;

/** From the first call on, Ctrl-C and SIGTERM abort this signal so that work can end cleanly. A second one kills. */
export function interruption(): AbortSignal {
  if (!controller) {
    controller = new AbortController();
    for (const name of ["SIGINT", "SIGTERM"] as const) {
      process.once(name, () => controller?.abort(new Interrupted(name)));
    }
  }
  return controller.signal;
}

/** Waits for work that has no end of its own, so that an interruption is its normal end. */
export async function untilInterrupted(work: Promise<unknown>): Promise<void> {
  try {
    await work;
  } catch (error) {
    if (!(error instanceof Interrupted)) throw error;
  }
}

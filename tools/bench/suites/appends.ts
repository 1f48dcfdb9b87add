// Appends of one message a call.

import { checkMessage } from "../checks.js";
import { keepInFlight, rateOf, rateWithin, scanRate } from "../measure.js";
import { natsStoreTrial } from "../programs.js";
import type { Suite, Trial } from "../run.js";
import type { Contender, Opener } from "../stores/contender.js";
import { bestDurable, peerTrials } from "../stores/field.js";
import { OURS, ours } from "../stores/ours.js";
import type { Sample } from "../workloads.js";

const COLUMNS = { append: "Messages a second" };

/** Checks 200 messages back from the last, which any loss or duplicate would shift. A store without `get` is scanned. */
async function checkAndClose(store: Contender, samples: Sample[]): Promise<void> {
  if (store.get) {
    const stride = Math.ceil(samples.length / 200);
    for (let seq = samples.length; seq > 0; seq -= stride) checkMessage(await store.get(seq), samples[seq - 1]);
  } else {
    await scanRate(samples, (tally) => store.scan(tally));
  }
  await store.close();
}

function wholeTrial(open: Opener, samples: Sample[], appendAll: (store: Contender) => Promise<void>): Trial {
  return async (folder) => {
    const store = await open(folder);
    const append = await rateOf(samples.length, async () => {
      await appendAll(store);
      await store.settle?.();
    });
    await checkAndClose(store, samples);
    return { append };
  };
}

function inFlightTrial(open: Opener, samples: Sample[]): Trial {
  return wholeTrial(open, samples, (store) => keepInFlight(samples, store.append));
}

export const inFlight: Suite = {
  names: ["in-flight"],
  async run(run) {
    const results = await run.interleave({
      [OURS]: inFlightTrial(ours(), run.samples),
      ...peerTrials(run, inFlightTrial),
    });
    const method = `${run.describe()}. The embedded peers are given group commit: waiting appends share one transaction.`;
    run.report.table("Appends with 1,000 in flight", method, results, COLUMNS);
    const best = bestDurable(results, "append");
    run.report.ratio("Durable `append`, 1,000 in flight", results[OURS]?.append, ...best, { atLeast: 1.5 });
  },
};

export const single: Suite = {
  names: ["single"],
  async run(run) {
    const trialOf =
      (open: Opener, samples: Sample[]): Trial =>
      async (folder) => {
        const store = await open(folder);
        const append = store.appendAlone ?? store.append;
        const { rate, steps } = await rateWithin(run.durationMs, (index) => append(samples[index]), samples.length);
        await checkAndClose(store, samples.slice(0, steps));
        return { append: rate };
      };
    const inline = `${OURS}, sync: "inline"`;
    const results = await run.interleave({
      [OURS]: trialOf(ours(), run.samples),
      [inline]: trialOf(ours({ sync: "inline" }), run.samples),
      ...peerTrials(run, trialOf),
    });
    const method = `\`${run.settings.workload}\` for ${run.durationMs} ms, each awaited before the next.`;
    run.report.table("Appends one at a time", method, results, COLUMNS);
    const sqlite = ["better-sqlite3", results["better-sqlite3"]?.append] as const;
    run.report.ratio("Durable `append`, one at a time", results[OURS]?.append, ...sqlite, { atLeast: 0.75 });
    run.report.ratio("Durable `append`, one at a time, inline", results[inline]?.append, ...sqlite, { atLeast: 1 });
  },
};

export const interval: Suite = {
  names: ["interval"],
  async run(run) {
    const { samples } = run;
    const open = ours({ sync: { intervalMs: 1000 } });
    const [alone, together, nats] = [`${OURS}, each awaited`, `${OURS}, 1,000 in flight`, "nats-store -sync async"];
    const results = await run.interleave({
      [alone]: wholeTrial(open, samples, async (store) => {
        for (const sample of samples) await store.append(sample);
      }),
      [together]: inFlightTrial(open, samples),
      [nats]: natsStoreTrial(run, "async"),
    });
    const method = `${run.describe()}. blkstore syncs once a second, and its time includes sealing.`;
    run.report.table("Appends with interval sync", method, results, COLUMNS);
    for (const name of [alone, together]) {
      const measure = name.replace(OURS, "`append` with interval sync");
      run.report.ratio(measure, results[name]?.append, nats, results[nats]?.append, { atLeast: 1 });
    }
  },
};

import type { Results } from "../report.js";
import { mapBy, type Run, type Trial } from "../run.js";
import type { Sample } from "../workloads.js";
import type { Opener } from "./contender.js";
import { DURABLE_PEERS, embeddedPeers } from "./embedded.js";
import { natsFromNode } from "./nats.js";

/** A trial for each peer that Node drives. nats-server gets a twentieth of the messages, or it would take most of the run. */
export function peerTrials(run: Run, trialOf: (open: Opener, samples: Sample[]) => Trial): Record<string, Trial> {
  const trials = mapBy(embeddedPeers(run), ([name, open]) => [name, trialOf(open, run.samples)]);
  const program = run.program("nats-server");
  if (!program) return trials;
  const samples = run.samples.slice(0, Math.ceil(run.samples.length / 20));
  return {
    ...trials,
    "nats-server from Node (no sync, a twentieth)": trialOf(natsFromNode(program, samples), samples),
  };
}

/** The name and figure of the durable Node peer that did best. */
export function bestDurable(results: Results, figure: string): [string, number | undefined] {
  const ran = Object.keys(DURABLE_PEERS).filter((name) => results[name]);
  const [best] = ran.sort((a, b) => (results[b]?.[figure] ?? 0) - (results[a]?.[figure] ?? 0));
  return [best ?? "the best durable peer", results[best]?.[figure]];
}

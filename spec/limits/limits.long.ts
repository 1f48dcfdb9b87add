// The limits of docs/limits.md that take many messages to reach.

import { it } from "vitest";
import { expectRefusals } from "./small-heap.js";

it.each([
  ["appendsWhileWriting", "BACKPRESSURE"],
  ["appendsWithIds", "BACKPRESSURE"],
  ["deletes", "BACKPRESSURE"],
  ["manyStreams", "BACKPRESSURE"],
  ["manyProducers", "BACKPRESSURE"],
  ["largestBatch", "MESSAGE_TOO_LARGE"],
  ["compactions", "compacted"],
  ["subjects", "UNSUPPORTED"],
  ["longIds", "BACKPRESSURE"],
])("on a heap of 256 MiB, %s ends in %s", (name, code) => expectRefusals(256, { [name]: code }));

// Runs the tests that every kind of store must pass on the openers of a shared store.

import { randomBytes } from "node:crypto";
import { describe } from "vitest";
import { consumerContract } from "../nats/support/consumer-contract.js";
import { streamContract } from "../nats/support/stream-contract.js";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { openShared, pair } from "./support.js";

describe.each(
  sample([
    ["a client", async () => (await pair()).client],
    ["a client of an encrypted store", async () => (await pair({ encryption: { key: randomBytes(32) } })).client],
    ["the holder", () => openShared(tempFolder())],
  ]),
)("the contract on %s", (_, open) => {
  streamContract(open, { recent: true });
  consumerContract(open);
});

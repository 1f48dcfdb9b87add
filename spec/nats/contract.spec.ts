import { afterAll, beforeAll, describe, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { sample } from "../support/scale.js";
import { consumerContract } from "./support/consumer-contract.js";
import { NEEDS_SERVERS, PEERS, Server, startCluster } from "./support/servers.js";
import { clusterStore, localStore } from "./support/stores.js";
import { streamContract } from "./support/stream-contract.js";

describe("the contract on a FileStore", () => {
  streamContract(localStore, { recent: true });
  consumerContract(localStore);
});

describe("the contract on a FileStore in memory", () => {
  const open = async () => {
    const store = await FileStore.memory();
    onTestFinished(() => store.close());
    return store;
  };
  streamContract(open, { recent: true });
  consumerContract(open);
});

describe.skipIf(!PEERS).each(
  sample([
    ["the newest server", "newest", 1],
    ["three replicas of 2.10", "2.10", 3],
    ["three replicas of the newest", "newest", 3],
  ] as const),
)(`the contract on %s${NEEDS_SERVERS}`, (_, version, replicas) => {
  let servers: Server[] = [];
  beforeAll(async () => {
    servers = replicas > 1 ? await startCluster(version) : [await Server.start(version)];
  });
  afterAll(() => Promise.all(servers.map((server) => server.remove())));

  const open = async () => {
    const store = await clusterStore(servers, { replicas });
    for (const name of await store.streamNames()) await store.deleteStream(name);
    return store;
  };
  streamContract(open, { recent: version === "newest" });
  consumerContract(open);
});

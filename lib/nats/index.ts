// blkstore/nats: a way in from nats-server's files, and a way out to a JetStream cluster.

export type { NatsStoreOptions } from "./cluster/connect-options.js";
export { NatsStore } from "./cluster/store.js";
export { type MirrorOptions, mirror } from "./mirror/mirror.js";
export { type ImportOptions, importNats } from "./offline/import.js";
export { isNatsFolder } from "./offline/locate.js";
export { natsUsage } from "./offline/usage.js";

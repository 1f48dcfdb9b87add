// Checks the options of `NatsStore.connect`, and parts ours from those of the client.

import type { ConnectionOptions } from "@nats-io/transport-node";
import { quote, StoreError } from "../../message/errors.js";
import { checkValue, integer, object, rule } from "../../message/options.js";
import { refuseOptions } from "./errors.js";

export const DEFAULT_API_PREFIX = "$JS.API";

/** Options of `NatsStore.connect`. */
export interface NatsStoreOptions {
  /** Such as `"nats://10.0.0.5:4222"`. There is no default. */
  servers: string | string[];
  /** For the streams that it creates. Default 1. */
  replicas?: number | undefined;
  /** How long an answer may take before the call fails with `IO`. Default 5,000. */
  requestTimeoutMs?: number | undefined;
  /** The JetStream domain to use, such as a hub's from one of its leaf nodes. Default: that of the server. */
  domain?: string | undefined;
  /** Where JetStream's API is, if another account exports it. Pass this or `domain`, not both. */
  apiPrefix?: string | undefined;
  /** The options of the client's own `connect`: `user`, `pass`, `token`, `tls`, `authenticator` and so on. */
  [clientOption: string]: unknown;
}

/** What a connection is made from. */
export interface ConnectSettings {
  servers: string[];
  timeoutMs: number;
  apiPrefix: string;
  client: Record<string, unknown>;
}

// The client ignores an option that it does not know, so a misspelt one would go unnoticed.
const CLIENT_OPTIONS: readonly string[] = [
  "authenticator",
  "debug",
  "ignoreAuthErrorAbort",
  "ignoreClusterUpdates",
  "inboxPrefix",
  "maxPingOut",
  "maxReconnectAttempts",
  "name",
  "noAsyncTraces",
  "noEcho",
  "noRandomize",
  "pass",
  "pedantic",
  "pingInterval",
  "port",
  "reconnect",
  "reconnectDelayHandler",
  "reconnectJitter",
  "reconnectJitterTLS",
  "reconnectTimeWait",
  "reconnectToServer",
  "resolve",
  "timeout",
  "tls",
  "token",
  "user",
  "verbose",
  "waitOnFirstConnect",
] satisfies (keyof ConnectionOptions)[];

// The client takes an empty address for its default one.
const isAddress = (value: unknown): boolean =>
  typeof value === "string" && /^[^\s:/@]|^::/.test(value.replace(/^.*(:\/\/|@)/, ""));
const SERVERS = rule('an address such as "nats://10.0.0.5:4222", or several in an array', (value) => {
  const all = [value].flat();
  return all.length > 0 && all.every(isAddress);
});
const DOMAIN = rule(
  'one subject token, such as "hub"',
  (value) => typeof value === "string" && /^[^\s.*>]+$/.test(value),
);
const PREFIX = rule(
  'a subject with no wildcard, such as "$JS.hub.API"',
  (value) => typeof value === "string" && /^[^\s.*>]+(\.[^\s.*>]+)*\.?$/.test(value),
);
const SERVER_SIDE = "That is for the servers' own config, so leave it out";
const FILE_STORE_OPTIONS: Record<string, string> = {
  sync: SERVER_SIDE,
  encryption: SERVER_SIDE,
  cacheBytes: SERVER_SIDE,
  maxDiskBytes: SERVER_SIDE,
  compression: "Set it on each stream",
  readOnly: "Connect as a user who may not write",
  now: "The servers stamp messages, so leave it out",
  onEvent: "Leave it out",
  lockWaitMs: "A cluster has no lock, so leave it out",
};

export function checkConnectOptions(options: NatsStoreOptions): ConnectSettings & { replicas: number } {
  checkValue(options, object, "options of NatsStore.connect, which must name servers");
  // A cluster is always shared, so `shared` asks for nothing.
  const { servers, replicas = 1, requestTimeoutMs = 5000, domain, apiPrefix, create, shared: _, ...client } = options;
  checkValue(servers, SERVERS, "servers");
  checkValue(replicas, integer(1, 5), "replicas");
  checkValue(requestTimeoutMs, integer(1, 2 ** 31 - 1), "requestTimeoutMs");
  refuseOptions(client, FILE_STORE_OPTIONS);
  refuseOptions({ create: create === false }, { create: "Look in streamNames() first" });
  const isKnown = (name: string): boolean => CLIENT_OPTIONS.includes(name) || Object.hasOwn(FILE_STORE_OPTIONS, name);
  const unknown = Object.keys(client).find((name) => client[name] !== undefined && !isKnown(name));
  if (unknown !== undefined) {
    const known = "servers, replicas, requestTimeoutMs, domain, apiPrefix, or an option of the NATS client's connect";
    throw new StoreError("INVALID_ARGUMENT", `NatsStore.connect has no option ${quote(unknown)}. Use ${known}.`);
  }
  return {
    servers: [servers].flat(),
    replicas,
    timeoutMs: requestTimeoutMs,
    apiPrefix: prefixOf(domain, apiPrefix),
    client,
  };
}

function prefixOf(domain: string | undefined, apiPrefix: string | undefined): string {
  if (domain === undefined) {
    if (apiPrefix !== undefined) checkValue(apiPrefix, PREFIX, "apiPrefix");
    return apiPrefix?.replace(/\.$/, "") ?? DEFAULT_API_PREFIX;
  }
  checkValue(domain, DOMAIN, "domain");
  if (apiPrefix === undefined) return `$JS.${domain}.API`;
  throw new StoreError("INVALID_ARGUMENT", "domain and apiPrefix both say where JetStream is. Leave one out.");
}

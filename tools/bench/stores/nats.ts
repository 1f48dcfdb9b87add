// A real nats-server on loopback, with default settings: it does not sync before it answers.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { type JetStreamClient, type JetStreamManager, jetstreamManager, StoreCompression } from "@nats-io/jetstream";
import { connect, type NatsConnection } from "@nats-io/transport-node";
import { waitFor } from "../measure.js";
import { batchesOf, type Sample } from "../workloads.js";
import type { Contender, Opener } from "./contender.js";
import { STREAM } from "./ours.js";

export interface NatsServer {
  connection: NatsConnection;
  manager: JetStreamManager;
  client: JetStreamClient;
  stop(): Promise<void>;
}

/** Starts a server with one stream, compressed with S2, that takes the samples' subjects. */
export async function startNats(program: string, folder: string, samples: Sample[]): Promise<NatsServer> {
  const args = ["-js", "-a", "127.0.0.1", "-p", "-1", "-sd", folder];
  const server = spawn(program, args, { stdio: ["ignore", "ignore", "pipe"] });
  const kill = (): boolean => server.kill();
  process.once("exit", kill);
  const exited = once(server, "exit");
  let log = "";
  server.stderr.on("data", (chunk) => {
    log += chunk;
  });
  await waitFor("starting nats-server", () => log.includes("Server is ready") || server.exitCode !== null);
  const address = /client connections on (127\.0\.0\.1:\d+)/.exec(log)?.[1];
  if (!address) throw new Error(`nats-server did not start:\n${log}`);

  const connection = await connect({ servers: address, noAsyncTraces: true });
  const manager = await jetstreamManager(connection, { timeout: 60_000 });
  const subjects = [...new Set(samples.map(({ subject }) => subject.replace(/\..*/, ".>")))];
  await manager.streams.add({ name: STREAM, subjects, compression: StoreCompression.S2 });
  return {
    connection,
    manager,
    client: manager.jetstream(),
    async stop() {
      await connection.close();
      process.off("exit", kill);
      kill();
      await exited;
    },
  };
}

/** The quickest way in: only the last of each batch asks for an answer. */
async function publishBatch({ connection, client }: NatsServer, samples: Sample[]): Promise<void> {
  for (const { subject, data } of samples.slice(0, -1)) connection.publish(subject, data);
  const { subject, data } = samples[samples.length - 1];
  await client.publish(subject, data);
}

export async function publishAll(server: NatsServer, samples: Sample[]): Promise<void> {
  for (const batch of batchesOf(samples)) await publishBatch(server, batch);
}

export function natsFromNode(program: string, samples: Sample[]): Opener {
  return async (folder): Promise<Contender> => {
    const server = await startNats(program, folder, samples);
    return {
      appendBatch: (batch) => publishBatch(server, batch),
      append: ({ subject, data }) => server.client.publish(subject, data),
      async scan(tally) {
        const consumer = await server.client.consumers.get(STREAM);
        for await (const message of await consumer.consume({ max_messages: 10_000 })) {
          tally.add(message.subject, message.data);
          if (message.info.pending === 0) break;
        }
      },
      get: async (seq) => (await server.manager.streams.getMessage(STREAM, { seq })) ?? undefined,
      close: () => server.stop(),
    };
  };
}

// A real S3 server on loopback, for the benchmark and the tests. BLKSTORE_S3 names the folder that holds its program.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CreateBucketCommand, S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";

export const S3_PROGRAMS = process.env.BLKSTORE_S3;
export const BUCKET = "archives";
export const CREDENTIALS = { accessKeyId: "blkstore", secretAccessKey: "only-on-loopback" };
const REGION = "us-east-1";

// Without this, an SDK that lacks a setting would ask the network for it.
process.env.AWS_EC2_METADATA_DISABLED = "true";

export interface Meter {
  endpoint: string;
  requests: number;
  bytes: number;
  stop(): void;
}

export function clientOf(endpoint: string, more: S3ClientConfig = {}): S3Client {
  return new S3Client({ endpoint, region: REGION, credentials: { ...CREDENTIALS }, forcePathStyle: true, ...more });
}

/** The same settings, for another process. */
export function environmentOf(endpoint: string): Record<string, string> {
  return {
    AWS_ENDPOINT_URL: endpoint,
    AWS_ENDPOINT_URL_S3: endpoint,
    AWS_REGION: REGION,
    AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
    AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
    AWS_SESSION_TOKEN: "",
    AWS_PROFILE: "",
    // The server has no TLS, and Litestream does not start if this is set.
    AWS_CA_BUNDLE: "",
    AWS_EC2_METADATA_DISABLED: "true",
  };
}

/** Passes requests on to a server, and counts them and the bytes of their bodies. */
export async function startMeter(server: string): Promise<Meter> {
  const proxy = createServer((incoming, outgoing) => {
    meter.requests++;
    const { method, headers, url: path } = incoming;
    const onward = request(server, { method, headers, path }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    onward.on("error", () => outgoing.destroy());
    incoming.on("data", (part) => (meter.bytes += part.length)).pipe(onward);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const endpoint = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const meter = { endpoint, requests: 0, bytes: 0, stop: () => proxy.close().closeAllConnections() };
  return meter;
}

/** Resolves once the server has its bucket. */
export async function startMinio(folder: string): Promise<{ endpoint: string; stop(): Promise<void> }> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const address = `127.0.0.1:${(listener.address() as AddressInfo).port}`;
  await once(listener.close(), "close");
  const env = {
    HOME: folder,
    MINIO_ROOT_USER: CREDENTIALS.accessKeyId,
    MINIO_ROOT_PASSWORD: CREDENTIALS.secretAccessKey,
    MINIO_BROWSER: "off",
    MINIO_UPDATE: "off",
  };
  const args = ["server", "--quiet", "--address", address, join(folder, "minio")];
  const child = spawn(join(S3_PROGRAMS ?? "", "minio"), args, { env, stdio: "ignore" });
  const [ended, endpoint] = [once(child, "close"), `http://${address}`];
  const kill = (): void => void child.kill("SIGKILL");
  process.once("exit", kill);
  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await ended;
  };
  const client = clientOf(endpoint, { maxAttempts: 1 });
  for (const deadline = Date.now() + 60_000; ; await sleep(100)) {
    try {
      await client.send(new CreateBucketCommand({ Bucket: BUCKET }));
      client.destroy();
      return { endpoint, stop };
    } catch (error) {
      if (Date.now() < deadline) continue;
      await stop();
      throw error;
    }
  }
}

import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { backUp, holdingsOf, writeOrders, writeOthers } from "./history.js";
import { Server, type Version } from "./servers.js";

export const SAMPLE_KEY = "a key for samples only";
export const KINDS = ["stopped", "killed", "chacha", "aes", "backups"] as const;
export type Kind = (typeof KINDS)[number];

/** Has a real server write one sample into `folder`, with what the server says of it in `folder`.json. */
export async function makeSample(version: Version, kind: Kind, folder: string, orders?: number) {
  const isEncrypted = kind === "chacha" || kind === "aes";
  const jetstream = isEncrypted ? `key: "${SAMPLE_KEY}"\ncipher: ${kind}` : "";
  const server = await Server.start(version, { jetstream });
  try {
    let nats = await server.connect();
    await writeOrders(nats, version, orders);
    if (!isEncrypted) await writeOthers(nats, version);
    let holdings = await holdingsOf(nats);
    mkdirSync(folder, { recursive: true });
    if (kind === "backups") {
      for (const name of Object.keys(holdings)) await backUp(nats, version, name, join(folder, name));
    }
    await nats.close();
    await server.stop(kind === "killed" ? "SIGKILL" : "SIGINT");
    if (kind !== "backups") cpSync(server.folder, folder, { recursive: true });

    // What a killed server's files hold is what it finds in them when it starts again.
    if (kind === "killed") {
      await server.start();
      nats = await server.connect();
      holdings = await holdingsOf(nats);
      await nats.close();
    }
    writeFileSync(`${folder}.json`, `${JSON.stringify(holdings, undefined, 2)}\n`);
  } finally {
    await server.remove();
  }
}

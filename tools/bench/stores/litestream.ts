// SQLite with Litestream beside it, which sends the changes to S3 once a second by default.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Tally } from "../checks.js";
import { BUCKET, CREDENTIALS, environmentOf, S3_PROGRAMS } from "../minio.js";
import { outputOf } from "../programs.js";
import type { Sample } from "../workloads.js";
import { requirePeer } from "./embedded.js";

const PROGRAM = join(S3_PROGRAMS ?? "", "litestream");
/** In Litestream 0.5.10, a checkpoint during writes can leave a replica that does not restore. */
const NO_CHECKPOINTS = { "checkpoint-interval": "24h", "min-checkpoint-page-count": 1e9, "truncate-page-n": 1e9 };

/** A store whose changes go to the bucket, under the prefix that it was opened with. */
export interface Archived {
  appendBatch(samples: Sample[]): unknown;
  /** Uploads what is left, and closes. */
  close(): Promise<void>;
  /** Runs the command that restores from this server. */
  restore(endpoint: string): Promise<unknown>;
  scanRestored(tally: Tally): unknown;
}

export type ArchivedOpener = (folder: string, endpoint: string, prefix: string) => Promise<Archived>;

export const hasLitestream = Boolean(S3_PROGRAMS) && existsSync(PROGRAM);

export const litestream: ArchivedOpener = async (folder, endpoint, prefix) => {
  const Database = requirePeer("better-sqlite3");
  const [path, restored] = [join(folder, "messages.db"), join(folder, "restored.db")];
  const configFor = (server: string): string[] => {
    const keys = { "access-key-id": CREDENTIALS.accessKeyId, "secret-access-key": CREDENTIALS.secretAccessKey };
    const place = { endpoint: server, region: environmentOf(server).AWS_REGION, bucket: BUCKET, path: prefix };
    const replica = { type: "s3", ...place, ...keys, "force-path-style": true };
    const file = join(folder, "litestream.yml");
    writeFileSync(
      file,
      JSON.stringify({ logging: { level: "error", stderr: true }, dbs: [{ path, replica, ...NO_CHECKPOINTS }] }),
    );
    return ["-config", file];
  };
  const db = new Database(path, { timeout: 60_000 });
  db.exec(`
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0;
    CREATE TABLE messages (seq INTEGER PRIMARY KEY, subject TEXT NOT NULL, data BLOB NOT NULL)`);
  const insert = db.prepare("INSERT INTO messages (subject, data) VALUES (?, ?)");
  const env = environmentOf(endpoint);
  const syncOnce = (): Promise<string> => outputOf(PROGRAM, ["replicate", "-once", ...configFor(endpoint)], { env });
  // Like our archive, it starts with a copy of the empty store.
  await syncOnce();
  const child = spawn(PROGRAM, ["replicate", ...configFor(endpoint)], { env, stdio: ["ignore", "ignore", "inherit"] });
  const [ended, kill] = [once(child, "close"), (): void => void child.kill("SIGKILL")];
  process.once("exit", kill);
  return {
    appendBatch: db.transaction((samples: Sample[]) => {
      for (const { subject, data } of samples) insert.run(subject, data);
    }).immediate,
    async close() {
      child.kill("SIGTERM");
      await ended;
      process.off("exit", kill);
      // In a short run, it may have been stopped before its first upload.
      await syncOnce();
      db.close();
    },
    restore: (server) =>
      outputOf(PROGRAM, ["restore", ...configFor(server), "-o", restored, path], { env: environmentOf(server) }),
    scanRestored(tally) {
      const copy = new Database(restored);
      for (const row of copy.prepare("SELECT subject, data FROM messages ORDER BY seq").iterate())
        tally.add(row.subject, row.data);
      copy.close();
    },
  };
};

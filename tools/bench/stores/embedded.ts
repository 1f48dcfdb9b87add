// The embedded peers. Each syncs every commit, keeps a message under its sequence with no index on subjects,
// and has the cache that blkstore has by default.

import { closeSync, fdatasyncSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { check, type Stored, type Tally } from "../checks.js";
import { type Peer, ROOT, type Run } from "../run.js";
import type { Sample } from "../workloads.js";
import { type Opener, withGroupCommit } from "./contender.js";

const CACHE_BYTES = 64 * 2 ** 20;

// Untyped on purpose: the project compiles without these packages.
export const requirePeer = createRequire(join(ROOT, "tools/bench/package.json"));

/** Writes the subject's length in 2 bytes, the subject and the data, and returns where they end. */
function writeValue(target: Buffer, at: number, { subject, data }: Sample): number {
  const subjectBytes = target.write(subject, at + 2);
  target.writeUInt16LE(subjectBytes, at);
  target.set(data, at + 2 + subjectBytes);
  return at + 2 + subjectBytes + data.length;
}

function roomFor({ subject, data }: Sample): number {
  return 2 + 3 * subject.length + data.length;
}

let scratch = Buffer.alloc(0);

function scratchOf(bytes: number): Buffer {
  if (scratch.length < bytes) scratch = Buffer.alloc(2 * bytes);
  return scratch;
}

/** Good until the next call: the stores copy a value as they take it. */
function toValue(sample: Sample): Buffer {
  const value = scratchOf(roomFor(sample));
  return value.subarray(0, writeValue(value, 0, sample));
}

function fromValue(value: Buffer): Stored {
  const dataAt = 2 + value.readUInt16LE(0);
  return { subject: value.toString("utf8", 2, dataAt), data: value.subarray(dataAt) };
}

function tallyValue(tally: Tally, value: Buffer): void {
  const { subject, data } = fromValue(value);
  tally.add(subject, data);
}

/** Copy, CRC, write, fdatasync: what the disk allows. */
const bare: Opener = async (folder) => {
  const path = join(folder, "log");
  const file = openSync(path, "a");
  return withGroupCommit({
    appendBatch(samples) {
      const frame = scratchOf(samples.reduce((bytes, sample) => bytes + 4 + roomFor(sample), 8));
      let end = 8;
      for (const sample of samples) {
        const at = end + 4;
        end = writeValue(frame, at, sample);
        frame.writeUInt32LE(end - at, at - 4);
      }
      frame.writeUInt32LE(end, 0);
      frame.writeUInt32LE(crc32(frame.subarray(8, end)), 4);
      writeFileSync(file, frame.subarray(0, end));
      fdatasyncSync(file);
      return undefined;
    },
    scan(tally) {
      for (let log = readFileSync(path); log.length > 0; log = log.subarray(log.readUInt32LE(0))) {
        const frame = log.subarray(8, log.readUInt32LE(0));
        check(crc32(frame) === log.readUInt32LE(4), "a frame of the bare log fails its CRC");
        for (let at = 0; at < frame.length; at += 4 + frame.readUInt32LE(at)) {
          tallyValue(tally, frame.subarray(at + 4, at + 4 + frame.readUInt32LE(at)));
        }
      }
    },
    close: () => closeSync(file),
  });
};

const classicLevel: Opener = async (folder) => {
  const { ClassicLevel } = requirePeer("classic-level");
  const encodings = { keyEncoding: "buffer", valueEncoding: "buffer" };
  const db = new ClassicLevel(folder, { ...encodings, cacheSize: CACHE_BYTES, writeBufferSize: 16 * 2 ** 20 });
  await db.open();
  const key = Buffer.alloc(6);
  const keyOf = (seq: number): Buffer => {
    key.writeUIntBE(seq, 0, 6);
    return key;
  };
  let lastSeq = 0;
  return withGroupCommit({
    appendBatch(samples) {
      const batch = db.batch();
      for (const sample of samples) batch.put(keyOf(++lastSeq), toValue(sample));
      return batch.write({ sync: true });
    },
    async scan(tally) {
      const values = db.values({ highWaterMarkBytes: 2 ** 20 });
      for (let run = await values.nextv(1000); run.length > 0; run = await values.nextv(1000)) {
        for (const value of run) tallyValue(tally, value);
      }
      await values.close();
    },
    get: (seq) => db.get(keyOf(seq)).then(fromValue),
    getSync: (seq) => fromValue(db.getSync(keyOf(seq))),
    close: () => db.close(),
  });
};

/** A database that syncs every commit. */
export function openSqlite(path: string): ReturnType<typeof requirePeer> {
  const db = new (requirePeer("better-sqlite3"))(path);
  db.exec(`
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA cache_size = -${CACHE_BYTES / 1024}`);
  return db;
}

const betterSqlite3 =
  (isIndexed: boolean): Opener =>
  async (folder) => {
    const db = openSqlite(join(folder, "messages.db"));
    db.exec("CREATE TABLE IF NOT EXISTS messages (seq INTEGER PRIMARY KEY, subject TEXT NOT NULL, data BLOB NOT NULL)");
    if (isIndexed) db.exec("CREATE INDEX IF NOT EXISTS subjects ON messages (subject)");
    const insert = db.prepare("INSERT INTO messages (subject, data) VALUES (?, ?)");
    const selectOne = db.prepare("SELECT subject, data FROM messages WHERE seq = ?");
    const selectAll = db.prepare("SELECT subject, data FROM messages ORDER BY seq");
    return withGroupCommit({
      appendBatch: db.transaction((samples: Sample[]) => {
        for (const { subject, data } of samples) insert.run(subject, data);
      }),
      scan(tally) {
        for (const row of selectAll.iterate()) tally.add(row.subject, row.data);
      },
      get: (seq) => selectOne.get(seq),
      close: () => db.close(),
    });
  };

const lmdb: Opener = async (folder) => {
  // With overlappingSync a commit would return before it is on disk.
  const options = { encoding: "binary", keyEncoding: "uint32", overlappingSync: false };
  const db = requirePeer("lmdb").open({ path: join(folder, "messages.mdb"), ...options });
  let lastSeq = 0;
  return withGroupCommit({
    appendBatch: (samples) =>
      db.transactionSync(() => {
        for (const sample of samples) db.putSync(++lastSeq, toValue(sample), { append: true });
      }),
    scan(tally) {
      for (const { value } of db.getRange()) tallyValue(tally, value);
    },
    get: (seq) => fromValue(db.getBinary(seq)),
    close: () => db.close(),
  });
};

export const DURABLE_PEERS = { "classic-level": classicLevel, "better-sqlite3": betterSqlite3(false), lmdb };

/** SQLite with an index on subjects, which is what an application that reads by subject would have. */
export const INDEXED_SQLITE = "better-sqlite3, indexed";
export const indexedSqlite: Opener = betterSqlite3(true);

/** Those that the run asks for. */
export function embeddedPeers(run: Run): [Peer, Opener][] {
  const all = Object.entries({ bare, ...DURABLE_PEERS }) as [Peer, Opener][];
  return all.filter(([name]) => run.settings.peers.includes(name));
}

/** Whether a peer that is a package can be loaded; true for any other. */
export function isInstalled(peer: string): boolean {
  try {
    return !(peer in DURABLE_PEERS || peer === "plainjob") || Boolean(requirePeer.resolve(peer));
  } catch {
    return false;
  }
}

// Four real processes share a store while its holder is killed again and again.

import { appendFileSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, vi } from "vitest";
import { tempFolder } from "../support/folders.js";
import { collect, range } from "../support/stores.js";
import { launch } from "../tools/support.js";
import { openShared } from "./support.js";

const TELLER = fileURLToPath(new URL("teller.mjs", import.meta.url));

/** Where the processes run. */
export interface Host {
  start(script: string, folder: string, args: string[]): ReturnType<typeof launch>;
  /** Whether the process that was started under this pid is the one that a claim on the lock names. */
  isNamedBy(claim: string, pid: number): boolean;
}

const THIS_HOST: Host = {
  start: (script, folder, args) => launch(process.execPath, [script, folder, ...args]),
  isNamedBy: (claim, pid) => claim.split(".")[3] === `${pid}`,
};

export async function killHolders(kills: number, host = THIS_HOST) {
  const [folder, notes] = [tempFolder(), join(tempFolder(), "notes")];
  const tellers = new Map();
  let started = 0;
  const start = () => {
    const name = `t${++started}`;
    const teller = host.start(TELLER, folder, [notes, name]);
    tellers.set(teller.child.pid, { ...teller, name });
  };
  const allMakeProgress = () => {
    const before = [...tellers.values()].map(({ result }) => ({ result, length: result.out.length }));
    const check = () => {
      expect(before.map(({ result }) => result.err).join("")).toBe("");
      expect(before.every(({ result, length }) => result.out.length > length)).toBe(true);
    };
    return vi.waitFor(check, { timeout: 60_000, interval: 10 });
  };

  range(1, 4).forEach(start);
  for (const _ of range(1, kills)) {
    await allMakeProgress();
    const claim = readdirSync(folder).find((name) => /^LOCK\.(kernel|fallback)\./.test(name));
    const holder = [...tellers.values()].find(({ child }) => host.isNamedBy(claim, child.pid));
    appendFileSync(notes, `killed ${holder.name}\n`);
    holder.child.kill("SIGKILL");
    expect((await holder.ended).err).toBe("");
    tellers.delete(holder.child.pid);
    start();
  }
  await allMakeProgress();
  for (const { child } of tellers.values()) child.stdin.end();
  for (const { ended } of tellers.values()) expect(await ended).toMatchObject({ status: 0, err: "" });

  const lines = readFileSync(notes, "utf8").trimEnd().split("\n");
  const told = lines.map((line) => line.split(" "));
  const store = await openShared(folder);
  await checkCounts(store, told);
  await checkOwn(store, told);
  await checkJobs(store, told);
}

async function checkCounts(store, told) {
  const stored = await collect((await store.stream("COUNTS")).read());
  expect(stored.length).toBeGreaterThan(0);
  expect(stored.map((message) => message.json().number)).toEqual(range(1, stored.length));
  const seqOf = new Map(stored.map((message) => [message.json().by, message.seq]));
  for (const [what, by, seq] of told) {
    if (what === "counted") expect(seqOf.get(by), by).toBe(Number(seq));
    if (what === "refused") expect(seqOf.has(by), by).toBe(false);
  }
}

async function checkOwn(store, told) {
  const stream = await store.stream("OWN");
  const highest = new Map(told.filter(([what]) => what === "appended").map(([, name, last]) => [name, Number(last)]));
  for (const [name, last] of highest) {
    const numbers = (await collect(stream.read({ subjects: name }))).map((message) => Number(message.text()));
    expect(numbers).toEqual(range(1, Math.max(last, numbers.length)));
  }
}

async function checkJobs(store, told) {
  const [begun, acked, killed, repeated] = [new Set(), new Set(), new Set(), []];
  for (const [what, subject] of told) {
    if (what === "killed") killed.add(subject);
    if (what === "acked") acked.add(subject);
    if (what !== "began") continue;
    if (acked.has(subject)) repeated.push(subject);
    begun.add(subject);
  }
  expect(repeated).toEqual([]);
  const jobs = await store.stream("JOBS");
  const waiting = new Set((await collect(jobs.read())).map(({ seq }) => `${seq}`));
  const { lastSeq } = await jobs.state();
  const submitted = told.filter(([what]) => what === "submitted").map(([, seq]) => Number(seq));
  expect(new Set(submitted).size).toBe(submitted.length);
  expect(Math.max(...submitted)).toBeLessThanOrEqual(lastSeq);
  // Only a killed process can have submitted a job without hearing of it.
  expect(lastSeq - submitted.length).toBeLessThanOrEqual(killed.size);
  expect(range(1, lastSeq).filter((seq) => !begun.has(`${seq}`) && !waiting.has(`${seq}`))).toEqual([]);
  expect([...acked].filter((seq) => waiting.has(seq))).toEqual([]);
  expect(acked.size).toBeGreaterThan(0);
}

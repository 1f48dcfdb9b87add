// Reads all that a store shows, by the same calls in every role.

import { isDeepStrictEqual } from "node:util";
import type { Message } from "../../lib/api/message.js";
import type { Stream } from "../../lib/api/stream.js";
import type { FileStore } from "../../lib/index.js";
import { collect } from "../support/stores.js";
import { STREAM_NAMES, SUBJECTS } from "./history.js";
import { demand, letterOf, type Observation } from "./model/events.js";
import type { Ticks } from "./model/schedule-model.js";
import type { Picture } from "./model/store-model.js";

// The accents are for the file systems that respell them.
export const DEAD_LETTERS = "Rückläufer";
export const BUCKET = "B";
/** The stream that has a schedule. */
export const TICKS = "Ticks";
/** The stream to which `redrive` moves letters, and the one from which it takes them. */
export const [ORIGIN, LETTERS] = ["Origin", "Letters"];

/** Makes a call that is safe to repeat. */
export type Ask = <T>(call: () => Promise<T>) => Promise<T>;

export async function takePicture(store: FileStore, ask: Ask) {
  const picture: Picture = { streams: {}, letters: new Set(), bucket: new Map(), toRedrive: [], redriven: [] };
  const names = await ask(() => store.streamNames());
  const open = (name: string) => ask(() => store.stream(name));
  const texts = async (name: string) =>
    names.includes(name) ? (await readAll(await open(name), ask)).map((message) => message.text()) : [];

  for (const name of STREAM_NAMES)
    if (names.includes(name)) picture.streams[name] = await observe(await open(name), ask);
  // A message is copied before it is removed, so wherever one may be on its way, its source is read first.
  if ((await ask(() => store.streamNames())).includes(DEAD_LETTERS)) {
    for (const letter of await readAll(await open(DEAD_LETTERS), ask))
      picture.letters.add(letterOf(String(letter.headers?.["Dead-Letter-Consumer"]), letter.text(), letter.headers));
  }
  picture.toRedrive = await texts(LETTERS);
  picture.redriven = await texts(ORIGIN);
  if (names.includes(`KV_${BUCKET}`)) {
    const entries = await ask(async () => collect((await store.bucket(BUCKET)).entries()));
    picture.bucket = new Map(entries.map((entry) => [entry.key, entry.text()]));
  }
  if (names.includes(TICKS)) picture.ticks = await observeTicks(await open(TICKS), ask);
  return picture;
}

export async function observeTicks(stream: Stream, ask: Ask): Promise<Ticks> {
  for (;;) {
    const { lastSeq } = await ask(() => stream.state());
    const [schedule] = await ask(() => stream.schedules());
    if (lastSeq === (await ask(() => stream.state())).lastSeq)
      return { lastSeq, data: schedule?.data as string, nextAt: schedule?.nextAt };
  }
}

/** What must be the same in two pictures of a store that has not changed between them. */
export function outline({ streams, letters, ticks, ...rest }: Picture) {
  const outlines = Object.entries(streams).map(([name, { config, messages, ...others }]) => {
    return { name, config: { ...config }, seqs: messages.map(({ seq }) => seq).join(), ...others };
  });
  return { streams: outlines, letters: [...letters], ticks: [ticks?.data, ticks?.lastSeq], ...rest };
}

/** Upkeep may remove messages meanwhile, and only a still picture can be judged. */
async function observe(stream: Stream, ask: Ask): Promise<Observation> {
  for (;;) {
    const state = await ask(() => stream.state());
    const subject = SUBJECTS[state.lastSeq % SUBJECTS.length];
    const [messages, consumerNames, counts, last, first] = await Promise.all([
      readAll(stream, ask),
      ask(() => stream.consumerNames()),
      ask(() => stream.subjects()),
      ask(() => stream.last(subject)),
      ask(() => stream.get(Math.max(1, state.firstSeq))),
    ]);
    if (!isDeepStrictEqual(state, await ask(() => stream.state()))) continue;
    // Totals that do not agree with the messages are for the model to judge.
    if (state.messages === messages.length) {
      const on = (wanted: string) => messages.filter((message) => message.subject === wanted);
      const answers = { counts: SUBJECTS.map((each) => counts.get(each) ?? 0), last: last?.seq, get: first?.seq };
      const read = {
        counts: SUBJECTS.map((each) => on(each).length),
        last: on(subject).at(-1)?.seq,
        get: messages[0]?.seq,
      };
      demand(
        isDeepStrictEqual(answers, read),
        () => `${stream.name} answers ${JSON.stringify(answers)}, but a read gives ${JSON.stringify(read)}`,
      );
    }
    return { config: stream.config, state, messages, consumerNames };
  }
}

function readAll(stream: Stream, ask: Ask): Promise<Message[]> {
  return ask(async () => (await collect(stream.read().batches())).flat());
}

// Compares a sealed block's indexes with its chunks. A checksum shows only that an index is as it was written.

import { Chunk } from "../../block/chunk.js";
import { Term } from "../../block/index/term.js";
import type { IndexedField } from "../../block/index/writer.js";
import { RangeSet } from "../../util/range-set.js";
import type { StreamEnv } from "../environment.js";
import { PagedIndex } from "./paged-index.js";
import type { IndexSource } from "./sealed-index.js";
import { unlessCorrupt } from "./sealed-reader.js";

/** The sequences of each subject, or of each key. */
type Postings = Map<string, number[]>;

/** Whether lookups in the file's indexes find every message, and count each subject's rightly. */
export async function indexesAgree(block: IndexSource, env: StreamEnv): Promise<boolean> {
  const [subjects, keys]: Postings[] = [new Map(), new Map()];
  const add = (postings: Postings, text: string | undefined, seq: number): void => {
    if (text !== undefined && !postings.get(text)?.push(seq)) postings.set(text, [seq]);
  };
  for (const span of await block.spans()) {
    for (const chunk of await block.read(span)) {
      if (!(chunk instanceof Chunk)) continue;
      const { columns } = chunk;
      for (let i = 0; i < columns.count; i++) {
        add(subjects, columns.subjectAt(i), columns.seqAt(i));
        add(keys, columns.keyAt(i), columns.seqAt(i));
      }
    }
    await env.pacer.spend(1024 + 128 * span.messages);
  }
  const both = async (): Promise<boolean> =>
    (await agrees(block, env, "subject", subjects)) && agrees(block, env, "key", keys);
  return (await unlessCorrupt(both)) ?? false;
}

async function agrees(block: IndexSource, env: StreamEnv, field: IndexedField, postings: Postings): Promise<boolean> {
  const stored = await block.readDirectory(field);
  // Without a directory, the index is built from the chunks.
  if (!stored || stored === "empty") return !stored || postings.size === 0;
  const index = new PagedIndex(stored.directory, block, env.cache, env.pacer);
  const isFiltered = (term: Term): boolean => (term.holdersAmong(stored.filter) & 1) === 0;
  const prefixes = new Set<string>();
  try {
    for (const [text, seqs] of postings) {
      const term = field === "key" ? Term.key(text) : Term.subject(text);
      const bounds: number[] = [];
      let messages = 0;
      await index.search(term, (entry) => {
        entry.addRanges(block.header.firstSeq, bounds);
        messages = entry.messages;
      });
      const listed = RangeSet.of(bounds);
      if (isFiltered(term) || !seqs.every((seq) => listed.has(seq))) return false;
      // Long keys share an entry, and nothing counts by key.
      if (field === "key") continue;
      if (messages !== seqs.length) return false;
      for (let dot = text.indexOf("."); dot >= 0; dot = text.indexOf(".", dot + 1))
        prefixes.add(text.slice(0, dot + 1));
    }
    if (field === "key") return true;
    let entries = 0;
    await index.search(Term.prefix(""), () => entries++);
    return entries === postings.size && ![...prefixes].some((prefix) => isFiltered(Term.prefix(prefix)));
  } finally {
    index.forget();
  }
}

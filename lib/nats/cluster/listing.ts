// Reads a sorted list that JetStream gives in pages, by offset, while entries come and go.

/** A page starts this share of a page before the end of the one before. */
const OVERLAP = 1 / 16;

/** Some consecutive entries of a list, and the length of the whole list. */
export interface ListPage<Value> {
  entries: (readonly [string, Value])[];
  total: number;
}

/**
 * Returns every entry that was in the list throughout. A removal moves later entries to lower offsets, so a page is
 * taken only if it shares an entry with those before it, which shows that nothing lies between them.
 */
export async function wholeList<Value>(
  pageAt: (offset: number) => Promise<ListPage<Value>>,
): Promise<Map<string, Value>> {
  const list = new Map<string, Value>();
  for (let offset = 0, stepBack = 0; ; ) {
    const { entries, total } = await pageAt(offset);
    if (offset > 0 && !entries.some(([name]) => list.has(name))) {
      stepBack = 2 * stepBack + 1;
      offset = Math.max(0, offset - stepBack);
      continue;
    }
    for (const [name, value] of entries) list.set(name, value);
    if (entries.length === 0 || offset + entries.length >= total) return list;
    stepBack = Math.ceil(entries.length * OVERLAP);
    offset += entries.length - stepBack;
  }
}

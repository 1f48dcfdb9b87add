// Adds up a stream's live messages by subject, or by the first tokens of the subject.

import type { SubjectUsage } from "../../api/usage.js";
import type { StreamContext } from "../../stream/context.js";

/** It reads the columns of every block, and decodes no payload. Messages that damage has taken are left out. */
export async function subjectUsage(
  { log, closing }: Pick<StreamContext, "log" | "closing">,
  depth: number,
): Promise<SubjectUsage[]> {
  const totals = new Map<string, SubjectUsage>();
  const { lastSeq } = log.catalog;
  for (let from = log.catalog.floor; from <= lastSeq; ) {
    closing.throwIfAborted();
    const block = log.catalog.blockAt(from);
    const [to, diskShare] = [Math.min(block.lastSeq, lastSeq), block.fileBytes / Math.max(1, block.storedBytes)];
    await log.scan({ from, to, streaming: true, onDamage: () => true }, ({ columns }, i) => {
      const row = columns.rowAt(i);
      const [subject, size] = [prefixOf(row.subject, depth), row.size];
      const total = totals.get(subject) ?? { subject, messages: 0, logicalBytes: 0, estimatedDiskBytes: 0 };
      if (total.messages++ === 0) totals.set(subject, total);
      total.logicalBytes += size;
      total.estimatedDiskBytes += size * diskShare;
      return true;
    });
    from = Math.max(from, to) + 1;
  }
  for (const total of totals.values()) total.estimatedDiskBytes = Math.round(total.estimatedDiskBytes);
  return [...totals.values()].sort((a, b) => b.logicalBytes - a.logicalBytes || (a.subject < b.subject ? -1 : 1));
}

function prefixOf(subject: string, depth: number): string {
  let end = -1;
  for (let tokens = 0; tokens < depth; tokens++) {
    end = subject.indexOf(".", end + 1);
    if (end < 0) return subject;
  }
  return `${subject.slice(0, end)}.>`;
}

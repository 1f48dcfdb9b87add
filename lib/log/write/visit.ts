// Scans the stored messages as a transaction sees them, which is without those that it has removed.

import type { Damage } from "../../api/stream.js";
import type { Columns } from "../../block/columns/reader.js";
import type { Entry } from "../../block/columns/row.js";
import type { SubjectFilter } from "../../message/subjects.js";
import type { RangeSet } from "../../util/range-set.js";
import { Scanner, type ScanSource } from "../scanner.js";
import type { BlockView } from "../views.js";

export interface VisitOptions {
  from?: number;
  to?: number;
  reverse?: boolean;
  filter?: SubjectFilter;
  key?: string;
  /** Picks among the stored messages by their columns, which spares building an entry for each of the others. */
  isWanted?: (columns: Columns, i: number) => boolean;
  /** Without this, damage is passed over. */
  onDamage?: (damage: Damage) => void;
}

/** Visits the stored messages that `pending` has not removed. Returns false if the visitor has stopped it. */
export async function visitStored(
  source: ScanSource,
  pending: { readonly removedSeqs: RangeSet },
  low: number,
  high: number,
  { reverse, filter, key, isWanted, onDamage }: VisitOptions,
  visitor: (entry: Entry) => boolean,
): Promise<boolean> {
  let [from, to] = reverse ? [high, low] : [pending.removedSeqs.skip(low), high];
  for (let going = true, stale = true; stale; ) {
    stale = false;
    const meetDamage = (damage: Damage, block: BlockView): boolean => {
      // Limits must not count messages that nobody can read, or sound ones would be evicted in their stead.
      stale = block.totalsAreStale;
      if (!stale) onDamage?.(damage);
      return !stale;
    };

    from = await new Scanner(
      source,
      { from, to, reverse, filter, key, onDamage: meetDamage, streaming: !filter || filter.hasWildcards },
      ({ columns }, i) => {
        going =
          pending.removedSeqs.has(columns.seqAt(i)) || isWanted?.(columns, i) === false || visitor(columns.rowAt(i));
        return going;
      },
    ).run();

    if (!going) return false;
    if (stale) await source.catalog.recomputeTotals(source.env.pacer);
  }
  return true;
}

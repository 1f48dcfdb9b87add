// The wording of figures, shared by the terminal and the page.
import type { StreamUsage } from "../../../lib/index.js";
import { formatCount, formatPercent, formatSize } from "../units.js";
import { type Figures, figuresOf, isKnown, PART_NAMES, type Report, type Summary, stateOf } from "./model.js";

export const UNKNOWN = "unknown";

/** A table as plain text cells. `align` has an `l` or an `r` for each column. */
export interface Cells {
  align: string;
  heading: string[];
  rows: string[][];
}

const FIGURES = ["Messages", "Logical", "On disk", "Saving"];

/** Messages, logical size, size on disk and saving. */
export function figureCells({ messages, logicalBytes, diskBytes, saving }: Figures): string[] {
  if (messages === undefined || logicalBytes === undefined) return [UNKNOWN, UNKNOWN, formatSize(diskBytes), UNKNOWN];
  return [formatCount(messages), formatSize(logicalBytes), formatSize(diskBytes), savingCell(saving)];
}

export function sizeTable(summaries: Summary[]): Cells {
  const rows = summaries.map((summary) => [summary.name, ...figureCells(summary)]);
  return { align: "lrrrr", heading: ["Stream", ...FIGURES], rows };
}

export function partTable(report: Report, summaries: Summary[]): Cells {
  const rows = summaries.map(({ name, parts }) => [
    name,
    ...PART_NAMES.map((part) => (isKnown(report, part) ? formatSize(parts[part]) : UNKNOWN)),
  ]);
  return { align: "lrrrrr", heading: ["Stream", "Active", "Sealed", "Removed", "Metadata", "Leftovers"], rows };
}

export function blockTable(report: Report, stream: StreamUsage): Cells {
  const rows = stream.blocks.map((block) => [
    String(block.index),
    `${stateOf(block)}${block.encrypted ? ", encrypted" : ""}`,
    report.physicalOnly ? UNKNOWN : `${block.codecs.join("+") || "none"}${block.outdated ? " (outdated)" : ""}`,
    ...figureCells(figuresOf(report, block)),
  ]);
  return { align: "rllrrrr", heading: ["Block", "State", "Codec", ...FIGURES], rows };
}

/** Undefined if no estimate was asked for, or no stream has payloads to sample. */
export function estimateTable(report: Report): Cells | undefined {
  const sampled = [...(report.estimates ?? [])].filter(([, estimates]) => estimates.length > 0);
  if (sampled.length === 0) return undefined;
  const codecs = [...new Set(sampled.flatMap(([, estimates]) => estimates.map(({ codec }) => codec)))];
  const rows = sampled.map(([name, estimates]) => [
    name,
    formatSize(estimates[0].sampledBytes),
    ...estimates.map((estimate) => savingCell(1 - estimate.compressedBytes / estimate.sampledBytes)),
  ]);
  return { align: `lr${"r".repeat(codecs.length)}`, heading: ["Stream", "Sample", ...codecs], rows };
}

function savingCell(saving: number | undefined): string {
  return saving !== undefined && saving > 0 ? formatPercent(saving) : "none";
}

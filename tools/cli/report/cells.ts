// The wording of figures, shared by the terminal and the page.
import type { StreamUsage, SubjectUsage } from "../../../lib/index.js";
import { counted, formatCount, formatPercent, formatSize } from "../units.js";
import {
  DETAIL_NAMES,
  type Figures,
  figuresOf,
  isKnown,
  largestFirst,
  PART_NAMES,
  type Report,
  type Summary,
  stateOf,
  sum,
} from "./model.js";

export const UNKNOWN = "unknown";

/** A table as plain text cells. `align` has an `l` or an `r` for each column. */
export interface Cells {
  align: string;
  heading: string[];
  rows: string[][];
}

const SUBJECTS_SHOWN = 20;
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

/** Undefined if no stream's details are known. */
export function detailTable(summaries: Summary[]): Cells | undefined {
  const rows = summaries.flatMap(({ name, details }) =>
    details ? [[name, ...DETAIL_NAMES.map((detail) => formatSize(details[detail]))]] : [],
  );
  return rows.length > 0 ? { align: "lrrr", heading: ["Stream", "Cold", "Index", "Zeroed"], rows } : undefined;
}

/** The store's budget and each stream's own, with how much of each is used. Undefined if there is none. */
export function budgetTable(report: Report): Cells | undefined {
  const capped = [{ ...report.usage, name: "Whole store" }, ...largestFirst(report)];
  const rows = capped.flatMap(({ name, diskBytes, maxDiskBytes }) =>
    maxDiskBytes
      ? [[name, formatSize(maxDiskBytes), formatSize(diskBytes), formatPercent(diskBytes / maxDiskBytes)]]
      : [],
  );
  return rows.length > 0
    ? { align: "lrrr", heading: ["Store or stream", "Budget", "On disk", "Used"], rows }
    : undefined;
}

/** The largest subjects, and one row for the rest. A tilde marks each size on disk as an estimate. */
export function subjectTable(subjects: SubjectUsage[]): Cells {
  const allBytes = sum(subjects, ({ logicalBytes }) => logicalBytes);
  const row = (label: string, some: SubjectUsage[]): string[] => {
    const logicalBytes = sum(some, (each) => each.logicalBytes);
    const diskBytes = sum(some, (each) => each.estimatedDiskBytes);
    const messages = formatCount(sum(some, (each) => each.messages));
    return [
      label,
      messages,
      formatSize(logicalBytes),
      formatPercent(logicalBytes / allBytes),
      `~${formatSize(diskBytes)}`,
    ];
  };
  const rest = subjects.slice(SUBJECTS_SHOWN);
  const rows = subjects.slice(0, SUBJECTS_SHOWN).map((each) => row(each.subject, [each]));
  if (rest.length > 0) rows.push(row(counted(rest.length, "other"), rest));
  return { align: "lrrrr", heading: ["Subject", "Messages", "Logical", "Share", "Disk (estimate)"], rows };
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

/** Undefined if no estimate was asked for, or no stream has messages that could go cold. */
export function coldTable({ trials }: Report): Cells | undefined {
  const rows = [...(trials ?? [])].flatMap(([name, trial]) => {
    if (!trial) return [];
    const { sampledBytes, saving, savedBytes, lookupMs, coldLookupMs } = trial.cold;
    const lookups = [lookupMs, coldLookupMs].map(formatLookup);
    return [[name, formatSize(sampledBytes), savingCell(saving), formatSize(savedBytes), ...lookups]];
  });
  const heading = ["Stream", "Sample", "Saving", "Would free", "Lookup now", "Lookup cold"];
  return rows.length > 0 ? { align: "lrrrrr", heading, rows } : undefined;
}

export function formatLookup(ms: number): string {
  return `${Number(ms.toPrecision(2))} ms`;
}

function savingCell(saving: number | undefined): string {
  return saving !== undefined && saving > 0 ? formatPercent(saving) : "none";
}

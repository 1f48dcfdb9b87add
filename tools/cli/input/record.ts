// Defines the records and options that all input formats share.

import { BadLine } from "../failure.js";

/** The largest message that any stream takes. */
export const MAX_RECORD_BYTES = 64 * 1024 * 1024;

export const FORMATS = ["jsonl", "json", "csv", "lines"] as const;

/** One record of the input. */
export interface InputRecord {
  /** Where it begins. */
  line: number;
  payload: string | Buffer;
  /** The value of each of the `fields` asked for. */
  values: string[];
  /** What is wrong with a line that is kept all the same. It then has no values. */
  fault?: BadLine;
}

/** How to read the input. Whatever is left out is worked out from the file. */
export interface InputOptions {
  format?: (typeof FORMATS)[number];
  encoding?: string;
  /** The fields that every record must have. */
  fields: string[];
  /** The last of the fields may be missing, null or empty, and its value is then empty. */
  isLastOptional?: boolean;
  /** Any field may hold empty text. */
  allowsEmpty?: boolean;
  /** The input is JSON Lines, and a bad line is given as a record with a `fault`. */
  keepsBad?: boolean;
  /** Tidy nothing, and take no record for a mistake. */
  literal?: boolean;
  delimiter?: string;
  /** Whether a quote at the start of a CSV cell encloses a value. It does, unless this is false. */
  quotes?: boolean;
  headerLine?: number;
  /** False if the CSV has no header, and `columns` names its columns. */
  header?: boolean;
  /** The CSV columns to keep, in the order and spelling to store. */
  columns?: string[];
  /** Hears of whatever was skipped or changed that the user might not expect. */
  onNotice(text: string): void;
  /** Hears of each bad record, which is then skipped. Without it, a bad record ends the input. */
  onBad?(error: BadLine): void;
}

/** Runs the work for one record. If the record is bad and bad records are skipped, it reports that and goes on. */
export function unlessBad({ onBad }: Pick<InputOptions, "onBad">, work: () => void): void {
  try {
    work();
  } catch (error) {
    if (!onBad || !(error instanceof BadLine)) throw error;
    onBad(error);
  }
}

/** Whether a record may lack the field at this position of `fields`. */
export function isOptional({ fields, isLastOptional }: InputOptions, position: number): boolean {
  return isLastOptional === true && position === fields.length - 1;
}

/** A name without its letter case and surrounding spaces. */
export function foldName(name: string): string {
  return name.trim().normalize("NFC").toLowerCase();
}

/** The names that `wanted` could mean: itself if it is there, or else those that differ only in case. */
export function matchNames(wanted: string, names: readonly string[]): string[] {
  return names.includes(wanted) ? [wanted] : names.filter((name) => foldName(name) === foldName(wanted));
}

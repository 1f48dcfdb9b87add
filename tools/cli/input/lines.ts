// Splits the text of an input file into numbered lines.

import { BadLine } from "../failure.js";
import { formatSize } from "../units.js";
import { peek } from "./peek.js";
import { BadBytes } from "./source.js";

/** Consecutive lines, without their line ends. */
export interface Lines {
  /** The number of the first, counting from 1. */
  first: number;
  texts: string[];
}

/** Splits text at LF and CRLF, or at CR in a file that uses it. Refuses a line longer than `maxLength`. */
export async function* readLines(text: AsyncIterable<string>, maxLength: number): AsyncGenerator<Lines> {
  const [head, chunks] = await peek(text, (seen) => seen.length > 16 || /\n|\r[^\r]/.test(seen.slice(-2).join("")));
  const endsWithCr = usesCarriageReturns(head.join(""));
  let first = 1;
  let unfinished = "";
  let afterCr = false;
  try {
    for await (const chunk of chunks) {
      if (chunk === "") continue;
      const texts = endsWithCr
        ? chunk.slice(afterCr && chunk[0] === "\n" ? 1 : 0).split(/\r\n?|\n/)
        : chunk.split("\n");
      afterCr = chunk.endsWith("\r");
      texts[0] = unfinished + texts[0];
      if (texts[0].length > maxLength) {
        throw new BadLine(first, `it is longer than ${formatSize(maxLength)}. Put each record on a line of its own.`);
      }
      unfinished = texts.pop() as string;
      if (texts.length > 0) yield { first, texts: texts.map(withoutMarks) };
      first += texts.length;
    }
  } catch (error) {
    throw error instanceof BadBytes ? new BadLine(first, error.message) : error;
  }
  if (unfinished !== "") yield { first, texts: [withoutMarks(unfinished)] };
}

/** Elsewhere a lone CR is part of its line, as in the log of a progress bar. */
function usesCarriageReturns(head: string): boolean {
  return head.split(/\r(?=[^\r\n])/).length > head.split("\n").length;
}

/** Joining files leaves byte-order marks in the middle, and converting them twice leaves two CRs. */
function withoutMarks(line: string): string {
  let end = line.length;
  while (line[end - 1] === "\r") end--;
  return line.slice(line[0] === "\ufeff" ? 1 : 0, end);
}

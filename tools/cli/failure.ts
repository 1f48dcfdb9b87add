// Defines the commands' own errors, which decide the exit status.

/** The command line asks for something that makes no sense. Exit status 2. */
export class UsageError extends Error {}

/** An expected failure of the tools' own, whose message names the cause and the way out. Exit status 1. */
export class Failure extends Error {}

/** A fault at a known place in an input file. */
export class BadLine extends Failure {
  constructor(line: number, problem: string) {
    super(`Line ${line}: ${problem}`);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

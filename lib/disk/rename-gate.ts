// Keeps a store's own descriptors out of the way of its renames and deletions, on a disk where they would block them.

import { sep } from "node:path";

interface Descriptor {
  path: string;
  askToClose(): void;
  closed: Promise<void>;
}

interface Change {
  paths: string[];
  done: Promise<unknown>;
}

/** Lets a file be either open or in the middle of a rename or deletion, but never both. */
export class RenameGate {
  readonly #descriptors = new Set<Descriptor>();
  readonly #changes = new Set<Change>();

  /** Notes that a file is being opened. The function returned must be called once it is closed, or failed to open. */
  opening(path: string, askToClose: () => void): () => void {
    let resolveClosed = (): void => {};
    const closed = new Promise<void>((resolve) => {
      resolveClosed = resolve;
    });
    const descriptor = { path, askToClose, closed };
    this.#descriptors.add(descriptor);
    return () => {
      this.#descriptors.delete(descriptor);
      resolveClosed();
    };
  }

  /** Returns a promise that the caller must await before it asks again, or undefined if the file may be used now. */
  blocked(path: string): Promise<unknown> | undefined {
    for (const { paths, done } of this.#changes) if (isAtOrBelow(path, paths)) return done;
    return undefined;
  }

  /** Closes every file at or below these paths, and keeps it closed while `work` runs. */
  whileClosed(paths: string[], work: () => Promise<void>): Promise<void> {
    const inTheWay = [...this.#descriptors].filter(({ path }) => isAtOrBelow(path, paths));
    const result = Promise.all(inTheWay.map(({ closed }) => closed))
      .then(work)
      .finally(() => this.#changes.delete(change));
    const change = { paths, done: result.catch(() => {}) };
    this.#changes.add(change);
    for (const { askToClose } of inTheWay) askToClose();
    return result;
  }
}

function isAtOrBelow(path: string, roots: string[]): boolean {
  return roots.some((root) => path === root || path.startsWith(root + sep));
}

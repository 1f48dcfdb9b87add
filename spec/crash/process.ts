import type { SimulatedClock } from "../support/simulated-clock.js";
import type { SimulatedDisk } from "../support/simulated-disk.js";
import type { SimulatedNetwork } from "../support/simulated-network.js";

/** A connection's timers of this length and more are for a peer that hangs, which none does here. */
const PATIENCE_MS = 1000;
const LONGEST_PAUSE_TURNS = 20;

/** Thrown into the application, wherever it is waiting, when its process ends. */
export class Crashed extends Error {}

/** One process, with disk calls, timers and sockets that all stop when it dies. */
export class Process {
  readonly disk: SimulatedDisk;
  isDead = false;
  readonly #clock: SimulatedClock;
  readonly #transport: ReturnType<SimulatedNetwork["transportFor"]>;
  readonly #timers = new Set<() => void>();
  readonly #waiting = new Set<(error: Crashed) => void>();

  constructor(disk: SimulatedDisk, clock: SimulatedClock, network: SimulatedNetwork) {
    this.disk = disk;
    this.#clock = clock;
    this.#transport = network.transportFor(disk.adapted, (delayMs, callback) => this.#pause(delayMs, callback));
  }

  /** What `FileStore.open` takes in place of the real system. */
  get dependencies() {
    const clock = {
      now: () => this.#clock.now(),
      nextTurn: () => this.#clock.nextTurn(),
      after: (delayMs: number, callback: () => void, keepAlive?: boolean) => {
        const cancel = this.isDead ? () => {} : this.#clock.after(delayMs, callback, keepAlive);
        this.#timers.add(cancel);
        return cancel;
      },
    };
    return { disk: this.disk.adapted, clock, transport: this.#transport };
  }

  /** Waits for work of this process, unless its death comes first. */
  call<T>(work: Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      work.then(resolve, reject).finally(() => this.#waiting.delete(reject));
      if (this.isDead) reject(new Crashed());
      else this.#waiting.add(reject);
    });
  }

  kill() {
    if (this.isDead) return;
    this.isDead = true;
    this.disk.kill();
    this.#transport.kill();
    for (const cancel of this.#timers) cancel();
    for (const reject of this.#waiting) reject(new Crashed());
  }

  /** The clock stands still between steps, so a connection's short pauses are counted in turns instead. */
  #pause(delayMs: number, callback: () => void) {
    let turns = Math.min(delayMs, LONGEST_PAUSE_TURNS);
    let next: NodeJS.Immediate | undefined;
    const turn = () => {
      if (this.isDead) return;
      if (turns-- > 0) next = setImmediate(turn);
      else callback();
    };
    if (delayMs < PATIENCE_MS) next = setImmediate(turn);
    return () => clearImmediate(next);
  }
}

// Listens to abort signals. However many waits share a signal, it gets one listener, as Node warns of more than ten.

const waits = new WeakMap<AbortSignal, { callbacks: Set<() => void>; listener(): void }>();

/** Calls back when any of the signals aborts from now on. Returns the way to stop listening. */
export function onAbort(signals: readonly (AbortSignal | undefined)[], callback: () => void): () => void {
  // Two waits may give the same callback, and one may end before the other.
  const own = (): void => callback();
  for (const signal of signals) if (signal) callbacksOf(signal).add(own);
  return () => {
    for (const signal of signals) {
      const shared = signal && waits.get(signal);
      if (!signal || !shared?.callbacks.delete(own) || shared.callbacks.size > 0) continue;
      signal.removeEventListener("abort", shared.listener);
      waits.delete(signal);
    }
  };
}

function callbacksOf(signal: AbortSignal): Set<() => void> {
  const known = waits.get(signal);
  if (known) return known.callbacks;
  const callbacks = new Set<() => void>();
  const listener = (): void => {
    for (const callback of callbacks) callback();
  };
  signal.addEventListener("abort", listener);
  waits.set(signal, { callbacks, listener });
  return callbacks;
}

import { setImmediate } from 'node:timers/promises';

const SLICE_MS = 20;

/** Lets long runs of synchronous file work share the event loop, and be cancelled between steps. */
export class Pace {
  private dueMs = performance.now() + SLICE_MS;

  constructor(readonly signal?: AbortSignal) {}

  async step(): Promise<void> {
    if (performance.now() >= this.dueMs) {
      await setImmediate();
      this.dueMs = performance.now() + SLICE_MS;
    }
    this.signal?.throwIfAborted();
  }
}

/** Runs `use` on something open, if there is one, and closes it once that has settled. */
export async function holding<Open extends { close(): void }, Result>(
  open: Open | undefined,
  use: (open: Open) => Promise<Result>,
): Promise<Result | undefined> {
  try {
    return open && (await use(open));
  } finally {
    open?.close();
  }
}

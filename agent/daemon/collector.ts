/** How V8 collects garbage in the daemon. Flags that change more than sizes and counts are not safe to set while it runs. */
import { setFlagsFromString } from 'node:v8';

/** Left alone, it grows its heaps to twice the inventory. */
const SMALL_HEAPS = ['--semi-space-growth-factor=1', '--heap-growing-percent=15'];
/** Its helper threads have the usual priority, so beside a flood the guard would wait for them. */
const NO_HELPERS = '--no-parallel-scavenge';

export function tuneCollector(): void {
  const tune = (): void => [...SMALL_HEAPS, NO_HELPERS].forEach((flag) => setFlagsFromString(flag));
  tune();
  // The start of a thread undoes some of it.
  process.on('worker', (worker) => worker.once('online', tune));
}

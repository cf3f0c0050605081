/** How V8 collects garbage here. Flags that change more than sizes and counts are not safe to set while it runs. */
import { setFlagsFromString } from 'node:v8';

/** Left alone, it grows its heaps to twice the inventory. */
const SMALL_HEAPS = ['--semi-space-growth-factor=1', '--heap-growing-percent=15'];
/** Its helper threads have the usual priority, so beside a flood the guard would wait for them. In a pass they only contend. */
const NO_HELPERS = '--no-parallel-scavenge';

/** A process that is soon over saves time by taking more memory. */
export function tuneCollector(life: 'short' | 'long'): void {
  const flags = life === 'long' ? [...SMALL_HEAPS, NO_HELPERS] : [NO_HELPERS];
  const tune = (): void => flags.forEach((flag) => setFlagsFromString(flag));
  tune();
  // The start of a thread undoes some of it.
  process.on('worker', (worker) => worker.once('online', tune));
}
